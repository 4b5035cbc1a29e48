"""What one prompt does to a photo. Edits hold only the part that they change, so a session can keep many."""

from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.pictures.masks import distance_to
from pacsrnet.pictures.view import white

Place = tuple[slice, slice]


def place_of(mask: np.ndarray, margin: int = 0) -> Place:
    """The rows and columns that hold a boolean mask, with a margin as far as the picture goes."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (
        slice(max(0, y - margin), min(mask.shape[0], y + height + margin)),
        slice(max(0, x - margin), min(mask.shape[1], x + width + margin)),
    )


def mixed(before: np.ndarray, after: np.ndarray, share: np.ndarray | np.float32) -> np.ndarray:
    """`share` of the way from one set of pixels to another, in their type, and exact at 0 and 1."""
    blend = before * (1 - share) + after * share
    return (blend.round() if white(before) > 1 else np.where(before == after, before, blend)).astype(before.dtype)


@dataclass(frozen=True, eq=False)
class Patch:
    """New pixels for a part of the photo."""

    place: Place
    pixels: np.ndarray
    mask: np.ndarray
    """Above zero wherever a pixel may have changed."""

    def apply(self, pixels: np.ndarray, mask: np.ndarray) -> None:
        pixels[self.place] = self.pixels
        np.maximum(mask[self.place], self.mask, out=mask[self.place])


@dataclass(frozen=True, eq=False)
class Restore:
    """The input's own pixels for a part of the photo, in the share `weight`."""

    place: Place
    original: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, kept: np.ndarray, original: np.ndarray) -> "Restore":
        """All of `kept`, fading out beyond it over a two-hundredth of the photo's size."""
        edge = max(3, round(kept.size**0.5 / 200))
        place = place_of(kept, edge)
        nearness = np.clip(1 - distance_to(kept[place]) / edge, 0, 1)
        return cls(place, original[place], nearness * nearness * (3 - 2 * nearness))

    def apply(self, pixels: np.ndarray, mask: np.ndarray) -> None:
        where = (self.weight > 0) & (mask[self.place] > 0)
        part, weight = pixels[self.place], self.weight[where]
        part[where] = mixed(part[where], self.original[where], weight[:, None])
        mask[self.place][where] *= 1 - weight


@dataclass(frozen=True, eq=False)
class Selection:
    """A subject's pixels."""

    place: Place
    inside: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray) -> "Selection":
        place = place_of(mask)
        return cls(place, mask[place].copy())


def soften(pixels: np.ndarray, original: np.ndarray, place: Place, strength: float) -> None:
    """Keep only `strength` of the change from `original` to `pixels`, in place."""
    changed = pixels[place] != original[place]
    pixels[place][changed] = mixed(original[place][changed], pixels[place][changed], np.float32(strength))
