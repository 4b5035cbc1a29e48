# For one GPU: photographic scenes, mixed with the real pairs of `--data`. A prototype of this recipe trained the
# shipped weights, so it will not repeat them bit for bit (docs/model-card.md).
# docs/scenes.md explains it, and has the whole command with the optional folders of pictures.
model:
  stride: 2
  light_ratio: true
  mending: true
  prompt_widths: [48, 80, 128, 160, 192]
  prompt_depths: [1, 2, 2, 2, 3]
  removal_widths: [48, 64, 96, 128, 160]
  removal_depths: [1, 2, 2, 2, 2]
  heads: [1, 2, 3, 4, 5]
  expansion: 2
loss:
  removal_weight: 6 # The paper's 3, for the half of the samples that are relit.
  removal: rmse
  edge_weight: 0.7
  cast_weight: 0.6
  dice_weight: 0.4
  collateral_weight: 0.4
  auxiliary_weight: 0.25
data:
  size: 160
  working_size: 256
  zoom: 60
  prompts: {subject: 2.9, dot: 1, line: 0.45, shadow_dot: 0.2, all_shadows: 0.4, rough_shadow: 2}
  removal_rate: 0.5
  true_mask_rate: 0.15
  brush_rate: 0.22
  mask_error_rate: 0.6
  shadow_free_rate: 0.16
  background_rate: 0.04
  camera_rate: 0.5
  validation_samples: 100
  scenes:
    world: photographic
    mix: {street: 3, table: 2.5, wall: 1.5, air: 0.5, long: 1, cut: 0.7, black: 0.6, dim: 0.2}
    share: 0.86
    repeats: 8
train:
  batch_size: 128
  max_steps: 12600
  optimizer: muon
  learning_rate: 0.006
  schedule: trapezoid
  warmup: 0.012
  weight_decay: 0.03
  average_decay: 0.997
  validations: 10
  checkpoint_every: 500
