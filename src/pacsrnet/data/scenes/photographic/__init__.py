"""Scenes that look like photos. A loader worker renders a geometry once and takes several views of it.

The training device lights each view and passes it through a camera, in batches.
"""
