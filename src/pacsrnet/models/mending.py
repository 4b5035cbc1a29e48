"""Hiding the seam of a relit shadow: its colour is matched to the ground around it, and its outline is filled in."""

import torch
from torch import Tensor
from torch.nn import functional as F

MAPS = 4
"""How many maps steer `mend`."""


def spread(values: Tensor, weights: Tensor, floor: float = 0.02) -> Tensor:
    """Push-pull interpolation: `values` where the weights are well over `floor`, and elsewhere their surroundings'."""
    levels = [torch.cat([values * weights, weights], dim=1)]
    while min(levels[-1].shape[2:]) > 2:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    total = levels[-1].mean(dim=(2, 3), keepdim=True)
    estimate = total[:, :-1] / (total[:, -1:] + 1e-6)
    for depth, level in reversed(list(enumerate(levels))):
        prior = floor / 2**depth
        estimate = (level[:, :-1] + prior * _enlarged(estimate, level)) / (level[:, -1:] + prior)
    return estimate


def mend(relit: Tensor, mask: Tensor, logits: Tensor) -> Tensor:
    """`logits` (B x MAPS x H x W) say, for each pixel, in this order:

    whether it shows the ground's own colour; whether the ground is the same on both sides of the border there;
    how much of the step across the border to take out; and whether to replace it with the ground around it.
    """
    usable, same_ground, matched, filled = logits.split(1, dim=1)
    small, inside = F.avg_pool2d(relit, 2), F.avg_pool2d(mask, 2)
    near, weight = _blurred(inside, 3), (3 * F.avg_pool2d(usable, 2)).sigmoid() ** 2
    around = spread(small, (1 - near) ** 4 * (1 - inside) * weight)
    step = around - spread(small, (inside * near) ** 2 * weight)
    step = spread(step, 4 * near * (1 - near) * (2 * F.avg_pool2d(same_ground, 2)).sigmoid(), floor=0.01)
    relit = relit + mask * _enlarged(step, relit) * (2 * matched).sigmoid()

    border = _blurred(mask, 5)
    return torch.lerp(relit, _enlarged(around, relit), (3 * filled - 3 + 8 * border * (1 - border)).sigmoid())


def _blurred(mask: Tensor, size: int) -> Tensor:
    return F.avg_pool2d(mask, size, 1, size // 2, count_include_pad=False)


def _enlarged(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[2:], mode="bilinear")
