"""Datasets on disk: their layouts, checks and splits."""
