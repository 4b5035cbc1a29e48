"""What stands where, and which light each thing hides. This is the slow part, which many examples share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.scenes.drawing import Caster, Drawn, Ground, Lamps, draw_background, draw_subjects, halved
from pacsrnet.data.scenes.photographic.motifs import Motif
from pacsrnet.data.scenes.subjects import cuboid, turned
from pacsrnet.data.scenes.surfaces import Assets, happens, noise, one_of, patterned, read_cutout
from pacsrnet.data.scenes.world import Camera, Site, outsider, place_subjects, random_site

_LEAST_SUBJECT, _LEAST_SHADOW = 0.0025, 0.0011
"""The shares of the picture from which a subject can be pointed at, and from which a shadow counts."""


@dataclass(frozen=True)
class Geometry:
    """Square uint8 layers."""

    background: np.ndarray
    """Four channels: the colour of the ground and the wall, and where the wall is."""
    foreground: np.ndarray
    """Four channels: the subjects on black, and how much of each pixel they cover."""
    bodies: Sequence[np.ndarray]
    """How much of each pixel each subject covers."""
    hidden_sun: Sequence[np.ndarray]
    """For each subject, and then for each thing outside the picture."""
    hidden_sky: Sequence[np.ndarray]
    """For each subject."""
    softness: float
    """See `Lamps.softness`."""
    crisp: bool
    """Whether the shadows' edges are about as sharp as the pixels allow."""
    motif: Motif

    @cached_property
    def shadows(self) -> list[np.ndarray]:
        """Each caster's shadow on open ground, as booleans."""
        level, open_ground = 50 if self.softness else 112, self.foreground[..., 3] < 128
        return [(layer >= level) & open_ground for layer in self.hidden_sun]

    @cached_property
    def visible(self) -> list[int]:
        """The subjects that can be pointed at."""
        return [n for n, body in enumerate(self.bodies) if np.count_nonzero(body >= 128) > _LEAST_SUBJECT * body.size]

    @cached_property
    def casting(self) -> list[int]:
        """Those of them whose shadow is not all hidden or shared."""
        alone = np.sum(self.shadows, axis=0, dtype=np.uint8) == 1
        return [n for n in self.visible if np.count_nonzero(self.shadows[n] & alone) >= _LEAST_SHADOW * alone.size]

    def shade(self, without: Sequence[int] = ()) -> tuple[np.ndarray, np.ndarray]:
        """The hidden sun and the hidden sky, if these casters let all light through."""
        sun, sky = (
            self._together(layer for n, layer in enumerate(layers) if n not in without)
            for layers in (self.hidden_sun, self.hidden_sky)
        )
        return sun, sky

    def _together(self, hidden: Iterable[np.ndarray]) -> np.ndarray:
        light = np.full_like(self.bodies[0], 255)
        for layer in hidden:
            light = cv2.multiply(light, ~layer, scale=1 / 255)
        return ~light


@dataclass(frozen=True)
class Standee:
    """A cut-out that stands upright on the ground and faces the camera."""

    pixels: np.ndarray
    foot: np.ndarray
    unit: float
    """The length that one of its pixels covers."""
    slices: np.ndarray
    """4 x N x 3: copies of its outline, which together cast about the shadow of a solid body."""

    @classmethod
    def random(cls, rng: np.random.Generator, path: Path, foot: np.ndarray, sun: np.ndarray) -> "Standee":
        pixels, outline = read_cutout(path)
        rows, columns = pixels.shape[:2]
        unit, facing = rng.uniform(0.75, 1.2) / max(rows, 0.75 * columns), int(rng.choice([-1, 1]))
        right, up, away = np.eye(3)
        across, height = facing * unit * (outline[:, :1] - columns / 2), unit * (rows - outline[:, 1:]) * up
        thickness = rng.uniform(0.08, 0.22) * unit * min(rows, columns) * away
        slices = [across * right + height + depth * thickness for depth in (-0.3, 0.5, 1.3)]
        # A sun from the side would see those three edge on, so a narrower one is turned towards it.
        sideways = np.cross(up, sun) / np.hypot(sun[0], sun[2]) * min(1, 0.4 * rows / columns)
        slices.append(across * sideways + height + 0.5 * thickness)
        return cls(np.ascontiguousarray(pixels[:, ::facing]), foot, unit, np.stack(slices) + foot)

    def drawn(self, camera: Camera, pitch: float, size: int) -> np.ndarray:
        """Its RGBA pixels in the camera's picture. A camera that looks down by `pitch` radians shortens it."""
        foot, beside = camera.project(np.array([self.foot, self.foot + np.array([self.unit, 0, 0])])) * size
        scale = np.linalg.norm(beside - foot) * np.array([1, (1 + np.cos(pitch)) / 2])
        rows, columns = self.pixels.shape[:2]
        corner = foot - scale * (columns / 2, rows - 2)  # Sunk a little, so that it meets its shadow.
        return cv2.warpAffine(self.pixels, np.column_stack([np.diag(scale), corner]), (size, size))


def render(rng: np.random.Generator, side: int, assets: Assets, motif: Motif) -> Geometry:
    """One to five subjects, any of which may be hidden or lack a shadow of its own."""
    site = random_site(rng, motif.world)
    surface, on_wall = draw_background(rng, site, assets.textures, side * 3 // 2)
    casters, (colours, labels) = _subjects(rng, site, assets, 2 * side)
    ground, lamps = Ground(site, on_wall, side), Lamps.random(rng, site.sun, side, motif.lighting)
    hidden_sun = [lamps.hidden_sun(ground, caster) for caster in [*casters, *_unseen_casters(rng, site.sun)]]
    if rng.random() < 0.08:
        hidden_sun.append(_dapple(rng, side))
    if happens(motif.window_rate, rng):
        hidden_sun.append(_around_window(rng, side))
    return Geometry(
        background=cv2.merge([cv2.resize(surface, (side, side), interpolation=cv2.INTER_AREA), ground.on_wall()]),
        foreground=cv2.merge([halved(colours), halved((labels > 0).view(np.uint8) * 255)]),
        bodies=[halved((labels == n + 1).view(np.uint8) * 255) for n in range(len(casters))],
        hidden_sun=hidden_sun,
        hidden_sky=[lamps.hidden_sky(ground, caster) for caster in casters],
        softness=lamps.softness,
        crisp=not lamps.softness and lamps.penumbra < 0.004,
        motif=motif,
    )


def _subjects(rng: np.random.Generator, site: Site, assets: Assets, size: int) -> tuple[list[Caster], Drawn]:
    """The subjects, with cut-outs in the place of some; their colours on black; and a map of their numbers from 1."""
    camera, placed = site.camera, place_subjects(rng, site)[: 1 if rng.random() < 0.12 else None]
    pitch = np.arctan2(camera.position[1] - 0.45, -camera.position[2])
    usable = bool(assets.cutouts) and pitch < 0.7  # From further above, a flat picture gives itself away.
    swapped = rng.random(len(placed)) < usable * rng.choice([0, 0.5, 1], p=[0.3, 0.35, 0.35])
    drawn = [subject for subject, swap in zip(placed, swapped, strict=True) if not swap]
    casters = [Caster(parts) for parts, _ in drawn]
    colours: np.ndarray = np.zeros((size, size, 3), np.uint8)
    labels: np.ndarray = np.zeros((size, size), np.uint8)
    if drawn:
        colours, labels = draw_subjects(rng, site, drawn, size)
        printed = patterned(rng, halved(colours), halved((labels > 0).astype(np.float32)))
        colours = cv2.copyTo(cv2.resize(printed, (size, size), interpolation=cv2.INTER_NEAREST), labels)

    for index in np.flatnonzero(swapped):
        path = one_of(rng, assets.cutouts)
        standee = Standee.random(rng, path, Caster(placed[index][0]).foot, site.sun)
        pixels, behind = standee.drawn(camera, pitch, size), np.ones(256, np.uint8)
        behind[1 : len(casters) + 1] = [camera.depth(other.foot) > camera.depth(standee.foot) for other in casters]
        seen = cv2.LUT(labels, behind) * (cv2.extractChannel(pixels, 3) >= 128)
        exposed = cv2.convertScaleAbs(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), alpha=rng.uniform(0.6, 1.2))
        casters.append(Caster(standee.slices, convex=False))
        cv2.copyTo(exposed, seen, colours)
        cv2.copyTo(np.full_like(labels, len(casters)), seen, labels)
    return casters, (colours, labels)


def _unseen_casters(rng: np.random.Generator, sun: np.ndarray) -> list[Caster]:
    """Now and then a roof or a tree, and the wide shade of a building, which subjects' shadows run into."""
    casters = [Caster(outsider(rng, sun))] if rng.random() < 0.25 else []
    if rng.random() < 0.18:
        slab = cuboid((rng.uniform(1.9, 3), 0.02, 0), (1.5, 0.01, 2.2))
        casters.append(Caster((slab @ turned(rng.uniform(0, 2 * np.pi)))[None]))
    return casters


def _dapple(rng: np.random.Generator, side: int) -> np.ndarray:
    """The shade of leaves."""
    field = cv2.resize(noise(rng)[: rng.integers(120, 256)], (side, side))
    return ((field - rng.uniform(0.4, 1.3)) * (255 * rng.uniform(2, 6))).clip(0, 255).astype(np.uint8)


def _around_window(rng: np.random.Generator, side: int) -> np.ndarray:
    """The shade outside a slanted patch of light."""
    axes, centre = rng.normal(0.35 * np.eye(2), 0.1), rng.normal(0.48, 0.1, 2)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) @ axes + centre
    shade = cv2.fillConvexPoly(np.full((side, side), 255, np.uint8), (corners * side).astype(np.int32), [0])
    return cv2.GaussianBlur(shade, (0, 0), rng.uniform(0.002, 0.012) * side)
