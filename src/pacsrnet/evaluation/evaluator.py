"""The one evaluator. It serves validation, the end of a run, `eval` and `score`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pacsrnet.data.sample import Sample
from pacsrnet.evaluation import protocol
from pacsrnet.evaluation.metrics import BCE, PSNR, REGIONS, SSIM, Collateral, IoU, LabMAE, ProtocolMetric, RegionMetric

RESAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Answer:
    """What a method made of a sample."""

    row: str
    sample: Sample
    image: np.ndarray
    """HxWx3 uint8."""
    mask: np.ndarray | None = None
    """The predicted probability of shadow, at the sample's size."""


class Row:
    """One table row's metrics, by dotted key. `brief` keeps the all-region PSNR and the mask metrics."""

    def __init__(self, masks: bool, brief: bool, distributed: bool) -> None:
        kinds: dict[str, type[RegionMetric]] = (
            {"psnr": PSNR} if brief else {"psnr": PSNR, "ssim": SSIM, "lab_mae": LabMAE}
        )
        self.metrics: dict[str, ProtocolMetric] = {
            f"{region}.{name}": kind(region, sync_on_compute=distributed)
            for region in (("all",) if brief else REGIONS)
            for name, kind in kinds.items()
        }
        for name, mask_kind in (("iou", IoU), ("bce", BCE), ("collateral", Collateral)) if masks else ():
            self.metrics[name] = mask_kind(sync_on_compute=distributed)
        self.names: list[str] = []
        self.photos: list[str] = []

    def summary(self) -> dict[str, Any]:
        """Nested by region. A value that no picture defines is None."""
        return _nest({key: _number(float(metric.compute())) for key, metric in self.metrics.items()})

    def left_out(self) -> dict[str, int]:
        """How many pictures have nothing in a region, and so are not in its means."""
        keys = {region: f"{region}.psnr" for region in REGIONS if f"{region}.psnr" in self.metrics}
        return {region: sum(w == 0 for _, w in self.metrics[key].per_picture) for region, key in keys.items()}

    def intervals(self) -> dict[str, Any]:
        """95% bootstrap intervals. Photos are resampled whole, since samples of one photo are not independent."""
        photos, photo_of = np.unique(self.photos, return_inverse=True)
        draws = np.random.default_rng(0).multinomial(len(photos), np.full(len(photos), 1 / len(photos)), RESAMPLES)
        bounds: dict[str, Any] = {}
        for key, metric in self.metrics.items():
            values, weights = np.array(metric.per_picture).T
            totals, sizes = (draws @ np.bincount(photo_of, terms) for terms in (values * weights, weights))
            means = totals[sizes > 0] / sizes[sizes > 0]
            bounds[key] = np.percentile(means, [2.5, 97.5]).tolist() if len(photos) > 1 and len(means) else None
        return _nest(bounds)

    def records(self) -> list[dict[str, Any]]:
        terms = {key: metric.per_picture for key, metric in self.metrics.items()}
        return [
            {"name": name, "photo": photo} | {key: t[index][0] if t[index][1] else None for key, t in terms.items()}
            for index, (name, photo) in enumerate(zip(self.names, self.photos, strict=True))
        ]


class Evaluator:
    """Scores answers at 256x256, or with `native` at each target's own size."""

    def __init__(self, native: bool = False, brief: bool = False, device: torch.device | str = "cpu") -> None:
        self.native, self.brief, self.device = native, brief, device
        self.rows: dict[str, Row] = {}

    def share(self, rows: Iterable[str]) -> None:
        """Declare rows whose summaries pool all ranks' answers. Every rank must declare, then summarise, the same."""
        for name in rows:
            self._add_row(name, masks=name != "true_mask", distributed=True)

    def _add_row(self, name: str, masks: bool, distributed: bool = False) -> None:
        self.rows[name] = Row(masks, self.brief, distributed)
        for metric in self.rows[name].metrics.values():
            metric.to(self.device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.atleast_3d(array).transpose(2, 0, 1), device=self.device).contiguous()[None]

    def add(self, answer: Answer) -> None:
        sample = answer.sample
        if answer.row not in self.rows:
            self._add_row(answer.row, masks=answer.mask is not None)
        row, shadow = self.rows[answer.row], self._tensor(sample.shadow)
        size = sample.shadow.shape if self.native else (protocol.SIZE, protocol.SIZE)
        with torch.autocast(shadow.device.type, enabled=False):
            result, target = (protocol.resize(self._tensor(x) / 255, *size) for x in (answer.image, sample.target))
            region = protocol.resize_mask(shadow, *size)
        for metric in row.metrics.values():
            if isinstance(metric, RegionMetric):
                metric.update(result, target, region)
            elif answer.mask is not None:
                others = (
                    torch.zeros_like(shadow) if sample.other_shadows is None else self._tensor(sample.other_shadows)
                )
                metric.update(self._tensor(answer.mask), shadow, others)
        row.names.append(sample.name)
        row.photos.append(sample.photo or sample.name)

    def summary(self) -> dict[str, dict[str, Any]]:
        return {name: row.summary() for name, row in self.rows.items()}


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def _nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        region, _, name = key.rpartition(".")
        (nested.setdefault(region, {}) if region else nested)[name] = value
    return nested
