# Guidance comes from the prompt-aware encoder, and not from its decoder.
# It trains only when named: `pacsrnet ablate --only encoder_guidance`.
base: full
model:
  encoder_guidance: true
