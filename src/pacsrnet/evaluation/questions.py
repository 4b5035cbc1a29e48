"""What a method is asked about a sample, and the form of its answers."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from torch import Tensor

from pacsrnet.data.sample import Sample, one_shadow
from pacsrnet.prompts.geometry import deepest_point
from pacsrnet.prompts.kinds import SUBJECT_KINDS, AllShadows, Dot, Prompt, ShadowMask, exact_prompt

if TYPE_CHECKING:
    from pacsrnet.models.weights import Weights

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
