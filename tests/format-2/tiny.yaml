base: full
recipe: smoke
model: {prompt_widths: [4, 4], prompt_depths: [1, 0], removal_widths: [4, 4], removal_depths: [0, 1], heads: [1, 1]}
data: {size: 32, scenes: {held_out: 3}}
train: {max_steps: 6}
wandb: {mode: disabled}
