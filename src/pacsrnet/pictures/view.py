"""A box of a picture, resized: what the network sees. It takes pictures, masks and points along."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.pictures.regions import Place

_SAMPLING = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def resize(pixels: np.ndarray, columns: int, rows: int) -> np.ndarray:
    """Averages when shrinking, and is bilinear when enlarging."""
    shrinks = columns < pixels.shape[1] or rows < pixels.shape[0]
    return cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def white(pixels: np.ndarray) -> int:
    """The value of full brightness: 255, 65535, or for floats 1."""
    return int(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else 1


@dataclass(frozen=True)
class View:
    left: int
    top: int
    width: int
    height: int
    columns: int
    rows: int
    glance: bool = False
    """Whether it reads at most 8x8 of the picture's pixels for each of its own, so that large photos cost no more."""

    @property
    def box(self) -> Place:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        """The pixels as float32 in [0, 1]."""
        return self._shown(pixels[self.box], self.glance)

    def mask(self, mask: np.ndarray) -> np.ndarray:
        """A boolean mask as float32 cover in [0, 1]."""
        cover = self._shown(levels := mask[self.box] * np.uint8(255), self.glance)
        return cover if cover.any() else self._shown(levels, False)  # A hairline can slip between the pixels read.

    def _shown(self, part: np.ndarray, glance: bool) -> np.ndarray:
        if glance and self.width > 4 * self.columns and self.height > 4 * self.rows:
            part = cv2.resize(part, (4 * self.columns, 4 * self.rows), interpolation=cv2.INTER_LINEAR)
        return resize(part, self.columns, self.rows).astype(np.float32) / white(part)

    def point(self, x: float, y: float) -> tuple[float, float]:
        x, y = x - self.left + 0.5, y - self.top + 0.5
        return x * self.columns / self.width - 0.5, y * self.rows / self.height - 0.5

    def place(self, cells: Place) -> Place:
        """The part of the picture that some of the view's rows and columns show."""
        rows, columns = cells
        top, bottom = (self.top + round(at * self.height / self.rows) for at in (rows.start, rows.stop))
        left, right = (self.left + round(at * self.width / self.columns) for at in (columns.start, columns.stop))
        return slice(top, bottom), slice(left, right)

    def enlarged(self, maps: np.ndarray, place: Place) -> np.ndarray:
        """Maps that cover the view, bilinearly at the resolution of a place in the picture."""
        rows, columns = place
        x, y = self.point(columns.start, rows.start)
        to_maps = np.array([[self.columns / self.width, 0, x], [0, self.rows / self.height, y]])
        size = columns.stop - columns.start, rows.stop - rows.start
        return cv2.warpAffine(maps, to_maps, size, flags=_SAMPLING, borderMode=cv2.BORDER_REPLICATE)

    def carried(self, maps: np.ndarray, target: "View") -> np.ndarray:
        """Maps that cover the view, at another's resolution. They are zero where this view ends."""
        across, down = target.width / target.columns, target.height / target.rows
        x, y = self.point(target.left + across / 2 - 0.5, target.top + down / 2 - 0.5)
        to_maps = np.array([[across * self.columns / self.width, 0, x + 1], [0, down * self.rows / self.height, y + 1]])
        framed = np.pad(maps, 1, mode="edge")  # So that a shared edge does not fade.
        return cv2.warpAffine(framed, to_maps, (target.columns, target.rows), flags=_SAMPLING)

    def open_edges(self, shape: tuple[int, ...]) -> np.ndarray:
        """The view's pixels along those of its edges beyond which the picture goes on."""
        edges = np.zeros((self.rows, self.columns), bool)
        edges[:2] |= self.top > 0
        edges[:, :2] |= self.left > 0
        edges[-2:] |= self.top + self.height < shape[0]
        edges[:, -2:] |= self.left + self.width < shape[1]
        return edges


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @classmethod
    def around(cls, mask: np.ndarray, view: View | None = None) -> "Box":
        """A mask's bounding box in the photo. With `view`, the mask is at that view's resolution."""
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        if view is None:
            return cls(x, y, width, height)
        across, down = view.width / view.columns, view.height / view.rows
        return cls(view.left + x * across, view.top + y * down, width * across, height * down)

    @property
    def side(self) -> float:
        return max(self.width, self.height)

    def grown(self, margin: float) -> "Box":
        return Box(self.left - margin, self.top - margin, self.width + 2 * margin, self.height + 2 * margin)

    def square(self, side: float) -> "Box":
        return Box(self.left + (self.width - side) / 2, self.top + (self.height - side) / 2, side, side)

    def joined(self, other: "Box") -> "Box":
        left, top = min(self.left, other.left), min(self.top, other.top)
        right = max(self.left + self.width, other.left + other.width)
        return Box(left, top, right - left, max(self.top + self.height, other.top + other.height) - top)


def frame(box: Box, shape: tuple[int, ...], scale: float, size: int) -> View:
    """The part of `box` inside the photo, at `scale` network pixels per photo pixel, but on at most size² pixels."""
    left, top = max(0, math.floor(box.left)), max(0, math.floor(box.top))
    width = min(shape[1], math.ceil(box.left + box.width)) - left
    height = min(shape[0], math.ceil(box.top + box.height)) - top
    scale = min(scale, size / math.sqrt(width * height), 4 * size / max(width, height))
    return View(left, top, width, height, max(1, round(width * scale)), max(1, round(height * scale)), glance=True)


def whole(shape: tuple[int, ...], size: int) -> View:
    return frame(Box(0, 0, shape[1], shape[0]), shape, math.inf, size)
