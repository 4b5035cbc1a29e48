"""What makes a step fast on a GPU, and fits it to one."""
