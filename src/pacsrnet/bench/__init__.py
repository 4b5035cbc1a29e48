"""`pacsrnet bench`: our networks and the baselines, timed in turns in one run."""
