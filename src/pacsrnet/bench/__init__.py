"""`pacsrnet bench`: speed and memory, measured against a yardstick timed in the same run."""
