# `paper` made small, for ablations in about 20 minutes of one CPU core each. Only sizes, steps and rates differ.
base: paper
model:
  prompt_widths: [16, 32, 48, 64]
  prompt_depths: [1, 1, 1, 2]
  removal_widths: [12, 24, 32, 48]
  removal_depths: [1, 1, 1, 1]
  heads: [1, 1, 1, 2]
  expansion: 2
data:
  size: 64
  validation_samples: 100
train:
  batch_size: 8
  max_steps: 3000
  learning_rate: 0.003
  average_decay: 0.99
  validations: 3
  checkpoint_every: 250
