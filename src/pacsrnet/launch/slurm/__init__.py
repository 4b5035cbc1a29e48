"""Queueing runs and sweeps on SLURM."""
