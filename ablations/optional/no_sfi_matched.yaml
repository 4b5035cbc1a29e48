# no_sfi at the full model's size: the wavelet branch's parameters go to a second spatial branch.
# It trains only when named: `pacsrnet ablate --only no_sfi_matched`.
base: full
model:
  sfi: false
  sfi_control: true
