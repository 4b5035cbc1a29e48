"""Starting many runs: one grid behind `ablate`, `sweep` and `baselines`, on this machine or on SLURM."""
