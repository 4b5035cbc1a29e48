"""The protocol's metrics. Each gives every picture a value and a weight, so batches and ranks cannot change a mean.

Pictures are B x 3 x H x W floats in [0, 1], and masks B x 1 x H x W.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pacsrnet.evaluation import protocol

REGIONS = ("shadow", "non_shadow", "all")
PSNR_CAP = 100.0


class Terms(NamedTuple):
    """B x 3 for a metric of `REGIONS`, or else B x 1."""

    values: Tensor
    weights: Tensor
    """1 or 0 for a mean of pictures, or the pixels for a pooled one. Where it is 0, the value means nothing."""


def _sum(maps: Tensor) -> Tensor:
    return maps.sum(dim=(2, 3))


def _regions(shadow: Tensor) -> Tensor:
    return torch.cat([shadow, ~shadow, torch.ones_like(shadow)], dim=1).float()


def psnr(result: Tensor, target: Tensor, shadow: Tensor) -> Terms:
    """Of the masked pictures over the whole frame, so a small region scores high."""
    regions = _regions(shadow)
    error = ((result - target).square().mean(dim=1, keepdim=True) * regions).mean(dim=(2, 3))
    return Terms((-10 * error.log10()).clamp_max(PSNR_CAP), _sum(regions) > 0)


def ssim(result: Tensor, target: Tensor, shadow: Tensor) -> Terms:
    regions = _regions(shadow)
    inside, outside = (protocol.moments(result * part, target * part) for part in regions[:, :2].split(1, dim=1))
    whole = [first + second for first, second in zip(inside, outside, strict=True)]  # The blur is linear.
    return Terms(torch.stack([protocol.ssim(*each) for each in (inside, outside, whole)], dim=1), _sum(regions) > 0)


def lab_mae(result: Tensor, target: Tensor, shadow: Tensor) -> Terms:
    """|dL| + |da| + |db|, pooled over pixels. Papers print it as RMSE."""
    regions = _regions(shadow)
    error, pixels = (protocol.lab(result) - protocol.lab(target)).abs().sum(dim=1, keepdim=True), _sum(regions)
    return Terms(_sum(error * regions) / pixels, pixels)


def iou(probability: Tensor, shadow: Tensor) -> Terms:
    found = probability >= 0.5
    union = _sum(found | shadow)
    return Terms(_sum(found & shadow) / union, union > 0)


def bce(probability: Tensor, shadow: Tensor) -> Terms:
    losses = -torch.where(shadow, probability, 1 - probability).clamp_min(1e-7).log().mean(dim=(2, 3))
    return Terms(losses, torch.ones_like(losses))


def collateral(probability: Tensor, shadow: Tensor, other_shadows: Tensor) -> Terms:
    """The share of other subjects' shadow, outside the true mask, that the prediction covers. Pooled over pixels."""
    others = other_shadows & ~shadow
    return Terms(_sum((probability >= 0.5) & others) / _sum(others), _sum(others))
