"""What the small recipes read off the mask's border: a shadow's strength, and how to hide its seam once it is relit."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.models.layers import log_light, resized

MAPS = 4
"""How many maps steer `mend`."""


def light_ratio(image: Tensor, mask: Tensor) -> Tensor:
    """Per colour, the mean log light just outside the mask minus that just inside it, as B x 3 x 1 x 1.

    The border itself is left out, being half lit. An empty or full mask gives zero.
    """
    light, mask = F.avg_pool2d(log_light(image), 2), F.avg_pool2d(mask.detach(), 2)
    edge = _blurred(mask, (1, 3), (3, 1))
    near = _blurred(mask, (1, 7), (7, 1), (1, 7), (7, 1))
    border = near * (1 - near)
    inside, outside = border * (mask * edge) ** 3, border * (1 - edge) ** 8
    sums = [weights.sum(dim=(2, 3), keepdim=True) for weights in (inside, outside)]
    dark = (light * inside).sum(dim=(2, 3), keepdim=True) / (sums[0] + 1e-6)
    lit = (light * outside).sum(dim=(2, 3), keepdim=True) / (sums[1] + 1e-6)
    evidence = torch.minimum(*sums)
    return (lit - dark) * evidence / (evidence + 0.01)


def spread(values: Tensor, weights: Tensor, floor: float = 0.02) -> Tensor:
    """Push-pull interpolation: `values` where the weights are well over `floor`, and elsewhere their surroundings'."""
    levels = [torch.cat([values * weights, weights], dim=1)]
    while min(levels[-1].shape[2:]) > 2:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    total = levels[-1].mean(dim=(2, 3), keepdim=True)
    estimate = total[:, :-1] / (total[:, -1:] + 1e-6)
    for depth, level in reversed(list(enumerate(levels))):
        prior = floor / 2**depth
        estimate = (level[:, :-1] + prior * resized(estimate, level)) / (level[:, -1:] + prior)
    return estimate


def mend(relit: Tensor, mask: Tensor, logits: Tensor) -> Tensor:
    """Match the shadow's colour to the ground around it, and fill in its outline.

    `logits` (B x MAPS x H x W) say, for each pixel, in this order:
    whether it shows the ground's own colour; whether the ground is the same on both sides of the border there;
    how much of the step across the border to take out; and whether to replace it with the ground around it.
    """
    usable, same_ground, matched, filled = logits.split(1, dim=1)
    small, inside = F.avg_pool2d(relit, 2), F.avg_pool2d(mask, 2)
    near, weight = _blurred(inside, (3, 3)), (3 * F.avg_pool2d(usable, 2)).sigmoid() ** 2
    around = spread(small, (1 - near) ** 4 * (1 - inside) * weight)
    step = around - spread(small, (inside * near) ** 2 * weight)
    step = spread(step, 4 * near * (1 - near) * (2 * F.avg_pool2d(same_ground, 2)).sigmoid(), floor=0.01)
    relit = relit + mask * resized(step, relit) * (2 * matched).sigmoid()

    border = _blurred(mask, (5, 5))
    return torch.lerp(relit, resized(around, relit), (3 * filled - 3 + 8 * border * (1 - border)).sigmoid())


def _blurred(mask: Tensor, *boxes: tuple[int, int]) -> Tensor:
    for rows, columns in boxes:
        mask = F.avg_pool2d(mask, (rows, columns), 1, (rows // 2, columns // 2), count_include_pad=False)
    return mask
