"""Samples, from folders or rendered, and their augmentation."""
