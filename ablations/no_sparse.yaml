# Plain dense window attention in the removal module.
base: full
model:
  sparse_attention: false
