"""The built-in scenes: rendered subjects whose shadows can be removed one at a time."""
