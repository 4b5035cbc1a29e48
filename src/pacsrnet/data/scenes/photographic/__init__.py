"""Scenes that look like photos. A worker renders each geometry once. The device lights its takes and films them."""
