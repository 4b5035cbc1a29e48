# `release` for going on from trained weights, in about five hours of one CPU core. With so few samples, most go to
# finding a subject's shadow, and the rate is low: at 0.0008 with batches of 24, the first 175 steps did harm.
base: release
data:
  prompts: {subject: 6, dot: 0.6, line: 0.25, shadow_dot: 0.5, all_shadows: 0.45, rough_shadow: 1.4}
  removal_rate: 0.25
  validation_samples: 50
  scenes:
    share: 0.91
    repeats: 2
train:
  init_from: shipped
  batch_size: 48
  max_steps: 1050
  learning_rate: 0.0005
  validations: 3
  checkpoint_every: 10
  log_every: 10
