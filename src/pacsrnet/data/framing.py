"""Training views like those that `ShadowRemover` takes of a photo: around a subject, or close to its shadow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pacsrnet.data.config import DataConfig

_CLOSE_RATE = {"rough_shadow": 1.0, "shadow_dot": 0.4, "all_shadows": 0.3}
"""How often a prompt that needs no subject gets a view close to the shadow."""


@dataclass(frozen=True)
class Frame:
    """The part of a picture that a view shows. Lengths are shares of the picture's width and height."""

    centre: Sequence[float] = (0.5, 0.5)
    sides: Sequence[float] = (1, 1)
    shear: float = 0
    mirrored: bool = False

    @classmethod
    def zoomed(
        cls,
        kind: str,
        shadow: np.ndarray,
        subjects: np.ndarray,
        config: DataConfig,
        rng: np.random.Generator,
        together: bool = False,
    ) -> "Frame":
        """The view for a prompt of this kind. Around subjects, it holds their shadow by design only if `together`."""
        if rng.random() < _CLOSE_RATE.get(kind, 0) and shadow.any():
            mask, field = shadow, rng.uniform(1.05, 2.3)
        elif together:
            mask, field = subjects | shadow, rng.uniform(1.1, 2)
        else:  # Only a mask tells `remove` the subject's size, so the other kinds see all sizes.
            spread = 0.22 if kind == "subject" else 0.47
            mask, field = subjects, config.size / config.zoom * np.exp(rng.normal(0, spread))
        whole, (corner, extent) = np.array(mask.shape[::-1]), np.reshape(cv2.boundingRect(mask.view(np.uint8)), (2, 2))
        sides = field * extent.max() * np.exp(rng.normal(0, 0.08) * np.array([1, -1]))
        sides = sides.clip(np.maximum(extent, 0.4 * config.size), whole)
        room = (sides - extent) / 2
        centre = corner + extent / 2 + rng.normal(0, 0.16 * sides).clip(-room, room)
        centre = centre.clip(sides / 2, whole - sides / 2)
        return cls((centre / whole).tolist(), (sides / whole).tolist(), rng.normal(0, 0.04), rng.random() < 0.5)

    def through(self, subject: np.ndarray, shadow: np.ndarray, rng: np.random.Generator) -> "Frame":
        """Moved, and if need be made smaller, until its top or the side away from the shadow cuts the subject."""
        own, both = (np.argwhere(mask)[:, ::-1] / subject.shape[::-1] for mask in (subject, subject | shadow))
        axis, centre = int(rng.random() < 0.4), both.mean(axis=0)
        inward = 1 if axis or centre[0] > own[:, 0].mean() else -1
        edge = inward * np.quantile(inward * own[:, axis], rng.uniform(0.1, 0.6))
        side = min(*self.sides, 1 - edge if inward > 0 else edge)
        centre = centre.clip(side / 2, 1 - side / 2)
        centre[axis] = edge + inward * side / 2
        seen = (np.abs(own - centre) < 0.48 * side).all(axis=1).mean()
        return replace(self, centre=centre.tolist(), sides=(side, side)) if side > 0.25 and seen > 0.25 else self

    def cut(self, layer: np.ndarray, size: int) -> np.ndarray:
        across, down = np.multiply(self.sides, layer.shape[1::-1]) / size * (-1 if self.mirrored else 1, 1)
        axes = np.array([[across, across * self.shear], [0, down]])
        corner = np.multiply(self.centre, layer.shape[1::-1]) - 0.5 - axes.sum(axis=1) * (size - 1) / 2
        flags, mapping = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, np.column_stack([axes, corner])
        return cv2.warpAffine(layer, mapping, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT)


def subject_mask(cover: np.ndarray) -> np.ndarray:
    """From 8-bit cover. A subject too thin to cover half a pixel keeps its strongest, so that it can be prompted."""
    return cover >= np.clip(cover.max(), 1, 128)


def smooth_field(rng: np.random.Generator, cells: int, size: int) -> np.ndarray:
    """size x size values of about unit variance, which change over `cells` steps across the picture."""
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (size, size), interpolation=cv2.INTER_CUBIC)
