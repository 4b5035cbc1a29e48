# Inpaint4Shadow (Li et al., ICCV 2023), with its release's rate for fine-tuning. See docs/baselines.md.
base: removal_only
model:
  removal: {_target_: pacsrnet.models.baselines.inpaint4shadow.Inpaint4Shadow}
train: {optimizer: adamw, learning_rate: 5.0e-5, weight_decay: 0.0}
data: {crop: resized} # It is tested at 256x256.
recipes:
  smoke:
    model: {removal: {width: 8}}
