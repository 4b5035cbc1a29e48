"""The joint loss (section 3.4, Eq. 8). Every term is a mean of per-sample terms, so batches can be split freely."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.config.schema import LossConfig
from pacsrnet.data.stream import Batch
from pacsrnet.models.pacsrnet import Output


def removal_losses(error: Tensor, config: LossConfig) -> Tensor:
    """L_re for each picture: Charbonnier's smooth L1 or the root mean square, of the error and of its slopes."""

    def size(squared: Tensor) -> Tensor:
        if config.removal == "rmse":
            squared = squared.mean(dim=(1, 2, 3), keepdim=True)
        return (squared + 1e-6).sqrt().mean(dim=(1, 2, 3))

    losses = size(error.square())
    if config.edge_weight:  # An outline is a small error, but a steep one.
        slopes = error.diff(dim=2)[..., 1:].square() + error.diff(dim=3)[:, :, 1:].square()
        losses = losses + config.edge_weight * size(slopes)
    return losses


def mask_losses(logits: Tensor, truth: Tensor, dice_weight: float) -> Tensor:
    """BCE plus weighted Dice, for each sample and map: B x maps."""
    bce = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(dim=(2, 3))
    predicted = logits.sigmoid()
    dice = 1 - (2 * (predicted * truth).sum(dim=(2, 3)) + 1) / ((predicted + truth).sum(dim=(2, 3)) + 1)
    return bce + dice_weight * dice


def collateral_loss(logits: Tensor, others: Tensor) -> Tensor:
    """The soft share of other subjects' shadows that the mask covers. To BCE and Dice they are just background."""
    return ((logits.sigmoid() * others).sum(dim=(1, 2)) / (others.sum(dim=(1, 2)) + 20)).mean()


def joint_loss(output: Output, batch: Batch, config: LossConfig) -> dict[str, Tensor]:
    """The terms by name; `total` is their weighted sum."""
    terms = {"removal": (removal_losses(output.image - batch.target / 255, config) * batch.relit).mean()}
    total = config.removal_weight * terms["removal"]
    if output.logits is not None:
        masks = (mask_losses(output.logits, batch.masks.float(), config.dice_weight) * batch.known).mean(dim=0)
        collateral = collateral_loss(output.logits[:, 0], batch.masks[:, 1] & ~batch.masks[:, 0])
        terms |= {"prediction": masks[0] + config.collateral_weight * collateral, "auxiliary": torch.sum(masks[1:])}
        total = total + terms["prediction"] + config.auxiliary_weight * terms["auxiliary"]  # Eq. 8
    return terms | {"total": total}
