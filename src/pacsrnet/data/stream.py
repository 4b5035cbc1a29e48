"""Training examples. Each is a function of (seed, position) alone, whatever the workers, ranks or interruptions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.utils.data import Dataset

from pacsrnet.data.augment import Augmentation
from pacsrnet.data.batch import Batch
from pacsrnet.data.sample import Sample, Source
from pacsrnet.prompts.draw import hand_drawn, hand_prompt
from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS, AllShadows, Prompt, ShadowMask


@dataclass(frozen=True)
class Teaching:
    """What the examples ask of the network."""

    prompts: Mapping[str, float]
    """Relative frequencies of the prompt kinds."""
    true_mask_rate: float = 0.0
    shadow_free_rate: float = 0.0
    mask_error_rate: float = 0.0
    removal_rate: float = 1.0
    """Of the examples that point at a subject, the share that the removal module learns from too."""

    def kinds(self, source: Source) -> dict[str, float]:
        """The wanted kinds that a source can teach; if it has no subjects, always both kinds that need none."""
        wanted = {kind: self.prompts[kind] for kind in source.kinds if self.prompts.get(kind, 0) > 0}
        if "dot" not in source.kinds:
            return wanted | dict.fromkeys(SHADOW_KINDS, 1.0)
        return wanted


class TrainingStream(Dataset[Batch]):
    """Interleaves one or two sources. The first supplies `share` of the positions."""

    def __init__(
        self, sources: list[Source], share: float, teaching: Teaching, augmentation: Augmentation, seed: int
    ) -> None:
        self.sources, self.share, self.teaching = sources, share if len(sources) > 1 else 1.0, teaching
        self.augmentation, self.seed = augmentation, seed

    def __getitem__(self, position: int) -> Batch:
        rng = np.random.default_rng((self.seed, position, 0xDA7A))
        before = int(position * self.share)
        first = int((position + 1) * self.share) > before
        source = self.sources[0 if first else 1]
        kinds = self.teaching.kinds(source)
        kind = list(kinds)[np.searchsorted(np.cumsum(list(kinds.values())), rng.random() * sum(kinds.values()))]
        sample = source.draw(self.seed, before if first else position - before, kind, rng)
        if kind == "all_shadows" and rng.random() < self.teaching.shadow_free_rate:
            sample = replace(sample, image=sample.target, shadow=np.zeros_like(sample.shadow))
        sample = self.augmentation(self.augmentation.framed(sample, kind, rng), rng)

        rate = self.teaching.removal_rate
        relit = rate == 1 or kind not in SUBJECT_KINDS or rng.random() < rate
        use_true_mask = rng.random() < self.teaching.true_mask_rate and relit
        given = use_true_mask and rng.random() < 0.5  # As when a user gives the mask and nothing else.
        marked = sample.shadow
        if use_true_mask and self.teaching.mask_error_rate and rng.random() < self.teaching.mask_error_rate:
            marked = hand_drawn(marked, rng)
        prompts = [ShadowMask(marked)] if given else _prompts(kind, sample, rng)
        nothing = np.zeros_like(sample.shadow)
        others = nothing if sample.other_shadows is None else sample.other_shadows
        subjects = np.any(sample.subjects, axis=0) if sample.subjects else nothing
        return Batch(
            image=torch.from_numpy(np.ascontiguousarray(sample.image.transpose(2, 0, 1))),
            target=torch.from_numpy(np.ascontiguousarray(sample.target.transpose(2, 0, 1))),
            prompt=torch.from_numpy(encode(prompts, *nothing.shape)),
            shadow=torch.from_numpy(sample.shadow[None]),
            all_shadows=torch.from_numpy((sample.shadow | others)[None]),
            subjects=torch.from_numpy(subjects[None]),
            knows_all_shadows=torch.tensor(sample.other_shadows is not None or not sample.subjects),
            knows_subjects=torch.tensor(kind in SUBJECT_KINDS and not given),
            given_mask=torch.from_numpy(marked[None]),
            use_true_mask=torch.tensor(use_true_mask),
            seed=torch.tensor(int(rng.integers(1, 2**31))),
            relit=torch.tensor(relit),
        )


def _prompts(kind: str, sample: Sample, rng: np.random.Generator) -> list[Prompt]:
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
