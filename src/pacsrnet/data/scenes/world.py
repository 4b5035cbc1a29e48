"""What scenes may hold, and where the camera, the sun, the wall and the subjects stand."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.data.scenes.subjects import ANY, COMMON, Builder, Subject, cuboid, ellipsoid, random_subject, turned


@dataclass(frozen=True)
class World:
    name: str
    pitch: tuple[float, float]
    """Degrees by which the camera looks down."""
    subject_height: tuple[float, float]
    """A person's share of the picture's height."""
    sun: tuple[float, float]
    """Degrees above the horizon."""
    wall_rate: float
    """How often a wall stands within the shadows' reach."""
    neighbour_rate: float
    """How often a subject stands where its shadow will meet another's."""
    ground_tile: float
    """The least length that the ground's texture covers."""
    unruly: bool
    """Adds what makes photos hard: patterns, stains, foliage, and any tone of shadow."""
    kinds: Sequence[Builder] = ANY
    jump: tuple[float, float] = (0.08, 0.25)
    """How often a subject is in the air, and how high at most."""
    wall_gap: tuple[float, float] = (0.17, 0.7)
    """Between a subject and a wall that its shadow climbs."""
    wall_sun: tuple[float, float] = (10, 40)


PLAIN = World("plain", (8, 62), (0.27, 0.52), (22, 65), 0.25, 0.2, 2.5, False, COMMON, (0.04, 0.25))
"""Learnt in minutes."""
VARIED = World("varied", (4, 64), (0.24, 0.44), (17, 72), 0.3, 0.4, 1.6, unruly=True)
"""More kinds of subject, ground and shadow."""
PHOTOGRAPHIC = World("photographic", (3, 64), (0.2, 0.37), (16, 78), 0.33, 0.4, 1.6, unruly=True)
"""For weights that are to work on photos. `scenes.photographic` renders it."""
WORLDS = {world.name: world for world in (PLAIN, VARIED, PHOTOGRAPHIC)}


SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Camera:
    """Its picture spans [0, 1] on both axes, so one scene can be drawn at any resolution."""

    position: np.ndarray
    matrix: np.ndarray
    """Takes a point's offset from `position` to (x * depth, y * depth, depth)."""

    @classmethod
    def random(cls, rng: np.random.Generator, world: World) -> "Camera":
        """Looks at a subject standing on the origin, from between eye level and steeply above."""
        low, high = world.pitch
        pitch, roll = np.radians(low + (high - low) * rng.random() ** 1.4), rng.normal(0, 0.04)
        distance, height_in_picture = 2.5 * 3.2 ** rng.random(), rng.uniform(*world.subject_height)
        forward = np.array([0, -np.sin(pitch), np.cos(pitch)])
        right, down = np.array([1.0, 0, 0]), np.array([0, -np.cos(pitch), -np.sin(pitch)])
        right, down = np.cos(roll) * right + np.sin(roll) * down, np.cos(roll) * down - np.sin(roll) * right
        focal, (x, y) = height_in_picture * distance, rng.normal((0.5, 0.48), 0.06)
        lens = np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]])
        return cls(np.array([0, 0.45, 0]) - distance * forward, lens @ np.stack([right, down, forward]))

    def project(self, points: np.ndarray) -> np.ndarray:
        """World points (... x 3) as picture points (... x 2). Those behind the camera land far outside."""
        seen = (points - self.position) @ self.matrix.T
        return seen[..., :2] / np.maximum(seen[..., 2:], 0.05)

    def depth(self, points: np.ndarray) -> np.ndarray:
        return (points - self.position) @ self.matrix[2]

    def subpixels(self, points: np.ndarray, size: int) -> np.ndarray:
        """World points in a size x size picture, as the fixed-point numbers that OpenCV draws with."""
        pixels = (np.clip(self.project(points), -12, 12) * size - 0.5) * 2**SUBPIXEL_BITS
        return np.rint(pixels).astype(np.int32)

    def outlines(self, parts: np.ndarray, size: int) -> list[np.ndarray]:
        """Each convex part's outline in a size x size picture, ready for `fill`."""
        return [cv2.convexHull(points) for points in self.subpixels(parts, size)]

    def plane(self, texture: np.ndarray, frame: np.ndarray, size: int) -> np.ndarray:
        """A plane under a mirrored texture. `frame` has three rows: the texture's two sides and its corner."""
        sides = frame[:2] / np.array([[texture.shape[1]], [texture.shape[0]]])
        to_pixels = np.array([[size, 0, -0.5], [0, size, -0.5], [0, 0, 1]])
        mapping = to_pixels @ self.matrix @ np.stack([*sides, frame[2] - self.position], axis=1)
        return cv2.warpPerspective(texture, mapping, (size, size), borderMode=cv2.BORDER_REFLECT)


def fill(canvas: np.ndarray, outline: np.ndarray, colour: list[float]) -> None:
    cv2.fillConvexPoly(canvas, outline, colour, shift=SUBPIXEL_BITS)


@dataclass(frozen=True)
class Site:
    """A scene before its subjects come. The wall is where point . normal = distance."""

    world: World
    camera: Camera
    sun: np.ndarray
    """The light's way per unit of height lost."""
    normal: np.ndarray
    distance: float


def random_site(rng: np.random.Generator, world: World) -> Site:
    camera = Camera.random(rng, world)
    azimuth, elevation = rng.uniform(0, 2 * np.pi), rng.uniform(*world.sun)
    near = rng.random() < world.wall_rate
    distance = rng.uniform(0.3, 1.1) if near else 2 * 10 ** rng.random()
    facing = rng.uniform(-1.0, 1.0) if near else rng.normal(0, 0.15)
    if near and world.unruly and rng.random() < 0.7:  # A low sun on a close wall, so that shadows climb it.
        azimuth, elevation = np.pi / 2 - facing + rng.uniform(-1.1, 1.1), rng.uniform(*world.wall_sun)
        distance = rng.uniform(*world.wall_gap)
    length = 1 / np.tan(np.radians(elevation))
    light = np.array([length * np.cos(azimuth), -1, length * np.sin(azimuth)])
    normal = np.array([np.sin(facing), 0, np.cos(facing)])
    if near and light @ normal < 0 and rng.random() < 0.7:
        light *= (-1, 1, -1)
    return Site(world, camera, light, normal, distance)


def place_subjects(rng: np.random.Generator, site: Site) -> list[Subject]:
    """Two to five subjects, the first on the origin. Some stand where their shadows will meet another's."""
    world, camera, subjects = site.world, site.camera, []
    taken: list[tuple[np.ndarray, float]] = []
    for _ in range(rng.integers(2, 6)):
        parts, colours = random_subject(rng, world.kinds, *world.jump)
        radius = 0.7 * float(np.abs(parts[..., ::2]).max())
        spots = rng.normal(0, (1.1, 0, 1.5), (40, 3)) if taken else np.zeros((1, 3))
        if taken and world.unruly and site.distance < 0.7:
            spots[:20] -= 0.85 * (spots[:20] @ site.normal)[:, None] * site.normal
        close = rng.random() < world.neighbour_rate
        if taken and close:
            spots[:8] = taken[-1][0] + 0.3 * spots[:8] + rng.uniform(-0.8, 0.8, (8, 1)) * site.sun * (1, 0, 1)
        free = (np.abs(camera.project(spots) - (0.5, 0.6)) < (0.45, 0.35)).all(axis=1) & (camera.depth(spots) > 1.8)
        free &= spots @ site.normal < site.distance - radius / 2
        for spot, other_radius in taken:
            free &= np.linalg.norm(spots - spot, axis=1) > radius + other_radius
            apart = np.abs(camera.project(spots) - camera.project(spot))
            free &= close | (apart > (0.2, 0.33)).any(axis=1)  # Otherwise most would hide one another.
        if free.any() or not taken:
            taken.append((spots[free.argmax()], radius))
            subjects.append((parts + taken[-1][0], colours))
    return subjects


def outsider(rng: np.random.Generator, light: np.ndarray) -> np.ndarray:
    """A roof or a tree that is out of the picture, placed so that its shadow is in it."""
    angle = rng.uniform(0, 2 * np.pi)
    centre = rng.uniform(0.9, 2) * np.array([np.cos(angle), 0, np.sin(angle)]) - 1.5 * light
    if rng.random() < 0.5:
        roof = cuboid((0, 0, 0), (0.03 * 25 ** rng.random(), 0.02, rng.uniform(0.5, 2)))
        return (roof @ turned(angle) + centre)[None]
    return np.stack([ellipsoid(rng.normal(centre, 0.3), rng.uniform(0.04, 0.22, 3)) for _ in range(16)])


def scene_key(seed: int, split: str, index: int) -> tuple[int, int, int]:
    """What seeds a scene. The splits share none."""
    return seed, ("train", "val", "test", "export").index(split), index
