# no_guidance with a binary mask: nothing else reaches the removal module, and no gradient goes back.
# It trains only when named: `pacsrnet ablate --only no_guidance_hard`.
base: full
model:
  guidance: false
  hard_mask: true
