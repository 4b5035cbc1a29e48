"""The terms of the joint loss (section 3.4). Each gives a value per sample, so batches can be split freely."""

from torch import Tensor
from torch.nn import functional as F

from pacsrnet.config.schema import LossConfig

CAST_SCALES = (2, 8)
"""Sides of the patches whose mean error is a cast."""


def removal_losses(error: Tensor, config: LossConfig) -> Tensor:
    """L_re for each picture: Charbonnier's smooth L1 or the root mean square, of the error, its slopes and casts."""

    def size(squared: Tensor, floor: float = 1e-6) -> Tensor:
        if config.removal == "rmse":
            squared = squared.mean(dim=(1, 2, 3), keepdim=True)
        return (squared + floor).sqrt().mean(dim=(1, 2, 3))

    losses = size(error.square())
    if config.edge_weight:  # An outline is a small error, but a steep one.
        slopes = error.diff(dim=2)[..., 1:].square() + error.diff(dim=3)[:, :, 1:].square()
        losses = losses + config.edge_weight * size(slopes)
    for side in CAST_SCALES if config.cast_weight else ():  # Grain averages out, and a tint, which the eye sees, stays.
        losses = losses + config.cast_weight * size(F.avg_pool2d(error, side).square(), floor=1e-7)
    return losses


def mask_losses(logits: Tensor, truth: Tensor, dice_weight: float) -> Tensor:
    """BCE plus weighted Dice, for each sample and map: B x maps."""
    bce = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(dim=(2, 3))
    predicted = logits.sigmoid()
    dice = 1 - (2 * (predicted * truth).sum(dim=(2, 3)) + 1) / ((predicted + truth).sum(dim=(2, 3)) + 1)
    return bce + dice_weight * dice


def collateral_losses(mask: Tensor, others: Tensor) -> Tensor:
    """The soft share of other subjects' shadows that the mask covers. To BCE and Dice they are just background."""
    return (mask * others).sum(dim=(1, 2, 3)) / (others.sum(dim=(1, 2, 3)) + 20)
