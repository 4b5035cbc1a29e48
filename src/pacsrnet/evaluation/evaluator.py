"""The one evaluator. It serves validation, the end of a run, `eval` and `score`."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pacsrnet.data.sample import Sample
from pacsrnet.evaluation import metrics, protocol
from pacsrnet.evaluation.batches import batches, stacked
from pacsrnet.evaluation.metrics import REGIONS, Terms
from pacsrnet.evaluation.questions import Answer, Method, questions

RESAMPLES = 1000
_BY_REGION = {"psnr": metrics.psnr, "ssim": metrics.ssim, "lab_mae": metrics.lab_mae}


class Row:
    """One table row's metrics, by dotted key. `brief` keeps the all-region PSNR and the mask metrics.

    Every picture's terms stay on the device until a result is asked for. `shared` pools all ranks' in `summary`.
    """

    def __init__(self, masks: bool, brief: bool, device: torch.device, shared: bool = False) -> None:
        self.keys = ["all.psnr"] if brief else [f"{region}.{name}" for region in REGIONS for name in _BY_REGION]
        self.keys += ["iou", "bce", "collateral"] if masks else []
        self.shared = shared
        self.names: list[str] = []
        self.photos: list[str] = []
        self._terms = [torch.zeros(2, 0, len(self.keys), dtype=torch.float64, device=device)]

    def add(self, samples: Sequence[Sample], measured: dict[str, Terms]) -> None:
        values, weights = (
            torch.cat([measured[key][part].double() for key in self.keys], dim=1) for part in range(len(Terms._fields))
        )
        self._terms.append(torch.stack([torch.where(weights > 0, values, 0), weights]))
        self.names += [sample.name for sample in samples]
        self.photos += [sample.photo or sample.name for sample in samples]

    def _by_key(self) -> dict[str, np.ndarray]:
        """Each key's values and weights, 2 x pictures."""
        return dict(zip(self.keys, torch.cat(self._terms, dim=1).permute(2, 0, 1).cpu().numpy(), strict=True))

    def summary(self) -> dict[str, Any]:
        """Nested by region. A value that no picture defines is None."""
        values, weights = torch.cat(self._terms, dim=1)
        if self.shared:
            from pacsrnet.evaluation.pooled import PooledMeans

            pooled = PooledMeans(len(self.keys)).to(values.device)
            pooled.update(values, weights)
            means = pooled.compute().view(-1)
        else:
            means = (values * weights).sum(dim=0) / weights.sum(dim=0)
        return _nest({key: None if math.isnan(x) else x for key, x in zip(self.keys, means.tolist(), strict=True)})

    def left_out(self) -> dict[str, int]:
        """How many pictures have nothing in a region, and so are not in its means."""
        terms = self._by_key()
        return {region: int((terms[f"{region}.psnr"][1] == 0).sum()) for region in REGIONS if f"{region}.psnr" in terms}

    def intervals(self) -> dict[str, Any]:
        """95% bootstrap intervals. Photos are resampled whole, since samples of one photo are not independent."""
        photos, photo_of = np.unique(self.photos, return_inverse=True)
        draws = np.random.default_rng(0).multinomial(len(photos), np.full(len(photos), 1 / len(photos)), RESAMPLES)
        bounds: dict[str, Any] = {}
        for key, (values, weights) in self._by_key().items():
            totals, sizes = (draws @ np.bincount(photo_of, terms) for terms in (values * weights, weights))
            means = totals[sizes > 0] / sizes[sizes > 0]
            bounds[key] = np.percentile(means, [2.5, 97.5]).tolist() if len(photos) > 1 and len(means) else None
        return _nest(bounds)

    def records(self) -> list[dict[str, Any]]:
        terms = {key: columns.T.tolist() for key, columns in self._by_key().items()}
        return [
            {"name": name, "photo": photo} | {key: t[index][0] if t[index][1] else None for key, t in terms.items()}
            for index, (name, photo) in enumerate(zip(self.names, self.photos, strict=True))
        ]


class Evaluator:
    """Scores answers at 256x256, or with `native` at each target's own size, in batches on `device`."""

    def __init__(self, native: bool = False, brief: bool = False, device: torch.device | str = "cpu") -> None:
        self.native, self.brief, self.device = native, brief, torch.device(device)
        self.rows: dict[str, Row] = {}

    def share(self, rows: Iterable[str]) -> None:
        """Declare rows whose summaries pool all ranks' answers. Every rank must declare, then summarise, the same."""
        self.rows |= {name: Row(name != "true_mask", self.brief, self.device, shared=True) for name in rows}

    def score(self, method: Method, samples: Sequence[Sample]) -> None:
        """Ask the method about the samples, with every prompt kind that both have, and add its answers."""
        kinds = method.weights.usage.prompts
        self.add(*method.answer([question for sample in samples for question in questions(sample, kinds)]))

    def add(self, *answers: Answer) -> None:
        truth = cache(self._truth)  # A sample's rows share it.
        for name in dict.fromkeys(answer.row for answer in answers):
            own = [answer for answer in answers if answer.row == name]
            if name not in self.rows:
                self.rows[name] = Row(own[0].mask is not None, self.brief, self.device)
            for _, alike in groupby(own, lambda answer: (answer.image.shape, answer.sample.shadow.shape)):
                for batch in batches(alike, lambda a: max(a.sample.shadow.size, protocol.SIZE**2), self.device):
                    samples = [answer.sample for answer in batch]
                    target, region = map(torch.cat, zip(*map(truth, samples), strict=True))
                    with torch.autocast(self.device.type, enabled=False):
                        self.rows[name].add(samples, self._removal(batch, target, region) | self._masks(batch))

    def summary(self) -> dict[str, dict[str, Any]]:
        return {name: row.summary() for name, row in self.rows.items()}

    def _truth(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The target and the shadow region, at the size that is scored."""
        size = sample.shadow.shape if self.native else (protocol.SIZE, protocol.SIZE)
        target, shadow = stacked([sample.target], self.device), stacked([sample.shadow], self.device)
        return protocol.resize(target / 255, *size), protocol.resize_mask(shadow, *size)

    def _removal(self, batch: Sequence[Answer], target: Tensor, region: Tensor) -> dict[str, Terms]:
        result = protocol.resize(stacked((answer.image for answer in batch), self.device) / 255, *target.shape[2:])
        measured = {name: _BY_REGION[name](result, target, region) for name in (["psnr"] if self.brief else _BY_REGION)}
        return {
            f"{part}.{name}": Terms(values[:, place, None], weights[:, place, None])
            for name, (values, weights) in measured.items()
            for place, part in enumerate(REGIONS)
        }

    def _masks(self, batch: Sequence[Answer]) -> dict[str, Terms]:
        predicted = [answer.mask for answer in batch if answer.mask is not None]
        if not predicted:
            return {}
        samples, probability = [answer.sample for answer in batch], stacked(predicted, self.device).float()
        shadow = stacked((sample.shadow for sample in samples), self.device)
        others = stacked((s.shadow if s.other_shadows is None else s.other_shadows for s in samples), self.device)
        return {
            "iou": metrics.iou(probability, shadow),
            "bce": metrics.bce(probability, shadow),
            "collateral": metrics.collateral(probability, shadow, others),
        }


def _nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        region, _, name = key.rpartition(".")
        (nested.setdefault(region, {}) if region else nested)[name] = value
    return nested
