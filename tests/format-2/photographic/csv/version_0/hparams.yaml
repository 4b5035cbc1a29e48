config:
  format: 2
  name: tiny
  recipe: release
  seed: 0
  model:
    prompt_aware: true
    sfi: true
    sfi_control: false
    sparse_attention: true
    guidance: true
    light_ratio: true
    mending: true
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
    removal:
      _target_: pacsrnet.models.removal.RemovalModule
    prompt_block:
      _target_: pacsrnet.models.sfi.SFIBlock
    removal_block:
      _target_: pacsrnet.models.dsla.DSLABlock
  loss:
    removal_weight: 6.0
    removal: rmse
    edge_weight: 0.7
    cast_weight: 0.6
    dice_weight: 0.4
    collateral_weight: 0.4
    auxiliary_weight: 0.25
    extra: {}
  data:
    path: null
    size: 32
    working_size: 32
    zoom: 12
    prompts:
      subject: 2.9
      dot: 1.0
      line: 0.45
      shadow_dot: 0.2
      all_shadows: 0.4
      rough_shadow: 2.0
    true_mask_rate: 0.15
    shadow_free_rate: 0.16
    removal_rate: 0.5
    mask_error_rate: 0.6
    brush_rate: 0.22
    background_rate: 0.04
    camera_rate: 0.5
    validation_samples: 100
    scenes:
      share: 0.86
      world: photographic
      repeats: 8
      textures: null
      cutouts: null
      backdrops: null
      held_out: 3
  train:
    max_steps: 6
    batch_size: 4
    optimizer: adamw
    learning_rate: 0.006
    weight_decay: 0.03
    warmup: 0.012
    schedule: trapezoid
    gradient_clip: 1.0
    average_decay: 0.997
    validations: 1
    init_from: null
    precision: auto
    checkpoint_every: 500
    accelerator: auto
    devices: null
    nodes: 1
    device_batch_size: null
    workers: null
    compile: null
    activation_checkpointing: false
    log_every: 20
    tensorboard: false
    callbacks: {}
    loggers: {}
  wandb:
    mode: disabled
    project: pacsrnet
    entity: null
    group: null
