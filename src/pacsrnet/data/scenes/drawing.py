"""Drawing a scene's ground, wall and subjects, without their shadows."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.scenes.surfaces import backdrop, noise, stained, surface
from pacsrnet.data.scenes.world import Camera, World, fill


def halved(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def silhouette(camera: Camera, parts: np.ndarray, size: int) -> np.ndarray:
    canvas = np.zeros((size, size), np.uint8)
    for outline in camera.outlines(parts, size):
        fill(canvas, outline, [255])
    return canvas


def draw_background(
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


def draw_subjects(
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
