# The removal module alone, given the true shadow mask: the paper's dagger model.
base: full
model:
  prompt_aware: false
