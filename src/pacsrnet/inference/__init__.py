"""Applying weights to photos. `remover.Session` runs the pipeline: locate, relight and finish."""
