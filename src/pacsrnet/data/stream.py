"""Training examples. Each is a function of (seed, position) alone, whatever the workers, ranks or interruptions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from pacsrnet.data.augment import Augmentation, exposure_matched, varied
from pacsrnet.data.batch import Loaded
from pacsrnet.data.config import DataConfig
from pacsrnet.data.framing import smooth_field
from pacsrnet.data.own import OwnSamples
from pacsrnet.data.sample import Sample, Split, one_shadow, shuffled_index
from pacsrnet.data.scenes.photographic.imaging import UNCHANGED, Shot, random_imaging
from pacsrnet.data.scenes.photographic.source import Unlit
from pacsrnet.data.scenes.surfaces import happens
from pacsrnet.data.scenes.world import PHOTOGRAPHIC
from pacsrnet.pictures.regions import distance_to
from pacsrnet.prompts.encode import NEARNESS, encode
from pacsrnet.prompts.geometry import roughened
from pacsrnet.prompts.kinds import KINDS, SHADOW_KINDS, SUBJECT_KINDS, AllShadows, Prompt, ShadowDot, ShadowMask


class Source(Protocol):
    """An endless supply of samples."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """The prompt kinds that it can teach."""

    def draw(self, index: int, kind: str, idle: bool, rng: np.random.Generator) -> Sample:
        """With the target that a prompt of this kind asks for.

        If `idle`, nothing is to change: all shadows are asked of a photo with none, or the prompt is on the background.
        """


@dataclass(frozen=True)
class Shuffled:
    """A list of samples as a source. Each epoch shows every one once."""

    samples: Split
    kinds: tuple[str, ...]
    seed: int
    matched: bool = False
    """Whether they are made fit to train beside photographic scenes."""

    def draw(self, index: int, kind: str, idle: bool, rng: np.random.Generator) -> Sample:
        if isinstance(self.samples, OwnSamples):
            self.samples.seed(int(rng.integers(2**32)))
        sample = self.samples[shuffled_index(self.seed, index, len(self.samples))]
        if self.matched:
            sample = varied(exposure_matched(sample), rng)
        if not sample.subjects and (kind == "shadow_dot" or (kind == "rough_shadow" and rng.random() < 0.25)):
            return one_shadow(sample, rng)
        if kind == "all_shadows" and idle and sample.has_target:
            return replace(sample, image=sample.target, shadow=np.zeros_like(sample.shadow))
        return sample


def frequencies(wanted: Mapping[str, float], teachable: Sequence[str]) -> dict[str, float]:
    """The wanted prompt kinds that some data can teach; if it has no subjects, always the kinds that need none."""
    kinds = {kind: wanted[kind] for kind in teachable if wanted.get(kind, 0) > 0}
    return kinds if "dot" in teachable else kinds | {kind: 1.0 for kind in SHADOW_KINDS if kind in teachable}


class TrainingStream(Dataset[Loaded]):
    """Interleaves sources in their shares, which add up to 1.

    The removal module learns from evenly spread positions. Earlier sources get those first, and within a source, the
    prompts on shadows.
    """

    def __init__(self, sources: Sequence[Source], shares: Sequence[float], config: DataConfig, seed: int) -> None:
        self.sources, self.config, self.seed, self.augmentation = sources, config, seed, Augmentation(config)
        rate = Fraction(config.removal_rate).limit_denominator(1000)
        period = np.arange(math.lcm(1000, rate.denominator))  # The order of sources repeats after this many.
        self.relit = (period + 1) * rate.numerator // rate.denominator > period * rate.numerator // rate.denominator
        queue = np.lexsort((period * (5**0.5 - 1) / 2 % 1, ~self.relit))  # The golden ratio scatters each source's.
        self.turns = np.searchsorted(np.cumsum(shares) * len(period), queue.argsort() + 0.5)
        self.through_camera = bool(config.camera_rate) or config.scenes.world == PHOTOGRAPHIC.name

    def __getitem__(self, position: int) -> Loaded:
        config, rng = self.config, np.random.default_rng((self.seed, position, 0xDA7A))
        periods, place = divmod(position, len(self.turns))
        source, own, relit = self.sources[self.turns[place]], self.turns == self.turns[place], bool(self.relit[place])
        kinds, skipped = frequencies(config.prompts, source.kinds), 1 - self.relit[own].mean()
        quantile = rng.uniform(skipped, 1) if relit else rng.uniform(0, skipped)
        kind = list(kinds)[np.searchsorted(np.cumsum(list(kinds.values())), quantile * sum(kinds.values()))]
        if kind == "all_shadows":
            idle = rng.random() < config.shadow_free_rate
        else:
            share = {"dot": 1, "subject": 1, "shadow_dot": 4}.get(kind, 0)  # Few prompts are shadow dots.
            idle = happens(share * config.background_rate, rng)
        sample = source.draw(int(periods * own.sum() + own[:place].sum()), kind, idle, rng)

        relit &= getattr(sample, "has_target", True)
        if isinstance(sample, Unlit):
            shot = sample.shot
        else:
            sample = self.augmentation(sample, kind, rng)
            shot = Shot(cv2.merge([sample.image, sample.target]), np.empty(0, np.float32))
            if self.through_camera:
                shot = Shot.of_pair(sample, random_imaging(rng) if happens(config.camera_rate, rng) else UNCHANGED)
        return self._prompted(sample, shot, kind, relit, rng)

    def _prompted(self, sample: Sample, shot: Shot, kind: str, relit: bool, rng: np.random.Generator) -> Loaded:
        rough, marked, nothing = kind == "rough_shadow", sample.shadow, np.zeros_like(sample.shadow)
        use_true_mask = relit and rng.random() < (0.75 if rough else self.config.true_mask_rate)
        mask_alone = rough or (use_true_mask and rng.random() < 0.5)  # As when a user gives the mask and nothing else.
        if (use_true_mask or rough) and happens(self.config.brush_rate, rng):
            reach = 0.15 * len(marked) * rng.random() ** 2
            marked = _marked(distance_to(marked) <= reach, rng.uniform(2, 6.5), rng.uniform(0.04, 0.2), rng) >= 0.5
        elif (use_true_mask or rough) and happens(self.config.mask_error_rate, rng):
            soft = _marked(marked, rng.uniform(0.6, 2.4), rng.uniform(0.25, 0.6), rng)
            marked = soft if rng.random() < 0.6 else soft >= 0.5  # A predicted mask is soft.
        prompts = [ShadowMask(marked >= 0.5)] if mask_alone else self._by_hand(kind, sample, rng)

        planes = encode(prompts, *nothing.shape)
        all_shadows = sample.shadow if sample.other_shadows is None else sample.shadow | sample.other_shadows
        masks = [*(planes[:NEARNESS] > 0), sample.shadow, all_shadows, np.any([nothing, *sample.subjects], 0)]
        return Loaded(
            layers=torch.from_numpy(shot.layers),
            settings=torch.from_numpy(shot.settings),
            bits=torch.from_numpy(sum(mask.view(np.uint8) * np.uint8(1 << place) for place, mask in enumerate(masks))),
            fields=torch.from_numpy(planes[NEARNESS:].astype(np.float16 if self.through_camera else np.float32)),
            given_mask=torch.from_numpy((marked * np.float32(255)).astype(np.uint8)),
            knows_all_shadows=torch.tensor(sample.other_shadows is not None or not sample.subjects),
            knows_subjects=torch.tensor(kind in SUBJECT_KINDS and not mask_alone),
            use_true_mask=torch.tensor(use_true_mask),
            relit=torch.tensor(relit),
            seed=torch.tensor(int(rng.integers(1, 2**31))),
        )

    def _by_hand(self, kind: str, sample: Sample, rng: np.random.Generator) -> list[Prompt]:
        if kind == "all_shadows":
            return [AllShadows()]
        if kind == "shadow_dot":  # A crop may have left no shadow to point at. An idle scene's subject is its ground.
            where = sample.shadow
            if not where.any() and sample.subjects and sample.other_shadows is not None:
                where = sample.subjects[0] & ~sample.other_shadows
            return [ShadowDot.by_hand(where, rng)] if where.any() else []
        if kind == "several":
            return [KINDS[SUBJECT_KINDS[rng.integers(3)]].by_hand(subject, rng) for subject in sample.subjects]
        subject = sample.subjects[0]
        if kind == "subject" and happens(self.config.mask_error_rate / 2.5, rng):
            subject = _part_of(subject, rng)
        return [KINDS[kind].by_hand(subject, rng)]


def _marked(shadow: np.ndarray, blur: float, level: float, rng: np.random.Generator) -> np.ndarray:
    """A shadow's mask with a border that wavers, as a hand draws it."""
    return roughened(shadow, blur, (level * (1 + 0.35 * smooth_field(rng, 8, len(shadow)))).clip(0.02, 0.85))


def _part_of(subject: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As a segmenter may select it: without its legs, without any one side, or with holes."""
    (rows, columns), style = np.indices(subject.shape), rng.random()
    angle = rng.normal(0, 0.2) if style < 0.45 else rng.uniform(0, 2 * np.pi)
    along = np.cos(angle) * rows + np.sin(angle) * columns
    along = along * (style < 0.8) + (0.15 * along[subject].std() + 1e-3) * smooth_field(rng, 12, len(subject))
    return subject & (along <= np.quantile(along[subject], rng.uniform(0.35, 0.95)))
