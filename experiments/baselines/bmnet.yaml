# BMNet (Zhu et al., CVPR 2022), with its release's optimiser. See docs/baselines.md.
base: removal_only
model:
  removal: {_target_: pacsrnet.models.baselines.bmnet.BMNet}
train: {optimizer: adamw, learning_rate: 4.0e-4, weight_decay: 0.0}
recipes:
  smoke:
    model: {removal: {couplings: 1}}
