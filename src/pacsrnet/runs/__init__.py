"""A run: its folder, identity, state and lock. `train`, sweeps, `status` and SLURM all ask it."""
