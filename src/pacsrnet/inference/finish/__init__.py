"""Relight and finish: from a located shadow to the photo's own pixels without it."""
