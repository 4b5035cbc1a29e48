"""The prompts. Coordinates are pixels of the picture as a viewer shows it: x rightwards, y down, from the top left."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class Dot:
    """A point on the subject whose shadow should go."""

    x: float
    y: float
    kind: ClassVar[str] = "dot"


@dataclass(frozen=True)
class Line:
    """A stroke along the subject, as a list of (x, y)."""

    points: Sequence[tuple[float, float]]
    kind: ClassVar[str] = "line"


@dataclass(frozen=True, eq=False)
class SubjectMask:
    """The subject's pixels: a picture file or an HxW array, bright on the subject."""

    mask: np.ndarray | str | os.PathLike[str]
    kind: ClassVar[str] = "subject"


@dataclass(frozen=True)
class ShadowDot:
    """A point on the shadow itself."""

    x: float
    y: float
    kind: ClassVar[str] = "shadow_dot"


@dataclass(frozen=True, eq=False)
class ShadowMask:
    """The shadow's pixels, used as given: a picture file or an HxW array, bright on the shadow."""

    mask: np.ndarray | str | os.PathLike[str]
    kind: ClassVar[str] = "shadow_mask"


@dataclass(frozen=True)
class AllShadows:
    """Every cast shadow in the picture."""

    kind: ClassVar[str] = "all_shadows"


Prompt = Dot | Line | SubjectMask | ShadowDot | ShadowMask | AllShadows

SUBJECT_KINDS = ("dot", "line", "subject")
"""The paper's three prompts."""
SHADOW_KINDS = ("shadow_dot", "all_shadows")
"""The prompts that need no subject."""
TRAINABLE_KINDS = (*SUBJECT_KINDS, *SHADOW_KINDS, "several", "rough_shadow")
"""What a recipe may name. `several` is more than one prompt in one pass. `rough_shadow` is an inexact shadow mask to
correct, which lets `ShadowRemover` take a second, closer look. All weights take an exact `ShadowMask`."""
