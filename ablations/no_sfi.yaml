# The prompt-aware blocks keep their spatial branch alone.
base: full
model:
  sfi: false
