# The removal module gets the mask, but no prompt-aware features.
base: full
model:
  guidance: false
