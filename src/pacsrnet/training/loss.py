"""The joint loss (section 3.4, Eq. 8). Every term is a mean of per-sample terms, so batches can be split freely."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.config.schema import LossConfig
from pacsrnet.data.stream import Batch
from pacsrnet.models.pacsrnet import Output


def removal_loss(result: Tensor, target: Tensor, per_picture: bool) -> Tensor:
    """L_re: Charbonnier's smooth L1, or with `per_picture` each picture's root mean square error."""
    squared = (result - target).square()
    if per_picture:
        squared = squared.mean(dim=(1, 2, 3))
    return (squared + 1e-6).sqrt().mean()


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
    terms = {"removal": removal_loss(output.image, batch.target / 255, config.removal == "rmse")}
    total = config.removal_weight * terms["removal"]
    if output.logits is not None:
        masks = (mask_losses(output.logits, batch.masks.float(), config.dice_weight) * batch.known).mean(dim=0)
        collateral = collateral_loss(output.logits[:, 0], batch.masks[:, 1] & ~batch.masks[:, 0])
        terms |= {"prediction": masks[0] + config.collateral_weight * collateral, "auxiliary": torch.sum(masks[1:])}
        total = total + terms["prediction"] + config.auxiliary_weight * terms["auxiliary"]  # Eq. 8
    return terms | {"total": total}
