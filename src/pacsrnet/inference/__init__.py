"""Applying weights to photos."""
