"""Drawing a scene: its ground, wall and subjects, and how much of the sun and of the sky each body hides.

Maps of shadow are uint8, with 255 for all. A direction of light is its way per unit of height lost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.data.scenes.subjects import Subject
from pacsrnet.data.scenes.surfaces import backdrop, noise, stained, surface
from pacsrnet.data.scenes.world import SUBPIXEL_BITS, Site, fill

_GOLDEN_ANGLE = np.pi * (3 - 5**0.5)
Drawn = tuple[np.ndarray, np.ndarray]
"""A picture, and a map of what each pixel shows."""


def halved(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def draw_background(rng: np.random.Generator, site: Site, photos: Sequence[Path], size: int) -> Drawn:
    """The ground and the wall behind it, and which pixels show the wall."""
    world, camera, normal, distance = site.world, site.camera, site.normal, site.distance
    turn, extent = rng.uniform(0, np.pi), world.ground_tile * 3 ** rng.random()
    sides = extent * np.array([[np.cos(turn), 0, np.sin(turn)], [-np.sin(turn), 0, np.cos(turn)]])
    ground = stained(rng, surface(rng, photos)) if world.unruly else surface(rng, photos)
    picture = camera.plane(ground, np.vstack([sides, -rng.random(2) @ sides]), size)
    along, extent = np.array([normal[2], 0, -normal[0]]), rng.uniform(2, 4) + 0.4 * distance
    frame = np.array([extent * along, (0, -extent, 0), distance * normal + extent * rng.random() * along])
    texture = backdrop(rng, photos, distance) if world.unruly else surface(rng, photos, clutter=40)
    wall = camera.plane(texture, frame, size)

    ends = np.array([distance * normal + step * along - camera.position for step in (-1, 1)]) @ camera.matrix.T
    a, b, c = np.cross(*ends)  # The wall's foot, as a line in the picture.
    pixels = (np.arange(size, dtype=np.float32) + 0.5) / size
    on_wall = pixels[:, None] < (-(a * pixels + c) / b).astype(np.float32)
    return cv2.copyTo(wall, on_wall.view(np.uint8), picture), on_wall


def draw_subjects(rng: np.random.Generator, site: Site, subjects: list[Subject], size: int) -> Drawn:
    """The subjects on black, and a map of their numbers from 1. Parts are drawn far to near, brighter sunwards."""
    picture, labels = np.zeros((size, size, 3), np.uint8), np.zeros((size, size), np.uint8)
    camera, light, unlit = site.camera, site.sun, rng.uniform(0.35, 0.75)
    for number in np.argsort([-camera.depth(parts.mean(axis=(0, 1))) for parts, _ in subjects]).tolist():
        parts, colours = subjects[number]
        sunward = np.exp(-12 * (parts @ light - (parts @ light).min(axis=1, keepdims=True)))[..., None]
        sunward = (parts * sunward).sum(axis=1, keepdims=True) / sunward.sum(axis=1, keepdims=True)
        layers = [camera.outlines(sunward + scale * (parts - sunward), size) for scale in (1, 0.8, 0.55)]
        tones = (255 * colours[:, None] * np.linspace(unlit, 1, 3)[:, None]).tolist()
        for part in np.argsort(-camera.depth(parts.mean(axis=1))).tolist():
            fill(labels, layers[0][part], [number + 1])
            for outlines, tone in zip(layers, tones[part], strict=True):
                fill(picture, outlines[part], tone)
    pattern = np.abs(1 + noise(rng, size) * np.float32(rng.uniform(0.03, 0.3)))
    return cv2.multiply(picture, cv2.merge([pattern] * 3), dtype=cv2.CV_8U), labels


class Caster(NamedTuple):
    parts: np.ndarray
    """P x N x 3: the points of convex parts, or else of flat polygons."""
    convex: bool = True

    @property
    def foot(self) -> np.ndarray:
        return self.parts.mean(axis=(0, 1)) * (1, 0, 1)


class Ground:
    """The floor and the wall as one camera sees them, at side x side pixels."""

    def __init__(self, site: Site, on_wall: np.ndarray, side: int) -> None:
        self.camera, self.side, self._normal, self._distance = site.camera, side, site.normal, site.distance
        self._on_wall = {
            size: cv2.resize(on_wall.view(np.uint8), (size, size), interpolation=cv2.INTER_NEAREST)
            for size in (2 * side, side // 3)
        }

    def on_wall(self) -> np.ndarray:
        return halved(self._on_wall[2 * self.side] * 255)

    def sharp(self, caster: Caster, way: np.ndarray) -> np.ndarray:
        """The shadow under a distant point of light."""
        return halved(self._cast(caster, way, 2 * self.side))

    def diffuse(self, caster: Caster, ways: Sequence[np.ndarray], blur: float) -> np.ndarray:
        """The shadow under a wide light: the mean over its directions, blurred by up to `blur` of the picture."""
        size = self.side // 3  # Little detail survives, so a third of the pixels and of the points will do.
        caster = Caster(caster.parts[:, ::3]) if caster.convex else caster
        mean: np.ndarray = np.stack([self._cast(caster, way, size) for way in ways]).mean(axis=0, dtype=np.float32)
        sigma = blur * size
        from_contact = cv2.distanceTransform((mean < 0.95 * mean.max()).view(np.uint8), cv2.DIST_L2, 3)
        far = np.minimum(from_contact / (2.5 * sigma), 1)
        wide = cv2.GaussianBlur(mean, (0, 0), sigma, sigmaY=0.7 * sigma)
        mean = cv2.blendLinear(wide, cv2.GaussianBlur(mean, (0, 0), 0.3 + sigma / 4), far, 1 - far)
        return cv2.resize(mean, (self.side,) * 2, interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)

    def _cast(self, caster: Caster, way: np.ndarray, size: int) -> np.ndarray:
        points, on_wall = caster.parts, self._on_wall[size]
        floor = self._filled(points + points[..., 1:2] * way, caster.convex, size)
        wall = np.zeros_like(floor)
        if (towards := way @ self._normal) > 0.05 and self._distance < 4:
            reach = np.maximum(self._distance - points @ self._normal, 0)[..., None] / towards
            wall = self._filled(points + reach * way, caster.convex, size)
        return cv2.copyTo(wall, on_wall, floor)

    def _filled(self, parts: np.ndarray, convex: bool, size: int) -> np.ndarray:
        canvas = np.zeros((size, size), np.uint8)
        for polygon in self.camera.subpixels(parts, size):
            if convex:
                fill(canvas, cv2.convexHull(polygon), [255])
            else:
                cv2.fillPoly(canvas, [polygon], [255], shift=SUBPIXEL_BITS)
        return canvas


def uneven(rng: np.random.Generator, roughness: float, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Where ground whose bumps are `roughness` pixels high takes each pixel of a sharp shadow from."""
    pixels, height = np.arange(side, dtype=np.float32), np.float32(roughness)
    return noise(rng, side) * height + pixels, noise(rng, side) * height + pixels[:, None]


def _way(azimuth: float, elevation: float) -> np.ndarray:
    length = 1 / np.tan(np.clip(elevation, 0.17, 1.56))
    return np.array([length * np.cos(azimuth), -1, length * np.sin(azimuth)])


class Lighting(NamedTuple):
    """How a kind of scene is lit."""

    wide_rate: float = 0.24
    second_rate: float = 0.05
    """How often a light that is not wide has another beside it."""
    penumbra: float = 9
    """The widest, as a multiple of the narrowest."""
    fading: float = 0
    """The most of its depth that a sharp shadow loses at its far end."""
    horizon: float = 0.75
    """The sky's light comes from above this many radians. Lower light makes wider contact shadows."""


@dataclass(frozen=True)
class Lamps:
    """A scene's lights: the sun, two lamps or one wide light, and always the sky."""

    direct: list[np.ndarray]
    sky: list[np.ndarray]
    width: float
    """Of the wide light, up to 1 for a bright patch of cloud or a window. Otherwise 0."""
    penumbra: float
    """Of a sharp shadow's far end, as a share of the picture."""
    bumps: tuple[np.ndarray, np.ndarray]
    fading: float = 0

    @classmethod
    def random(cls, rng: np.random.Generator, sun: np.ndarray, side: int, lighting: Lighting) -> "Lamps":
        azimuth, elevation = np.arctan2(sun[2], sun[0]), np.arctan2(1, np.hypot(sun[0], sun[2]))
        spiral = rng.uniform(0, 2 * np.pi) + _GOLDEN_ANGLE * np.arange(8)  # Spreads few directions evenly.
        direct, width = [sun], 0.0
        if rng.random() < lighting.wide_rate:
            width = rng.uniform(0.15, 1)
            disc = 0.55 * width * np.sqrt((np.arange(8) + 0.5) / 8) * np.exp(1j * spiral)
            direct = [_way(azimuth + z.real / max(0.4, np.cos(elevation)), elevation + z.imag) for z in disc]
        elif rng.random() < lighting.second_rate:
            direct.append(_way(azimuth + rng.uniform(0.6, 5.6), rng.uniform(0.5, 1.2)))
        sky = [_way(*angles) for angles in zip(spiral[:6], np.linspace(lighting.horizon, 1.45, 6), strict=True)]
        bumps = uneven(rng, 0.005 * side * rng.random() ** 3, side)
        penumbra = 0.0012 * lighting.penumbra ** (rng.random() ** 1.7)
        return cls(direct, sky, width, penumbra, bumps, lighting.fading and rng.uniform(0, lighting.fading))

    @property
    def softness(self) -> float:
        """0 under one sun, and up to 1 as shadows lose their edges and their depth."""
        return self.width or 0.3 * (len(self.direct) > 1)

    def hidden_sun(self, ground: Ground, caster: Caster) -> np.ndarray:
        if self.width:
            return ground.diffuse(caster, self.direct, 0.0065 + 0.024 * self.width)
        shadow, *second = (ground.sharp(caster, way) for way in self.direct)
        if second:
            shadow = cv2.addWeighted(shadow, 0.52, second[0], 0.48, 0)
        shadow = soften(shadow, ground.camera.project(caster.foot), self.penumbra, self.fading)
        return cv2.remap(shadow, *self.bumps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def hidden_sky(self, ground: Ground, caster: Caster) -> np.ndarray:
        """The contact shadow."""
        return ground.diffuse(caster, self.sky, 0.024)


def soften(shadow: np.ndarray, foot: np.ndarray, softness: float, fading: float = 0) -> np.ndarray:
    """The penumbra widens away from the subject's foot, and is thinner up the picture, where the ground recedes."""
    size = len(shadow)
    pixels = (np.arange(size, dtype=np.float32) + 0.5) / size
    x, y = foot.astype(np.float32)
    far = np.minimum(3.5 * np.sqrt((pixels - x) ** 2 + (pixels[:, None] - y) ** 2), 1)
    sharp, soft = (cv2.GaussianBlur(shadow, (0, 0), s * size, sigmaY=0.6 * s * size) for s in (softness / 3, softness))
    return cv2.blendLinear(cv2.convertScaleAbs(soft, alpha=1 - fading), sharp, far, 1 - far)
