# Paper scale, for GPUs. The paper states none of these settings: each is our guess, most after HomoFormer.
# The network is the schema's default (see docs/method.md).
data:
  size: 256 # Our guess.
  crop: native # Pairs without subjects are tested at their own size, so they train at it, as in HomoFormer.
  prompts: {dot: 1, line: 1, subject: 1} # The paper's three.
train:
  batch_size: 16 # Our guess.
  max_steps: 100000 # Our guess: 160 epochs of PCSRD.
  learning_rate: 2.0e-4 # Our guess: HomoFormer's.
  validations: 50
  checkpoint_every: 500
