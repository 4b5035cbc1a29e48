"""What a training pass computes: from a batch to the named terms of Eq. 8."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pacsrnet.config.schema import LossConfig
from pacsrnet.data.batch import Batch
from pacsrnet.errors import InputError
from pacsrnet.models.pacsrnet import Located, PACSRNet
from pacsrnet.parts import build
from pacsrnet.training.loss import collateral_losses, mask_losses, removal_losses

Terms = dict[str, Tensor]
"""Scalars by name. `total` is the one that is minimised."""


def extra_losses(config: LossConfig) -> nn.ModuleDict:
    """The user's own terms. They are frozen: a loss that could learn would learn to say zero."""
    terms = {
        name: build(f"loss.extra.{name}", {key: part[key] for key in part if key != "weight"}, nn.Module)
        for name, part in config.extra.items()
    }
    return nn.ModuleDict({name: term.eval() for name, term in terms.items()}).requires_grad_(False)


class Objective(nn.Module):
    """Its shapes depend on the batch's shape alone, and it reads no value back to the host.

    `most_relit(n)` bounds how many of n samples the removal module learns from. It skips the others.
    """

    def __init__(
        self, network: PACSRNet, config: LossConfig, extra: nn.ModuleDict, most_relit: Callable[[int], int] = int
    ) -> None:
        super().__init__()
        self.network, self.config, self.extra, self.most_relit = network, config, extra, most_relit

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
        auxiliary = (all_shadows * batch.knows_all_shadows + subjects * batch.knows_subjects).mean()
        total = prediction + self.config.auxiliary_weight * auxiliary
        return {"prediction": prediction, "auxiliary": auxiliary, "total": total}

    def _removal(self, batch: Batch, mask: Tensor, features: list[Tensor]) -> Terms:
        count = len(batch.image)
        image, target, seeds, relit = batch.image, batch.target, batch.seed, batch.relit
        if (most := max(1, self.most_relit(count))) < count:  # DDP needs every weight used, so one sample always runs.
            chosen = relit.byte().argsort(descending=True, stable=True)[:most]
            image, target, seeds, relit, mask = (
                each.index_select(0, chosen) for each in (image, target, seeds, relit, mask)
            )
            # Indexed as B x H x W x C, so that the gradients stay channels-last.
            features = [maps.permute(0, 2, 3, 1).index_select(0, chosen).permute(0, 3, 1, 2) for maps in features]

        own: Callable[..., Terms] | None = getattr(self.network.removal, "objective", None)
        terms = dict(own(*self.network.for_removal(image, mask, target))) if own else {}
        total = torch.stack(list(terms.values())).sum() if own else None
        if total is None or self.extra:
            result = self.network.remove(image, mask, features, seeds)
        if total is None:
            terms["removal"] = (removal_losses(result - target, self.config) * relit).sum() / count
            total = self.config.removal_weight * terms["removal"]
        for name, loss in self.extra.items():
            terms[name] = loss(result, target)
            if not isinstance(terms[name], Tensor) or terms[name].ndim:
                raise InputError(f"loss.extra.{name} must return a scalar tensor. Take the mean of its values.")
            total = total + self.config.extra[name]["weight"] * terms[name]
        return terms | {"total": total}
