"""One scene: subjects on a ground before a backdrop, under one sun.

The shadow of a convex part on a plane is the convex hull of its points' shadows, so everything is drawn as
polygons, at twice the size, and averaged down. No draw of a random number depends on the size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.scenes.camera import Camera, fill
from pacsrnet.data.scenes.light import in_shadow, soften
from pacsrnet.data.scenes.subjects import cuboid, ellipsoid, random_subject
from pacsrnet.data.scenes.surfaces import backdrop, noise, patterned, stained, surface
from pacsrnet.data.scenes.world import PLAIN, World


@dataclass(frozen=True)
class Scene:
    """Layers from which the picture is composed with any of its shadows left out."""

    lit: np.ndarray
    """HxWx3: the picture with no cast shadow."""
    shaded: np.ndarray
    """HxWx3: the picture with all of the ground and backdrop in shadow."""
    bodies: np.ndarray
    """N x H x W booleans: what is seen of each subject."""
    blocked: np.ndarray
    """M x H x W uint8: how much sun each subject blocks. A row past N is cast from outside the picture."""
    open_ground: np.ndarray
    """HxW booleans: where no subject is in the way."""

    def shade(self, casters: Sequence[int]) -> np.ndarray:
        return self.blocked[list(casters)].max(axis=0, initial=0)

    def picture(self, shade: np.ndarray) -> np.ndarray:
        """Light adds up in linear space, so a half-blocked sun leaves more than half of the brightness."""
        darkness = (shade.astype(np.float32) / 255) ** 1.25
        return cv2.blendLinear(self.shaded, self.lit, darkness, 1 - darkness)

    def mask(self, shade: np.ndarray) -> np.ndarray:
        return (shade >= 112) & self.open_ground


def render(rng: np.random.Generator, size: int, photos: Sequence[Path] = (), world: World = PLAIN) -> Scene:
    camera, fine = Camera.random(rng, world), 2 * size
    light, wall_normal, wall_distance = _sun_and_wall(rng, world)
    background, on_wall = _background(rng, world, camera, wall_normal, wall_distance, photos, fine)
    subjects = _place(rng, world, camera, light, wall_normal, wall_distance)
    casters = [parts for parts, _ in subjects] + ([_outsider(rng, light)] if rng.random() < 0.25 else [])

    softness, roughness = 0.002 * 9 ** (rng.random() ** 1.5), 0.006 * rng.random() ** 3
    if world.unruly:
        softness *= rng.uniform(0.4, 1)
    pixels = np.arange(size, dtype=np.float32)
    across, down = [noise(rng, size) * np.float32(roughness * size) + grid for grid in (pixels, pixels[:, None])]
    blocked = []
    for parts in casters:
        shadow = _silhouette(camera, parts - parts[..., 1:2] * -light, fine)
        shadow[on_wall] = 0
        if (towards := light @ wall_normal) > 0.05 and wall_distance < 4:
            reach = np.maximum(wall_distance - parts @ wall_normal, 0)[..., None] / towards
            shadow[on_wall] = _silhouette(camera, parts + reach * light, fine)[on_wall]
        shadow = soften(_shrink(shadow), camera.project(parts.mean(axis=(0, 1)) * (1, 0, 1)), softness)
        blocked.append(cv2.remap(shadow, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))

    foreground, labels = _draw_subjects(rng, camera, light, subjects, fine)
    covers = np.stack([_shrink((labels == number + 1).view(np.uint8) * 255) for number in range(len(subjects))])
    cover = covers.sum(axis=0, dtype=np.float32).clip(max=255) / 255
    background, foreground = _shrink(background), _shrink(foreground)
    if world.unruly:
        foreground = patterned(rng, foreground, cover)
    shaded = in_shadow(rng, world, background, cover)
    behind = cv2.merge([1 - cover] * 3)
    lit, shaded = (cv2.add(cv2.multiply(x, behind, dtype=cv2.CV_8U), foreground) for x in (background, shaded))
    return Scene(lit, shaded, covers >= 128, np.stack(blocked), cover < 0.5)


def _sun_and_wall(rng: np.random.Generator, world: World) -> tuple[np.ndarray, np.ndarray, float]:
    """The light's way per unit of height lost, and the wall, which is where point . normal = distance."""
    azimuth, elevation = rng.uniform(0, 2 * np.pi), rng.uniform(*world.sun)
    near = rng.random() < world.wall_rate
    distance = rng.uniform(0.3, 1.1) if near else 2 * 10 ** rng.random()
    facing = rng.uniform(-1.0, 1.0) if near else rng.normal(0, 0.15)
    if near and world.unruly and rng.random() < 0.7:  # A low sun on a close wall, so that shadows climb it.
        azimuth, elevation = np.pi / 2 - facing + rng.uniform(-1.1, 1.1), rng.uniform(10, 40)
        distance = rng.uniform(0.17, 0.7)
    length = 1 / np.tan(np.radians(elevation))
    light = np.array([length * np.cos(azimuth), -1, length * np.sin(azimuth)])
    normal = np.array([np.sin(facing), 0, np.cos(facing)])
    if near and light @ normal < 0 and rng.random() < 0.7:
        light *= (-1, 1, -1)
    return light, normal, distance


def _shrink(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _silhouette(camera: Camera, parts: np.ndarray, size: int) -> np.ndarray:
    canvas = np.zeros((size, size), np.uint8)
    for outline in camera.outlines(parts, size):
        fill(canvas, outline, [255])
    return canvas


def _background(
    rng: np.random.Generator,
    world: World,
    camera: Camera,
    normal: np.ndarray,
    distance: float,
    photos: Sequence[Path],
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The ground and the wall behind it, and which pixels show the wall."""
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


def _place(
    rng: np.random.Generator,
    world: World,
    camera: Camera,
    light: np.ndarray,
    wall_normal: np.ndarray,
    wall_distance: float,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two to five subjects, the first on the origin. Some stand where their shadows will meet another's."""
    subjects: list[tuple[np.ndarray, np.ndarray]] = []
    taken: list[tuple[np.ndarray, float]] = []
    for _ in range(rng.integers(2, 6)):
        parts, colours = random_subject(rng, world.unruly)
        radius = 0.7 * float(np.abs(parts[..., ::2]).max())
        spots = rng.normal(0, (1.1, 0, 1.5), (40, 3)) if taken else np.zeros((1, 3))
        if taken and world.unruly and wall_distance < 0.7:
            spots[:20] -= 0.85 * (spots[:20] @ wall_normal)[:, None] * wall_normal
        close = rng.random() < world.neighbour_rate
        if taken and close:
            spots[:8] = taken[-1][0] + 0.3 * spots[:8] + rng.uniform(-0.8, 0.8, (8, 1)) * light * (1, 0, 1)
        free = (np.abs(camera.project(spots) - (0.5, 0.6)) < (0.45, 0.35)).all(axis=1) & (camera.depth(spots) > 1.8)
        free &= spots @ wall_normal < wall_distance - radius / 2
        for spot, other_radius in taken:
            free &= np.linalg.norm(spots - spot, axis=1) > radius + other_radius
            apart = np.abs(camera.project(spots) - camera.project(spot))
            free &= close | (apart > (0.2, 0.33)).any(axis=1)  # Otherwise most would hide one another.
        if free.any() or not taken:
            taken.append((spots[free.argmax()], radius))
            subjects.append((parts + taken[-1][0], colours))
    return subjects


def _outsider(rng: np.random.Generator, light: np.ndarray) -> np.ndarray:
    """A roof or a tree that is out of the picture, placed so that its shadow is in it."""
    angle = rng.uniform(0, 2 * np.pi)
    centre = rng.uniform(0.9, 2) * np.array([np.cos(angle), 0, np.sin(angle)]) - 1.5 * light
    if rng.random() < 0.5:
        turn = np.array([[np.cos(angle), 0, np.sin(angle)], [0, 1, 0], [-np.sin(angle), 0, np.cos(angle)]])
        return (cuboid((0, 0, 0), (0.03 * 25 ** rng.random(), 0.02, rng.uniform(0.5, 2))) @ turn + centre)[None]
    return np.stack([ellipsoid(rng.normal(centre, 0.3), rng.uniform(0.04, 0.22, 3)) for _ in range(16)])


def _draw_subjects(
    rng: np.random.Generator,
    camera: Camera,
    light: np.ndarray,
    subjects: list[tuple[np.ndarray, np.ndarray]],
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The subjects on black, and a map of their numbers from 1. Parts are drawn far to near, brighter sunwards."""
    picture, labels = np.zeros((size, size, 3), np.uint8), np.zeros((size, size), np.uint8)
    unlit = rng.uniform(0.35, 0.75)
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
