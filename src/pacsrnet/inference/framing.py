"""Which part of a photo the network looks at, and at what scale."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.pictures.view import View, resize, white


class Glance(View):
    """A view that reads at most 8x8 of the photo's pixels for each of its own, so large photos cost no more."""

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        return self._resized(pixels[self.box]).astype(np.float32) / white(pixels)

    def mask(self, mask: np.ndarray) -> np.ndarray:
        cover = self._resized(mask[self.box].view(np.uint8) * np.uint8(255)).astype(np.float32) / 255
        return cover if cover.any() else super().mask(mask)  # A hairline can slip between the pixels read.

    def _resized(self, part: np.ndarray) -> np.ndarray:
        if self.width > 4 * self.columns and self.height > 4 * self.rows:
            part = cv2.resize(part, (4 * self.columns, 4 * self.rows), interpolation=cv2.INTER_LINEAR)
        return resize(part, self.columns, self.rows)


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
    return Glance(left, top, width, height, max(1, round(width * scale)), max(1, round(height * scale)))


def whole(shape: tuple[int, ...], size: int, scale: float = math.inf) -> View:
    return frame(Box(0, 0, shape[1], shape[0]), shape, scale, size)


def open_edges(view: View, shape: tuple[int, ...]) -> np.ndarray:
    """The view's pixels along those of its edges beyond which the photo goes on."""
    edges = np.zeros((view.rows, view.columns), bool)
    edges[:2] |= view.top > 0
    edges[:, :2] |= view.left > 0
    edges[-2:] |= view.top + view.height < shape[0]
    edges[:, -2:] |= view.left + view.width < shape[1]
    return edges


def carried(maps: np.ndarray, source: View, target: View) -> np.ndarray:
    """Maps at one view's resolution, resampled to another's. They are zero where the first view ends."""
    origin = source.point(
        target.left + 0.5 * target.width / target.columns - 0.5, target.top + 0.5 * target.height / target.rows - 0.5
    )
    across = target.width / target.columns * source.columns / source.width
    down = target.height / target.rows * source.rows / source.height
    to_source = np.array([[across, 0, origin[0] + 1], [0, down, origin[1] + 1]])
    framed = np.pad(maps, 1, mode="edge")  # So that a shared edge does not fade.
    return cv2.warpAffine(
        framed, to_source, (target.columns, target.rows), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
