# HomoFormer (Xiao et al., CVPR 2024), with its release's optimiser. See docs/baselines.md.
base: removal_only
model:
  removal: {_target_: pacsrnet.models.baselines.homoformer.HomoFormer}
train: {optimizer: adamw, learning_rate: 2.0e-4, weight_decay: 0.0}
recipes:
  smoke:
    model: {removal: {width: 4}}
