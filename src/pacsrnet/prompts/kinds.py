"""The prompts, one class for each kind. A new kind is a class here and its place in `KINDS`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, ClassVar, Literal, Self

import numpy as np
from PIL import Image

from pacsrnet.errors import InputError, unknown
from pacsrnet.pictures.masks import Marks
from pacsrnet.pictures.view import View
from pacsrnet.prompts.geometry import deepest_path, deepest_point, depth_inside, roughened

STROKE, SUBJECT, SHADOW_DOT, SHADOW, EVERYTHING = range(5)
"""The channels of the network's input that hold prompts."""

MaskSource = np.ndarray | str | os.PathLike[str] | bytes | BinaryIO | Image.Image
Points = Sequence[tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Prompt:
    """Coordinates are pixels of the picture as a viewer shows it: x rightwards, y down, from the top left."""

    kind: ClassVar[str]
    """Its name in recipes, weights files and tables."""
    flag: ClassVar[str]
    """Its option on the command line."""
    noun: ClassVar[str]
    """Its name in a sentence, before its first point if it has one."""
    on: ClassVar[Literal["subject", "shadow", "kept", "selection"]]
    """What it points at."""
    plane: ClassVar[int]
    """The channel of the network's input that holds it. A kind that is no stroke and no mask fills it."""

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        """The evaluation prompt for the mask of what it points at (section 4.1)."""
        return cls()

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        """A training prompt for that mask, as inexact as a hand would make it."""
        return cls.exact(mask)

    def moved(self, view: View) -> Self:
        """The prompt in the view's coordinates. A mask must have been read, into booleans."""
        return self


class Stroke(Prompt):
    """A prompt made of points. A dot is a stroke of one."""

    points: Points

    def through(self, points: Points) -> Self:
        """The same kind of prompt at other points."""
        if len(points) < 2:
            raise InputError("A line needs two points or more.")
        return replace(self, points=tuple(points))  # type: ignore[call-arg]

    def checked(self, height: int, width: int) -> Self:
        """The prompt in plain numbers, or an InputError if it does not fit the picture."""
        try:
            points = [(float(x), float(y)) for x, y in self.points]
        except (TypeError, ValueError) as error:
            raise InputError(f"Points must be pairs of numbers, (x, y), not {self.points}.") from error
        for x, y in points:
            if not (0 <= x < width and 0 <= y < height):
                raise InputError(
                    f"The point {x:g},{y:g} is outside the picture, which is {width} wide and {height} high. "
                    "Points are X,Y in pixels from the top left."
                )
        return self.through(points)

    def moved(self, view: View) -> Self:
        return self.through([view.point(x, y) for x, y in self.points])

    def anchors(self) -> np.ndarray:
        """N x 2 points on its target: a dot's own, or three short of a line's ends, which often overshoot."""
        if len(path := np.array(self.points)) == 1:
            return path
        along = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
        return np.stack([np.interp(np.array([0.2, 0.5, 0.8]) * along[-1], along, axis) for axis in path.T], axis=1)


@dataclass(frozen=True)
class PointPrompt(Stroke):
    x: float
    y: float

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        return cls(*deepest_point(mask))

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        depth, corner = depth_inside(mask)
        odds = np.cumsum(depth.ravel() ** rng.uniform(0.5, 3))
        y, x = divmod(int(np.searchsorted(odds, rng.uniform(1e-6, 1) * odds[-1])), depth.shape[1])
        return cls(x + int(corner[0]), y + int(corner[1]))

    @property
    def points(self) -> Points:  # type: ignore[override]
        return [(self.x, self.y)]

    def through(self, points: Points) -> Self:
        return type(self)(*points[0])


@dataclass(frozen=True, eq=False)
class MaskPrompt(Prompt):
    mask: MaskSource
    marks: Marks | None = None
    """Which part of the mask marks, for one that can be read two ways."""

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        return cls(mask)

    def moved(self, view: View) -> Self:
        cover = view.mask(np.asarray(self.mask))
        return replace(self, mask=cover >= max(min(0.5, cover.max()), 1e-6))


class Dot(PointPrompt):
    """A point (x, y) on the subject whose shadow should go."""

    kind, flag, noun = "dot", "--dot", "dot at"
    on, plane = "subject", STROKE


@dataclass(frozen=True)
class Line(Stroke):
    """A stroke along the subject, as a list of (x, y)."""

    kind, flag, noun = "line", "--line", "line from"
    on, plane = "subject", STROKE
    points: Points

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        path = deepest_path(mask)
        return cls([(x, y) for x, y in path.repeat(2 if len(path) == 1 else 1, axis=0).tolist()])

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        path = deepest_path(mask)
        length = max(1, round(len(path) * min(1.0, rng.uniform(0.3, 1.4))))
        start = rng.integers(len(path) - length + 1)
        stroke = path[start + np.linspace(0, length - 1, rng.integers(2, 9)).astype(int)]
        shaky = stroke + rng.normal(0, 0.02 * len(path) * rng.random(), stroke.shape)
        return cls([(x, y) for x, y in shaky.tolist()])


class Add(PointPrompt):
    """A point (x, y) on a part that is missing from the selection of the last dot or line."""

    kind, flag, noun, on = "add", "--add", "added point at", "selection"


class Subtract(PointPrompt):
    """A point (x, y) on a part that does not belong in the selection of the last dot or line."""

    kind, flag, noun, on = "subtract", "--subtract", "subtracted point at", "selection"


class SubjectMask(MaskPrompt):
    """The subject's pixels: a picture file or an HxW array, bright on the subject."""

    kind, flag, noun = "subject", "--subject", "subject mask"
    on, plane = "subject", SUBJECT

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        if rng.random() < 0.6:
            return cls(mask)
        return cls(roughened(mask, rng.uniform(0.004, 0.012) * max(mask.shape), rng.uniform(0.2, 0.65)) >= 0.5)


class ShadowDot(PointPrompt):
    """A point (x, y) on the shadow itself."""

    kind, flag, noun = "shadow_dot", "--shadow-dot", "shadow dot at"
    on, plane = "shadow", SHADOW_DOT


class ShadowMask(MaskPrompt):
    """The shadow's pixels, exact or brushed loosely: a picture file or an HxW array, bright on the shadow."""

    kind, flag, noun = "shadow_mask", "--shadow-mask", "shadow mask"
    on, plane = "shadow", SHADOW


@dataclass(frozen=True)
class AllShadows(Prompt):
    """Every cast shadow in the picture."""

    kind, flag, noun = "all_shadows", "--all", "whole picture"
    on, plane = "shadow", EVERYTHING


class Keep(MaskPrompt):
    """Pixels to put back as they are in the input: a picture file or an HxW array, bright on them.

    It undoes the prompts before it there, with a soft edge outside. Of later ones, only a shadow mask enters it.
    """

    kind, flag, noun = "keep", "--keep", "kept area"
    on = "kept"


KINDS: dict[str, type[Prompt]] = {
    each.kind: each for each in (Dot, Line, Add, Subtract, SubjectMask, ShadowDot, AllShadows, ShadowMask, Keep)
}
SUBJECT_KINDS = tuple(name for name, each in KINDS.items() if each.on == "subject")
"""The prompts that point at a subject. The paper has these three."""
SHADOW_KINDS = tuple(name for name, each in KINDS.items() if each.on == "shadow" and each is not ShadowMask)
"""The prompts that need no subject."""
TRAINABLE_KINDS = (*SUBJECT_KINDS, *SHADOW_KINDS, "several", "rough_shadow")
"""What a recipe may name. `several` is more than one prompt in one pass. `rough_shadow` is an inexact shadow mask to
correct. All weights take an exact `ShadowMask`."""


def exact_prompt(kind: str, mask: np.ndarray) -> Prompt:
    """The evaluation prompt of a kind. `mask` is that of what it points at: the subject or the shadow."""
    if kind not in KINDS:
        raise unknown("prompt kind", kind, KINDS)
    return KINDS[kind].exact(mask)
