# Trains exactly as full does. Then the guidance matrices are zeroed, and the weights are scored.
# It trains only when named: `pacsrnet ablate --only guidance_dropped`.
base: full
train:
  drop_guidance: true
