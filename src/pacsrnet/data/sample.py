"""The one sample type, and what it comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Sample:
    """Pictures are HxWx3 uint8 RGB. Masks are HxW booleans."""

    name: str
    image: np.ndarray
    target: np.ndarray
    shadow: np.ndarray
    """The shadow that `target` lacks."""
    subjects: tuple[np.ndarray, ...] = ()
    """What casts it, one mask per subject. Empty where the data names no subject."""
    other_shadows: np.ndarray | None = None
    """The shadows that stay, where the data marks them."""
    photo: str = ""
    """Samples that share this show the same photo or scene."""


class Split(Protocol):
    """The samples that are scored: a fixed, indexed list."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample: ...


class Source(Protocol):
    """The samples that are trained on: an endless stream."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """The prompt kinds that it can teach."""

    def draw(self, seed: int, position: int, kind: str, rng: np.random.Generator) -> Sample:
        """The sample at a position of the stream, with the target that a prompt of this kind asks for."""


@dataclass(frozen=True)
class HeldOut:
    """A split with what identifies it. Scores compare only where the fingerprints are equal."""

    data: str
    split: str
    fingerprint: str
    samples: Split
    source: dict[str, Any]
    """Where a report finds the samples again."""
    notes: Sequence[str] = ()
    looks: Sequence[Sequence[int]] = ()
    """For each sample, the perceptual hashes of the pictures that show its photo or scene."""
    leaks: Mapping[str, int] | None = None
    """For each earlier split of the data, how many of these samples show a photo or scene that it has too."""
