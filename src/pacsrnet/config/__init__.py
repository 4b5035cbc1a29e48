"""A run's settings: their schema, and the YAML files and overrides that fill it."""
