# The paper-scale networks on a budget that one CPU core can afford: every method sees the same 2,400 small crops.
# It shows how fast each starts to learn, and says little about where each would end.
base: paper
data:
  size: 128
  validation_samples: 8
train:
  batch_size: 4
  max_steps: 600
  warmup: 0.05
  validations: 2
  checkpoint_every: 100
