# ShadowDiffusion (Guo et al., CVPR 2023), with its release's optimiser. See docs/baselines.md.
base: removal_only
model:
  removal: {_target_: pacsrnet.models.baselines.shadowdiffusion.ShadowDiffusion}
train: {optimizer: adamw, learning_rate: 3.0e-5, weight_decay: 0.0, schedule: constant, warmup: 0.0}
data: {crop: resized} # It is tested at 256x256.
recipes:
  smoke:
    model: {removal: {width: 8}}
