# Without what we add to the paper's network: the log-gain head, log-light inputs and the prompt's distances.
# It trains only when named: `pacsrnet ablate --only no_additions`.
base: full
model:
  log_gain: false
  log_light: false
  prompt_distances: false
