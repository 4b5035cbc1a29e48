# From Chen et al., "Prompt-Aware Controllable Shadow Removal", IJCAI 2025. Numbers keep their printed digits.
pcsrd:
  title: Table 1, PCSRD
  dataset: PCSRD
  rows:
    BMNet: 44.459 0.9955 5.9428 48.832 0.9961 0.6401 41.627 0.9881 0.7743
    Inpaint4Shadow: 45.443 0.9958 8.6692 45.643 0.9955 0.8817 41.969 0.9884 0.9723
    ShadowFormer: 45.318 0.9957 5.1687 49.774 0.9962 0.5018 42.302 0.9889 0.6183
    ShadowDiffusion: 44.593 0.9896 12.507 46.094 0.9889 1.0726 40.823 0.9869 1.2135
    HomoFormer: 45.256 0.9957 5.3159 49.593 0.9962 0.5042 42.219 0.9888 0.6251
    PACSRNet†: 45.559 0.9959 4.9987 49.784 0.9964 0.4927 42.494 0.9892 0.6038
    PACSRNet, dot: 43.382 0.9952 6.1311 48.622 0.9961 0.4864 40.956 0.9878 0.6341
    PACSRNet, line: 43.479 0.9953 6.0847 48.867 0.9961 0.4861 41.056 0.9879 0.6333
    PACSRNet, subject mask: 44.354 0.9957 5.5541 49.061 0.9961 0.5022 41.592 0.9884 0.6263
istd:
  title: Table 1, ISTD+
  dataset: ISTD+
  rows:
    BMNet: 37.87 0.991 5.62 37.51 0.985 2.45 33.98 0.972 2.97
    Inpaint4Shadow: 38.10 0.990 6.09 37.66 0.981 2.82 34.16 0.967 3.35
    ShadowFormer: 39.48 0.992 5.23 38.82 0.983 2.30 35.46 0.971 2.78
    ShadowDiffusion: 39.69 0.992 4.97 38.89 0.987 2.28 35.67 0.975 2.72
    HomoFormer: 39.49 0.993 4.73 38.75 0.984 2.23 35.35 0.975 2.64
    PACSRNet†: 40.32 0.993 4.89 39.18 0.985 2.27 36.02 0.972 2.63
ablation:
  title: Table 2, ablations
  dataset: PCSRD
  rows:
    without SFI: 42.265 0.9888 0.6330
    without the sparse branch: 42.384 0.9890 0.6075
    without guidance: 41.215 0.9881 0.6262
    full: 42.494 0.9892 0.6038
masks:
  title: Table 3, predicted masks
  dataset: PCSRD
  rows:
    dot: 0.816 0.018
    line: 0.825 0.016
    subject mask: 0.872 0.013
