"""The network: one part of the paper per file."""
