# Makes the shipped weights: built-in scenes mixed with real pairs. docs/model-card.md has the whole command.
model:
  stride: 2
  light_ratio: true
  prompt_widths: [32, 48, 80, 112]
  prompt_depths: [1, 1, 2, 3]
  removal_widths: [24, 32, 64, 96]
  removal_depths: [0, 1, 1, 2]
  heads: [1, 1, 2, 3]
  expansion: 2
loss:
  removal: rmse
  dice_weight: 0.4
  collateral_weight: 0.3
  auxiliary_weight: 0.25
data:
  size: 128
  working_size: 256
  zoom: 56
  prompts: {subject: 4, dot: 3, line: 1, shadow_dot: 0.4, all_shadows: 0.6, several: 0.2, rough_shadow: 0.7}
  true_mask_rate: 0.25
  shadow_free_rate: 0.15
  camera_rate: 0.5
  validation_samples: 60
  scenes:
    share: 0.7
    repeats: 4
train:
  batch_size: 16
  max_steps: 9000
  optimizer: muon
  learning_rate: 0.008
  weight_decay: 0.02
  average_decay: 0.998
  validations: 9
  checkpoint_every: 250
