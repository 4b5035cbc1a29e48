format: 1
name: full
recipe: smoke
seed: 0
model:
  prompt_aware: true
  sfi: true
  sparse_attention: true
  guidance: true
  light_ratio: true
  mending: false
  stride: 2
  prompt_widths:
  - 4
  - 4
  prompt_depths:
  - 1
  - 0
  removal_widths:
  - 4
  - 4
  removal_depths:
  - 0
  - 1
  heads:
  - 1
  - 1
  window: 8
  expansion: 2
loss:
  removal_weight: 3.0
  removal: rmse
  edge_weight: 0.0
  dice_weight: 0.4
  collateral_weight: 0.3
  auxiliary_weight: 0.3
data:
  path: null
  size: 32
  working_size: null
  zoom: 0
  prompts:
    dot: 4.0
    line: 2.0
    subject: 2.0
    shadow_dot: 0.7
    all_shadows: 0.6
    several: 0.7
  true_mask_rate: 0.15
  shadow_free_rate: 0.1
  removal_rate: 1.0
  mask_error_rate: 0.0
  camera_rate: 0.0
  validation_samples: 16
  scenes:
    share: 0.0
    world: plain
    repeats: 4
    textures: null
    held_out: 3
train:
  max_steps: 6
  batch_size: 8
  optimizer: muon
  learning_rate: 0.002
  weight_decay: 0.01
  warmup: 0.02
  gradient_clip: 1.0
  average_decay: 0.995
  validations: 2
  init_from: null
  precision: auto
  checkpoint_every: 4
  accelerator: auto
  devices: null
  nodes: 1
  device_batch_size: null
  workers: null
  compile: false
  activation_checkpointing: false
  log_every: 2
wandb:
  mode: disabled
  project: pacsrnet
  entity: null
  group: null
