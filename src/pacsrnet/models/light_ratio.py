"""A first guess at a shadow's strength, read off the picture along the mask's border."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.models.layers import log_light


def light_ratio(image: Tensor, mask: Tensor) -> Tensor:
    """Per colour, the mean log light just outside the mask minus that just inside it, as B x 3 x 1 x 1.

    The border itself is left out, being half lit. An empty or full mask gives zero.
    """
    light, mask = F.avg_pool2d(log_light(image), 2), F.avg_pool2d(mask.detach(), 2)
    edge = _spread(mask, 3)
    near = _spread(_spread(mask, 7), 7)
    border = near * (1 - near)
    inside, outside = border * (mask * edge) ** 3, border * (1 - edge) ** 8
    sums = [weights.sum(dim=(2, 3), keepdim=True) for weights in (inside, outside)]
    dark = (light * inside).sum(dim=(2, 3), keepdim=True) / (sums[0] + 1e-6)
    lit = (light * outside).sum(dim=(2, 3), keepdim=True) / (sums[1] + 1e-6)
    evidence = torch.minimum(*sums)
    return (lit - dark) * evidence / (evidence + 0.01)


def _spread(mask: Tensor, size: int) -> Tensor:
    across = F.avg_pool2d(mask, (1, size), 1, (0, size // 2), count_include_pad=False)
    return F.avg_pool2d(across, (size, 1), 1, (size // 2, 0), count_include_pad=False)
