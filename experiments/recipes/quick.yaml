# A small network, for minutes on a CPU.
model:
  stride: 2
  light_ratio: true
  prompt_widths: [32, 48, 64, 64]
  prompt_depths: [1, 1, 1, 2]
  removal_widths: [16, 24, 32, 48]
  removal_depths: [0, 0, 1, 1]
  heads: [1, 1, 1, 2]
  expansion: 2
loss:
  removal: rmse
  dice_weight: 0.4
  collateral_weight: 0.3
  auxiliary_weight: 0.3
data:
  size: 96
  prompts: {dot: 4, line: 2, subject: 2, shadow_dot: 0.7, all_shadows: 0.6, several: 0.7}
  true_mask_rate: 0.15
  shadow_free_rate: 0.1
  validation_samples: 100
train:
  batch_size: 8
  max_steps: 5000
  optimizer: muon
  learning_rate: 0.01
  weight_decay: 0.01
  average_decay: 0.995
  validations: 5
  checkpoint_every: 250
