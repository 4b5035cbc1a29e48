"""What a training pass computes: the terms of the joint loss (section 3.4, Eq. 8)."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.config.schema import LossConfig
from pacsrnet.data.batch import Batch
from pacsrnet.errors import InputError
from pacsrnet.models.frozen import saved_without_frozen
from pacsrnet.models.pacsrnet import Located, PACSRNet
from pacsrnet.parts import build

Terms = dict[str, Tensor]
"""Scalars by name. `total` is the one that is minimised."""
CAST_SCALES = (2, 8)
"""Sides of the patches whose mean error is a cast."""


def extra_losses(config: LossConfig) -> nn.ModuleDict:
    """The user's own terms. They are frozen: a loss that could learn would learn to say zero."""

    def term(name: str) -> nn.Module:
        part = {key: value for key, value in config.extra[name].items() if key != "weight"}
        return build(f"loss.extra.{name}", part, nn.Module).eval().requires_grad_(False)

    return nn.ModuleDict({name: saved_without_frozen(partial(term, name)) for name in config.extra})


class Objective(nn.Module):
    """The removal module learns from the `relit` samples alone, which are `removal_rate` of all, evenly spread.

    Where that is a whole number of a pass's samples, the shapes are fixed and no value is read back from a GPU.
    """

    def __init__(self, network: PACSRNet, config: LossConfig, extra: nn.ModuleDict, removal_rate: float = 1) -> None:
        super().__init__()
        self.network, self.config, self.extra = network, config, extra
        self.removal_rate = Fraction(removal_rate).limit_denominator(1000)

    def forward(self, batch: Batch) -> Terms:
        if self.network.prompt_aware is None:
            return self._removal(batch, batch.given_mask, [])
        located = self.network.locate(batch.image, batch.prompt)
        mask = torch.where(batch.use_true_mask.view(-1, 1, 1, 1), batch.given_mask, located.mask)
        removal, prediction = self._removal(batch, mask, located.features), self._prediction(batch, located)
        return removal | prediction | {"total": removal["total"] + prediction["total"]}  # Eq. 8

    def _prediction(self, batch: Batch, located: Located) -> Terms:
        truth = torch.cat([batch.shadow, batch.all_shadows, batch.subjects], dim=1).float()
        shadow, all_shadows, subjects = mask_losses(located.logits, truth, self.config.dice_weight).unbind(1)
        collateral = collateral_losses(located.mask, batch.all_shadows & ~batch.shadow)
        prediction = (shadow + self.config.collateral_weight * collateral).mean()
        if self.network.maps == 1:
            return {"prediction": prediction, "total": prediction}
        auxiliary = (all_shadows * batch.knows_all_shadows + subjects * batch.knows_subjects).mean()
        total = prediction + self.config.auxiliary_weight * auxiliary
        return {"prediction": prediction, "auxiliary": auxiliary, "total": total}

    def _removal(self, batch: Batch, mask: Tensor, features: list[Tensor]) -> Terms:
        count = len(batch.image)
        image, target, seeds, relit = batch.image, batch.target, batch.seed, batch.relit
        own: Callable[..., Terms] | None = getattr(self.network.removal, "objective", None)
        most = math.ceil(count * self.removal_rate)
        if (own or self.extra) and (relit.is_cpu or most != count * self.removal_rate):
            most = int(relit.sum())  # These terms are means over all that they get, so they must get no other sample.
        if most < count:  # DDP needs every weight used, so one sample always runs.
            chosen = relit.byte().argsort(descending=True, stable=True)[: max(1, most)]
            image, target, seeds, relit, mask = (x.index_select(0, chosen) for x in (image, target, seeds, relit, mask))
            # Indexed as B x H x W x C, so that the gradients stay channels-last.
            features = [maps.permute(0, 2, 3, 1).index_select(0, chosen).permute(0, 3, 1, 2) for maps in features]

        share = relit.sum() / count
        terms = own(*self.network.for_removal(image, mask, target)) if own else {}
        terms = {name: share * term for name, term in terms.items()}
        total = torch.stack(list(terms.values())).sum() if own else None
        if total is None or self.extra:
            result = self.network.remove(image, mask, features, seeds)
        if total is None:
            terms["removal"] = (removal_losses(result - target, self.config) * relit).sum() / count
            total = self.config.removal_weight * terms["removal"]
        for name, loss in self.extra.items():
            if not isinstance(term := loss(result, target), Tensor) or term.ndim:
                raise InputError(f"loss.extra.{name} must return a scalar tensor. Take the mean of its values.")
            terms[name] = share * term
            total = total + self.config.extra[name]["weight"] * terms[name]
        return terms | {"total": total}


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
