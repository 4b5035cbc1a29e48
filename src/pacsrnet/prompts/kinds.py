"""The prompts, one class for each kind. A new kind is a class here and its place in `KINDS`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pacsrnet.errors import InputError, unknown
from pacsrnet.pictures.view import View
from pacsrnet.prompts.base import WHITE, Colour, MaskPrompt, MaskReader, PointPrompt, Prompt, checked_points
from pacsrnet.prompts.encode import EVERYTHING, SHADOW, SHADOW_DOT, STROKE, SUBJECT
from pacsrnet.prompts.geometry import along, deepest_path, misplaced


class Dot(PointPrompt):
    """A point (x, y) on the subject whose shadow should go."""

    kind, flag, noun = "dot", "--dot", "dot"
    on, plane = "subject", STROKE


@dataclass(frozen=True)
class Line(Prompt):
    """A stroke along the subject, as a list of (x, y)."""

    kind, flag, noun = "line", "--line", "line"
    on, plane = "subject", STROKE
    points: Sequence[tuple[float, float]]

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        return cls._through(deepest_path(mask))

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        path = deepest_path(mask)
        length = max(1, round(len(path) * min(1.0, rng.uniform(0.3, 1.4))))
        start = rng.integers(len(path) - length + 1)
        stroke = path[start + np.linspace(0, length - 1, rng.integers(2, 9)).astype(int)]
        return cls._through(stroke + rng.normal(0, 0.02 * len(path) * rng.random(), stroke.shape))

    @classmethod
    def _through(cls, points: np.ndarray) -> Self:
        ends = points if len(points) > 1 else np.repeat(points, 2, axis=0)
        return cls([(x, y) for x, y in ends.tolist()])

    def checked(self, height: int, width: int, read_mask: MaskReader) -> Self:
        points = checked_points(self.points, height, width)
        if len(points) < 2:
            raise InputError("A line needs two points or more.")
        return type(self)(tuple(points))

    def moved(self, view: View) -> Self:
        return type(self)([view.point(x, y) for x, y in self.points])

    def encode(self, planes: np.ndarray) -> None:
        cv2.polylines(planes[self.plane], [np.rint(self.points).astype(np.int32)], False, 1.0, 2)

    def mark(self, canvas: np.ndarray, colour: Colour, pen: int) -> None:
        for ink, thickness in ((WHITE, pen + 2), (colour, pen)):
            cv2.polylines(canvas, [np.rint(self.points).astype(np.int32)], False, ink, thickness, cv2.LINE_AA)

    def points_on(self) -> np.ndarray:
        return along(np.array(self.points))

    def described(self) -> str:
        return "the line from {:.0f},{:.0f}".format(*self.points[0])


class SubjectMask(MaskPrompt):
    """The subject's pixels: a picture file or an HxW array, bright on the subject."""

    kind, flag, noun = "subject", "--subject", "subject mask"
    on, plane = "subject", SUBJECT

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        if rng.random() < 0.6:
            return cls(mask)
        blurred = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), rng.uniform(0.004, 0.012) * max(mask.shape))
        rough = blurred > rng.uniform(0.2, 0.65)
        return cls(rough if rough.any() else mask)


class ShadowDot(PointPrompt):
    """A point (x, y) on the shadow itself."""

    kind, flag, noun = "shadow_dot", "--shadow-dot", "shadow dot"
    on, plane = "shadow", SHADOW_DOT


class ShadowMask(MaskPrompt):
    """The shadow's pixels, exact or brushed loosely: a picture file or an HxW array, bright on the shadow."""

    kind, flag, noun = "shadow_mask", "--shadow-mask", "shadow mask"
    on, plane = "shadow", SHADOW
    learned = False

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        return cls(misplaced(mask, rng.uniform(0.7, 3), rng))


@dataclass(frozen=True)
class AllShadows(Prompt):
    """Every cast shadow in the picture."""

    kind, flag, noun = "all_shadows", "--all", "whole picture"
    on, plane = "shadow", EVERYTHING

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        return cls()

    def encode(self, planes: np.ndarray) -> None:
        planes[self.plane] = 1


class Keep(MaskPrompt):
    """Pixels to put back as they are in the input: a picture file or an HxW array, bright on them.

    It undoes the prompts before it there, with a soft edge outside. The network never sees it.
    """

    kind, flag, noun = "keep", "--keep", "kept area"
    on = "kept"
    learned = False

    def encode(self, planes: np.ndarray) -> None:
        raise InputError("The network takes no Keep. ShadowRemover applies it to the result.")


KINDS: dict[str, type[Prompt]] = {
    each.kind: each for each in (Dot, Line, SubjectMask, ShadowDot, AllShadows, ShadowMask, Keep)
}
SUBJECT_KINDS = tuple(name for name, each in KINDS.items() if each.on == "subject")
"""The prompts that point at a subject. The paper has these three."""
SHADOW_KINDS = tuple(name for name, each in KINDS.items() if each.on == "shadow" and each.learned)
"""The prompts that need no subject."""
TRAINABLE_KINDS = (*SUBJECT_KINDS, *SHADOW_KINDS, "several", "rough_shadow")
"""What a recipe may name. `several` is more than one prompt in one pass. `rough_shadow` is an inexact shadow mask to
correct, which lets `ShadowRemover` take a second, closer look. All weights take an exact `ShadowMask`."""


def prompt_class(kind: str) -> type[Prompt]:
    if kind not in KINDS:
        raise unknown("prompt kind", kind, KINDS)
    return KINDS[kind]
