"""The one evaluator, and what it asks a method. It serves validation, the end of a run, `eval` and `score`."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from pacsrnet.data.sample import Sample, one_shadow
from pacsrnet.evaluation import metrics
from pacsrnet.evaluation.metrics import REGIONS, Added, Weighted
from pacsrnet.prompts.geometry import deepest_point
from pacsrnet.prompts.kinds import SUBJECT_KINDS, AllShadows, Dot, Prompt, ShadowMask, exact_prompt

if TYPE_CHECKING:
    from pacsrnet.models.weights import Weights

RESAMPLES = 1000
UNPROMPTED = ("true_mask", "no_mask")
"""The rows of a network that is given the shadow, and of one that takes no mask."""
T = TypeVar("T")
CPU_PIXELS, GPU_PIXELS = 2**17, 2**20
"""Per batch. A CPU is fastest on what stays in its cache."""
_BY_REGION = {"psnr": metrics.psnr, "ssim": metrics.ssim, "lab_mae": metrics.lab_mae}
CLICK_ERRORS = (1, 2, 4, 8)
"""How far imprecise clicks land from the exact dot, in percent of the picture's longer side."""


@dataclass(frozen=True, eq=False)
class Question:
    row: str
    sample: Sample
    prompt: Prompt


@dataclass(frozen=True, eq=False)
class Answer:
    """What a method made of a sample. Tensors may stay on the device that made them."""

    row: str
    sample: Sample
    image: Tensor | np.ndarray
    """HxWx3 uint8."""
    mask: Tensor | np.ndarray | None = None
    """The predicted probability of shadow, HxW at the sample's size."""


class Method(Protocol):
    @property
    def scored(self) -> str:
        """What scores files call it."""

    @property
    def weights(self) -> "Weights": ...

    def answer(self, asked: Sequence[Question]) -> list[Answer]:
        """One answer to each question, in order."""


def questions(sample: Sample, kinds: Sequence[str]) -> Iterator[Question]:
    """The `true_mask` row, then the evaluation prompt of each of `kinds` that the sample has a target for."""
    guide: Prompt = ShadowMask(sample.shadow)
    if sample.subjects and "subject" in kinds:
        guide = exact_prompt("subject", sample.subjects[0])
    elif not sample.subjects and "all_shadows" in kinds:
        guide = AllShadows()
    yield Question("true_mask", sample, guide)
    for kind in SUBJECT_KINDS if sample.subjects else ():
        if kind in kinds:
            yield Question(kind, sample, exact_prompt(kind, sample.subjects[0]))
    if "all_shadows" in kinds and not sample.subjects:
        yield Question("all_shadows", sample, AllShadows())
    if "shadow_dot" in kinds and sample.shadow.any():
        single = sample if sample.subjects else one_shadow(sample)
        yield Question("shadow_dot", single, exact_prompt("shadow_dot", single.shadow))


def imprecise_clicks(sample: Sample) -> Iterator[Question]:
    """The exact dot moved in a direction that the sample's name fixes. Far ones often miss the subject."""
    (x, y), (height, width) = deepest_point(sample.subjects[0]), sample.shadow.shape
    angle = np.random.default_rng(zlib.crc32(ascii(sample.name).encode())).uniform(0, 2 * np.pi)
    for percent in CLICK_ERRORS:
        reach = max(height, width) * percent / 100
        moved = np.clip([x + reach * np.cos(angle), y + reach * np.sin(angle)], 0, [width - 1, height - 1])
        yield Question(str(percent), sample, Dot(*moved.tolist()))


class Tally:
    """One table row's metrics, by dotted key. Every picture's terms stay on the device until a result is asked for."""

    def __init__(self, keys: Sequence[str], device: torch.device) -> None:
        self.keys = keys
        self.names: list[str] = []
        self.photos: list[str] = []
        self._terms = [torch.zeros(2, 0, len(self.keys), dtype=torch.float64, device=device)]

    def add(self, samples: Sequence[Sample], measured: dict[str, Weighted]) -> None:
        values = torch.cat([measured[key].values.double() for key in self.keys], dim=1)
        weights = torch.cat([measured[key].weights.double() for key in self.keys], dim=1)
        self._terms.append(torch.stack([torch.where(weights > 0, values, 0), weights]))
        self.names += [sample.name for sample in samples]
        self.photos += [sample.photo or sample.name for sample in samples]

    def _by_key(self) -> dict[str, np.ndarray]:
        """Each key's values and weights, 2 x pictures."""
        return dict(zip(self.keys, torch.cat(self._terms, dim=1).permute(2, 0, 1).cpu().numpy(), strict=True))

    def summary(self, pool: Callable[[Tensor, Tensor], Tensor] | None = None) -> dict[str, Any]:
        """A value that no picture defines is None. `pool` takes the weighted means over all ranks' pictures."""
        values, weights = torch.cat(self._terms, dim=1)
        means = pool(values, weights) if pool else (values * weights).sum(dim=0) / weights.sum(dim=0)
        return {key: None if math.isnan(x) else x for key, x in zip(self.keys, means.tolist(), strict=True)}

    def left_out(self) -> dict[str, int]:
        """How many pictures have nothing in a region, and so are not in its means."""
        counted = {key: int(np.count_nonzero(weights)) for key, (_, weights) in self._by_key().items()}
        return {region: counted["all.psnr"] - counted[f"{region}.psnr"] for region in REGIONS}

    def intervals(self) -> dict[str, Any]:
        """95% bootstrap intervals. Photos are resampled whole, since samples of one photo are not independent."""
        photos, photo_of = np.unique(self.photos, return_inverse=True)
        draws = np.random.default_rng(0).multinomial(len(photos), np.full(len(photos), 1 / len(photos)), RESAMPLES)
        bounds: dict[str, Any] = {}
        for key, (values, weights) in self._by_key().items():
            totals, sizes = (draws @ np.bincount(photo_of, terms) for terms in (values * weights, weights))
            means = totals[sizes > 0] / sizes[sizes > 0]
            bounds[key] = np.percentile(means, [2.5, 97.5]).tolist() if len(photos) > 1 and len(means) else None
        return bounds

    def records(self) -> list[dict[str, Any]]:
        terms = {key: columns.T.tolist() for key, columns in self._by_key().items()}
        return [
            {"name": name, "photo": photo} | {key: t[index][0] if t[index][1] else None for key, t in terms.items()}
            for index, (name, photo) in enumerate(zip(self.names, self.photos, strict=True))
        ]


class Evaluator:
    """Scores answers at 256x256, or with `native` at each target's own size. `brief` keeps one PSNR and the masks."""

    def __init__(
        self, native: bool = False, brief: bool = False, device: torch.device | str = "cpu", added: Added | None = None
    ) -> None:
        self.added = added or Added({})
        self.native, self.brief, self.device = native, brief, torch.device(device)
        self.rows: dict[str, Tally] = {}

    def tally(self, masks: bool) -> Tally:
        keys = ["all.psnr"] if self.brief else [f"{region}.{name}" for region in REGIONS for name in _BY_REGION]
        keys += [f"all.{name}" for name in self.added.metrics]
        return Tally(keys + ["iou", "bce", "collateral"] * masks, self.device)

    def score(self, method: Method, samples: Sequence[Sample]) -> None:
        """Ask the method about the samples, with every prompt kind that both have, and add its answers."""
        kinds = method.weights.usage.prompts
        self.add(*method.answer([question for sample in samples for question in questions(sample, kinds)]))

    def add(self, *answers: Answer) -> None:
        truth = cache(self._truth)  # A sample's rows share it.
        for name in dict.fromkeys(answer.row for answer in answers):
            own = [answer for answer in answers if answer.row == name]
            if name not in self.rows:
                self.rows[name] = self.tally(masks=own[0].mask is not None)
            for _, alike in groupby(own, lambda answer: (answer.image.shape, answer.sample.shadow.shape)):
                for batch in batches(alike, lambda a: max(a.sample.shadow.size, metrics.SIZE**2), self.device):
                    samples = [answer.sample for answer in batch]
                    target, region = map(torch.cat, zip(*map(truth, samples), strict=True))
                    with torch.autocast(self.device.type, enabled=False):
                        self.rows[name].add(samples, self._removal(batch, target, region) | self._masks(batch))

    def summary(self) -> dict[str, dict[str, Any]]:
        return {name: row.summary() for name, row in self.rows.items()}

    def _truth(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The target and the shadow region, at the size that is scored."""
        size = sample.shadow.shape if self.native else (metrics.SIZE, metrics.SIZE)
        target, shadow = stacked([sample.target], self.device), stacked([sample.shadow], self.device)
        return metrics.resize(target / 255, *size), metrics.resize_mask(shadow, *size)

    def _removal(self, batch: Sequence[Answer], target: Tensor, region: Tensor) -> dict[str, Weighted]:
        result = metrics.resize(stacked((answer.image for answer in batch), self.device) / 255, *target.shape[2:])
        measured = {name: _BY_REGION[name](result, target, region) for name in (["psnr"] if self.brief else _BY_REGION)}
        found = {
            f"{part}.{name}": Weighted(values[:, place, None], weights[:, place, None])
            for name, (values, weights) in measured.items()
            for place, part in enumerate(REGIONS)
        } | self.added(result, target)
        known = torch.tensor([[answer.sample.has_target] for answer in batch]).to(self.device, non_blocking=True)
        return {key: Weighted(values, weights * known) for key, (values, weights) in found.items()}

    def _masks(self, batch: Sequence[Answer]) -> dict[str, Weighted]:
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


def batches(items: Iterable[T], pixels: Callable[[T], int], device: torch.device) -> Iterator[list[T]]:
    """`items` in order. One that is over the limit by itself goes alone."""
    limit, batch, total = CPU_PIXELS if device.type == "cpu" else GPU_PIXELS, list[T](), 0
    for item in items:
        total += pixels(item)
        if batch and total > limit:
            yield batch
            batch, total = [], pixels(item)
        batch.append(item)
    if batch:
        yield batch


def stacked(pictures: Iterable[Tensor | np.ndarray], device: torch.device) -> Tensor:
    """HxWxC pictures or HxW masks, as B x C x H x W on the device. The host does not wait for the copy."""
    tensors = (each if isinstance(each, Tensor) else torch.tensor(np.ascontiguousarray(each)) for each in pictures)
    return torch.stack([torch.atleast_3d(each.to(device, non_blocking=True)).permute(2, 0, 1) for each in tensors])


def on_host(picture: Tensor | np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(picture.cpu() if isinstance(picture, Tensor) else picture)
