# Makes the shipped weights: built-in scenes mixed with real pairs. docs/model-card.md has the whole command.
model:
  stride: 2
  light_ratio: true
  mending: true
  prompt_widths: [32, 48, 80, 112]
  prompt_depths: [1, 1, 2, 4]
  removal_widths: [24, 32, 64, 96]
  removal_depths: [0, 1, 1, 2]
  heads: [1, 1, 2, 3]
  expansion: 2
loss:
  removal: rmse
  edge_weight: 0.7
  dice_weight: 0.4
  collateral_weight: 0.4
  auxiliary_weight: 0.25
data:
  size: 128
  working_size: 256
  zoom: 48
  prompts: {subject: 5, dot: 1.4, line: 0.6, shadow_dot: 0.3, all_shadows: 0.3, rough_shadow: 2}
  true_mask_rate: 0.4
  removal_rate: 0.15
  mask_error_rate: 0.35
  shadow_free_rate: 0.15
  camera_rate: 0.5
  validation_samples: 60
  scenes:
    world: varied
    share: 0.68
    repeats: 8
train:
  batch_size: 24
  max_steps: 7500
  optimizer: muon
  learning_rate: 0.008
  weight_decay: 0.02
  average_decay: 0.997
  validations: 5
  checkpoint_every: 500
