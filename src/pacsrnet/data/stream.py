"""Training examples. Each is a function of (seed, position) alone, whatever the workers, ranks or interruptions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from pacsrnet.data.augment import Augmentation
from pacsrnet.data.config import DataConfig
from pacsrnet.data.loaded import Loaded, packed
from pacsrnet.data.sample import Sample, Source
from pacsrnet.prompts.geometry import hand_drawn
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS, AllShadows, Prompt, ShadowMask, hand_prompt


def frequencies(wanted: Mapping[str, float], teachable: Sequence[str]) -> dict[str, float]:
    """The wanted prompt kinds that some data can teach; if it has no subjects, always both kinds that need none."""
    kinds = {kind: wanted[kind] for kind in teachable if wanted.get(kind, 0) > 0}
    return kinds if "dot" in teachable else kinds | dict.fromkeys(SHADOW_KINDS, 1.0)


def draw_kind(kinds: Mapping[str, float], rng: np.random.Generator) -> str:
    return list(kinds)[np.searchsorted(np.cumsum(list(kinds.values())), rng.random() * sum(kinds.values()))]


def is_relit(position: int, removal_rate: float) -> bool:
    rate = Fraction(str(removal_rate))  # A rounding error would now and then put one too many in a pass.
    return math.floor((position + 1) * rate) > math.floor(position * rate)


def without_shadow(sample: Sample) -> Sample:
    return replace(sample, image=sample.target, shadow=np.zeros_like(sample.shadow))


def hand_prompts(kind: str, sample: Sample, rng: np.random.Generator) -> list[Prompt]:
    """Prompts of a kind for the sample's shadow, as a hand would draw them."""
    if kind == "all_shadows":
        return [AllShadows()]
    if kind in ("shadow_dot", "rough_shadow"):  # A crop may have left no shadow to point at.
        prompts = [hand_prompt(kind, sample.shadow, rng)] if sample.shadow.any() else []
        if kind == "rough_shadow" and sample.subjects and rng.random() < 0.7:  # As in the second pass of a zoom.
            prompts.append(hand_prompt("subject", sample.subjects[0], rng))
        return prompts
    if kind == "several":
        return [hand_prompt(SUBJECT_KINDS[rng.integers(3)], subject, rng) for subject in sample.subjects]
    return [hand_prompt(kind, sample.subjects[0], rng)]


@dataclass(frozen=True, eq=False)
class TrainingStream(Dataset[Loaded]):
    """Interleaves one or two sources of finished pictures. The first supplies `scenes.share` of the positions."""

    sources: Sequence[Source]
    config: DataConfig
    seed: int

    @cached_property
    def _augmentation(self) -> Augmentation:
        return Augmentation(self.config.size, self.config.camera_rate, self.config.zoom)

    def __getitem__(self, position: int) -> Loaded:
        config, rng = self.config, np.random.default_rng((self.seed, position, 0xDA7A))
        share = config.scenes.share if len(self.sources) > 1 else 1.0
        before = int(position * share)
        first = int((position + 1) * share) > before
        source = self.sources[0 if first else 1]
        kind = draw_kind(frequencies(config.prompts, source.kinds), rng)
        sample = source.draw(self.seed, before if first else position - before, kind, rng)
        if kind == "all_shadows" and rng.random() < config.shadow_free_rate:
            sample = without_shadow(sample)
        sample = self._augmentation(self._augmentation.framed(sample, kind, rng), rng)

        relit = is_relit(position, config.removal_rate)
        use_true_mask = rng.random() < config.true_mask_rate and relit
        given = use_true_mask and rng.random() < 0.5  # As when a user gives the mask and nothing else.
        marked = sample.shadow
        if use_true_mask and config.mask_error_rate and rng.random() < config.mask_error_rate:
            marked = hand_drawn(marked, rng)
        return packed(
            sample,
            cv2.merge([sample.image, sample.target]),
            [ShadowMask(marked)] if given else hand_prompts(kind, sample, rng),
            marked,
            rng,
            knows_subjects=kind in SUBJECT_KINDS and not given,
            use_true_mask=use_true_mask,
            relit=relit,
        )

    def pictures(self, loaded: Loaded) -> tuple[Tensor, Tensor]:
        """A batch's photos and targets."""
        image, target = loaded.planes().chunk(2, dim=1)
        return image.contiguous(), target.contiguous()
