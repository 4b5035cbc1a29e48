"""What every kind of prompt can do, and what the kinds made of a point or of a mask share."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, ClassVar, Literal, Self, get_args

import cv2
import numpy as np
from PIL import Image

from pacsrnet.errors import InputError, unknown
from pacsrnet.pictures.masks import Marks
from pacsrnet.pictures.view import View
from pacsrnet.prompts.geometry import deepest_point, depth_inside

MaskSource = np.ndarray | str | os.PathLike[str] | bytes | BinaryIO | Image.Image
MaskReader = Callable[["MaskPrompt"], np.ndarray]
"""Gives a prompt's mask as booleans of the picture's size."""
Colour = tuple[int, int, int]
WHITE = (255, 255, 255)


@dataclass(frozen=True, eq=False)
class Prompt:
    """Coordinates are pixels of the picture as a viewer shows it: x rightwards, y down, from the top left."""

    kind: ClassVar[str]
    """Its name in recipes, weights files and tables."""
    flag: ClassVar[str]
    """Its option on the command line."""
    noun: ClassVar[str]
    """Its name in a sentence."""
    on: ClassVar[Literal["subject", "shadow", "kept"]]
    """What it points at."""
    plane: ClassVar[int]
    """The channel of the network's input that holds it."""
    learned: ClassVar[bool] = True
    """Whether only weights that were trained on it take it."""

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        """The evaluation prompt for the mask of what it points at (section 4.1)."""
        raise NotImplementedError

    @classmethod
    def by_hand(cls, mask: np.ndarray, rng: np.random.Generator) -> Self:
        """A training prompt for that mask, as inexact as a hand would make it."""
        return cls.exact(mask)

    def checked(self, height: int, width: int, read_mask: MaskReader) -> Self:
        """The prompt as plain numbers or booleans, or an InputError if it does not fit the picture."""
        return self

    def moved(self, view: View) -> Self:
        """A checked prompt in the view's coordinates."""
        return self

    def encode(self, planes: np.ndarray) -> None:
        """Draw it into the network's input, 8 x H x W."""
        raise NotImplementedError

    def mark(self, canvas: np.ndarray, colour: Colour, pen: int) -> None:
        """Draw it on an 8-bit RGB picture, for people to look at."""

    def points_on(self) -> np.ndarray:
        """For a prompt on a subject that is no mask: points for the segmenter, N x 2 as x and y."""
        raise NotImplementedError

    def described(self) -> str:
        return f"the {self.noun}"

    def key(self) -> Hashable:
        """Equal for checked prompts that mean the same."""
        return self


@dataclass(frozen=True)
class PointPrompt(Prompt):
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

    def checked(self, height: int, width: int, read_mask: MaskReader) -> Self:
        return type(self)(*checked_points([(self.x, self.y)], height, width)[0])

    def moved(self, view: View) -> Self:
        return type(self)(*view.point(self.x, self.y))

    def encode(self, planes: np.ndarray) -> None:
        cv2.circle(planes[self.plane], (round(self.x), round(self.y)), 2, 1.0, cv2.FILLED)

    def mark(self, canvas: np.ndarray, colour: Colour, pen: int) -> None:
        for ink, radius in ((WHITE, 2 * pen + 1), (colour, 2 * pen)):
            cv2.circle(canvas, (round(self.x), round(self.y)), radius, ink, cv2.FILLED, cv2.LINE_AA)

    def points_on(self) -> np.ndarray:
        return np.array([[self.x, self.y]])

    def described(self) -> str:
        return f"the {self.noun} at {self.x:.0f},{self.y:.0f}"


@dataclass(frozen=True, eq=False)
class MaskPrompt(Prompt):
    mask: MaskSource
    marks: Marks | None = None
    """Which part of the mask marks, for one that can be read two ways."""

    @classmethod
    def exact(cls, mask: np.ndarray) -> Self:
        return cls(mask)

    def checked(self, height: int, width: int, read_mask: MaskReader) -> Self:
        if self.marks not in (None, *get_args(Marks)):
            raise unknown("value of marks", str(self.marks), get_args(Marks))
        return replace(self, mask=read_mask(self), marks=None)

    def moved(self, view: View) -> Self:
        cover = view.mask(np.asarray(self.mask))
        return replace(self, mask=cover >= max(min(0.5, cover.max()), 1e-6))

    def encode(self, planes: np.ndarray) -> None:
        np.maximum(planes[self.plane], np.asarray(self.mask), out=planes[self.plane])

    def mark(self, canvas: np.ndarray, colour: Colour, pen: int) -> None:
        inside = np.asarray(self.mask)
        canvas[inside] = 0.4 * canvas[inside] + 0.6 * np.array(colour)

    def key(self) -> Hashable:
        return self.kind, np.packbits(np.asarray(self.mask)).tobytes()


def checked_points(points: Sequence[tuple[float, float]], height: int, width: int) -> list[tuple[float, float]]:
    try:
        numbers = [(float(x), float(y)) for x, y in points]
    except (TypeError, ValueError) as error:
        raise InputError(f"Points must be pairs of numbers, (x, y), not {points}.") from error
    for x, y in numbers:
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(
                f"The point {x:g},{y:g} is outside the picture, which is {width} wide and {height} high. "
                "Points are X,Y in pixels from the top left."
            )
    return numbers
