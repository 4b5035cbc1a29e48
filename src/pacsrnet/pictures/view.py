"""A box of a picture, resized: what the network sees. It takes pictures, masks and points along."""

from dataclasses import dataclass

import cv2
import numpy as np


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

    @property
    def box(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        """The pixels as float32 in [0, 1]."""
        small = resize(pixels[self.box], self.columns, self.rows)
        return small.astype(np.float32) / white(pixels)

    def mask(self, mask: np.ndarray) -> np.ndarray:
        """A boolean mask as float32 cover in [0, 1]."""
        return resize(mask[self.box] * np.uint8(255), self.columns, self.rows).astype(np.float32) / 255

    def point(self, x: float, y: float) -> tuple[float, float]:
        return (
            (x - self.left + 0.5) * self.columns / self.width - 0.5,
            (y - self.top + 0.5) * self.rows / self.height - 0.5,
        )
