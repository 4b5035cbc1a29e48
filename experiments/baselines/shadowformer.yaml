# ShadowFormer (Guo et al., AAAI 2023), with its release's optimiser. See docs/baselines.md.
base: removal_only
model:
  removal: {_target_: pacsrnet.models.baselines.shadowformer.ShadowFormer}
train: {optimizer: adamw, learning_rate: 2.0e-4, weight_decay: 0.02}
recipes:
  smoke:
    model: {removal: {width: 4}}
