"""What a user points at, and how the network sees it."""
