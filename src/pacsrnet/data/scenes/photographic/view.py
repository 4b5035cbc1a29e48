"""One of the many examples that a geometry gives: a framing, a ground, a light, a camera, and the true masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.data.scenes.assets import Assets
from pacsrnet.data.scenes.photographic.geometry import Geometry
from pacsrnet.data.scenes.photographic.imaging import random_imaging
from pacsrnet.data.scenes.photographic.lighting import brightness, random_light
from pacsrnet.data.scenes.photographic.materials import redressed, resurfaced
from pacsrnet.data.scenes.photographic.shot import Shot


@dataclass(frozen=True)
class Frame:
    """The part of a geometry that a view shows. Lengths are shares of the geometry's side."""

    centre: Sequence[float] = (0.5, 0.5)
    sides: Sequence[float] = (1, 1)
    shear: float = 0
    mirrored: bool = False

    @classmethod
    def around(cls, rng: np.random.Generator, mask: np.ndarray, field: float) -> "Frame":
        """Holds the mask, and is about `field` times as large. Nothing else bears on its place."""
        corner, extent = np.reshape(cv2.boundingRect(mask.view(np.uint8)), (2, 2)) / len(mask)
        sides = field * extent.max() * np.exp(rng.normal(0, 0.08) * np.array([1, -1]))
        sides = sides.clip(np.maximum(extent, 0.2), 1)
        room = (sides - extent) / 2
        centre = (corner + extent / 2 + rng.normal(0, 0.16 * sides).clip(-room, room)).clip(sides / 2, 1 - sides / 2)
        return cls(centre.tolist(), sides.tolist(), rng.normal(0, 0.04), rng.random() < 0.5)

    def cut(self, layer: np.ndarray, size: int) -> np.ndarray:
        across, down = np.multiply(self.sides, len(layer) / size) * (-1 if self.mirrored else 1, 1)
        axes = np.array([[across, across * self.shear], [0, down]])
        corner = np.multiply(self.centre, len(layer)) - 0.5 - axes.sum(axis=1) * (size - 1) / 2
        flags, mapping = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, np.column_stack([axes, corner])
        return cv2.warpAffine(layer, mapping, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT)


class View:
    """Its look is settled before any subject is chosen, so the look cannot give the choice away."""

    def __init__(
        self, rng: np.random.Generator, geometry: Geometry, frame: Frame, assets: Assets, size: int, close: bool = False
    ) -> None:
        self._geometry, self._frame, self._size = geometry, frame, size
        background = frame.cut(geometry.background, size)
        self._ground = resurfaced(rng, background, assets, close)
        self._foreground = redressed(rng, frame.cut(geometry.foreground, size), assets)
        self._light, self._imaging = random_light(rng, geometry.softness > 0), random_imaging(rng)
        # Magnifying a geometry blurs its shadows. Most crisp ones get their edge back.
        magnification = size / len(geometry.background) / np.mean(frame.sides)
        self._steepness = max(1, 1.4 * magnification) if geometry.crisp and rng.random() < 0.7 else 1
        self.on_wall, self.open_ground = background[..., 3] >= 128, self._foreground[..., 3] < 128

    def body(self, subject: int) -> np.ndarray:
        """A subject's mask. One too thin to cover half a pixel keeps its strongest pixels."""
        cover = self._frame.cut(self._geometry.bodies[subject], self._size)
        return cover >= np.clip(cover.max(), 1, 128)

    def shot(self, chosen: Sequence[int], absent: Sequence[int] = ()) -> tuple[Shot, np.ndarray, np.ndarray]:
        """The target lacks the shadows of `chosen`. Also the mask of what goes, and that of the shadows that stay.

        The photo itself lacks those of `absent`.
        """
        (sun, sky), (sun_after, sky_after) = self._geometry.shade(absent), self._geometry.shade([*chosen, *absent])
        if not self._geometry.softness:  # Deep in a shadow that stays, nothing changes: not even a contact shadow.
            sky_after = cv2.add(sky_after, cv2.multiply(cv2.subtract(sky, sky_after), sun_after, scale=1 / 255))
        shade = self._frame.cut(cv2.merge([sun, sun_after, sky, sky_after]), self._size)
        if self._steepness > 1:
            shade[..., :2] = (127.5 + (np.arange(256) - 127.5) * self._steepness).clip(0, 255).round()[shade[..., :2]]
        return Shot.of_scene(self._ground, self._foreground, shade, self._light, self._imaging), *self._masks(shade)

    def _masks(self, shade: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A shadow starts at 44% of the sun hidden. Soft ones start sooner, and wherever they darken the ground."""
        sun, sun_after, sky, sky_after = (layer / np.float32(255) for layer in cv2.split(shade))
        soft = min(1, 2 * self._geometry.softness)
        level = 0.44 - 0.3 * soft
        goes = sun - sun_after > level
        if soft:
            before, after = brightness(self._light, sun, sky), brightness(self._light, sun_after, sky_after)
            goes |= before < (0.7 + 0.25 * soft) * after
        return goes & self.open_ground, (sun > level) & ~goes & self.open_ground
