"""Starting many runs: the ablation grid and SLURM."""
