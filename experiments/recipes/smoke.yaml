# Seconds: shows that everything runs, and learns next to nothing.
base: quick
model:
  prompt_widths: [8, 8, 16]
  prompt_depths: [1, 1, 1]
  removal_widths: [8, 8, 16]
  removal_depths: [0, 1, 1]
  heads: [1, 1, 2]
data:
  size: 64
  validation_samples: 16
  scenes:
    held_out: 5
train:
  batch_size: 8
  max_steps: 12
  optimizer: adamw
  learning_rate: 0.002
  validations: 2
  checkpoint_every: 4
  log_every: 2
