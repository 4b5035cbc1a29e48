"""The protocol's metrics. Each is a ratio of two sums over pictures, so batches and ranks cannot change it."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from pacsrnet.evaluation import protocol

REGIONS = ("shadow", "non_shadow", "all")
PSNR_CAP = 100.0
_PER_PICTURE = (1, 2, 3)


class ProtocolMetric(Metric):
    """Subclasses give each picture a value and a weight: 1 or 0 for a mean of pictures, or its pixels if pooled."""

    full_state_update = False
    total: Tensor
    weight: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("weight", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.per_picture: list[list[float]] = []
        """[value, weight] for each picture that this process has seen."""

    def measure(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def update(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> None:
        with torch.autocast(prediction.device.type, enabled=False):
            values, weights = (x.double() for x in self.measure(prediction.float(), truth, mask))
        values = torch.where(weights > 0, values, 0)
        self.total += (values * weights).sum()
        self.weight += weights.sum()
        self.per_picture += torch.stack([values, weights], dim=1).tolist()

    def compute(self) -> Tensor:
        """NaN if no picture counted."""
        return self.total / self.weight

    def reset(self) -> None:
        super().reset()
        self.per_picture = []


class RegionMetric(ProtocolMetric):
    """`update(result, target, shadow)` takes pictures (B x 3 x H x W in [0, 1]) and B x 1 x H x W booleans."""

    def __init__(self, region: str = "all", **options: Any) -> None:
        super().__init__(**options)
        self.region = region

    def select(self, shadow: Tensor) -> Tensor:
        return {"shadow": shadow, "non_shadow": ~shadow, "all": torch.ones_like(shadow)}[self.region]


class PSNR(RegionMetric):
    """Of the masked pictures over the whole frame, so a small region scores high."""

    def measure(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        region = self.select(mask)
        error = ((prediction - truth) * region).square().mean(dim=_PER_PICTURE)
        return (-10 * error.log10()).clamp_max(PSNR_CAP), region.any(dim=_PER_PICTURE)


class SSIM(RegionMetric):
    def measure(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        region = self.select(mask)
        return protocol.ssim(prediction * region, truth * region), region.any(dim=_PER_PICTURE)


class LabMAE(RegionMetric):
    """|dL| + |da| + |db|, pooled over pixels. Papers print it as RMSE."""

    def measure(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        region = self.select(mask)
        error, pixels = (protocol.lab(prediction) - protocol.lab(truth)).abs(), region.sum(dim=_PER_PICTURE)
        return (error * region).sum(dim=_PER_PICTURE) / pixels, pixels


class IoU(ProtocolMetric):
    """The mask metrics' `update` takes (probability, true shadow, other shadows), each B x 1 x H x W."""

    def measure(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        found = prediction >= 0.5
        union = (found | truth).sum(dim=_PER_PICTURE)
        return (found & truth).sum(dim=_PER_PICTURE) / union, union > 0


class BCE(ProtocolMetric):
    def measure(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        losses = -torch.where(truth, prediction, 1 - prediction).clamp_min(1e-7).log().mean(dim=_PER_PICTURE)
        return losses, torch.ones_like(losses)


class Collateral(ProtocolMetric):
    """The share of other subjects' shadow, outside the true mask, that the prediction covers. Pooled over pixels."""

    def measure(self, prediction: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        others = mask & ~truth
        pixels = others.sum(dim=_PER_PICTURE)
        return ((prediction >= 0.5) & others).sum(dim=_PER_PICTURE) / pixels, pixels
