"""Where the sun, the wall and the subjects stand."""

import numpy as np

from pacsrnet.data.scenes.camera import Camera
from pacsrnet.data.scenes.subjects import cuboid, ellipsoid, random_subject, turned
from pacsrnet.data.scenes.world import World


def sun_and_wall(rng: np.random.Generator, world: World) -> tuple[np.ndarray, np.ndarray, float]:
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


def place_subjects(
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


def outsider(rng: np.random.Generator, light: np.ndarray) -> np.ndarray:
    """A roof or a tree that is out of the picture, placed so that its shadow is in it."""
    angle = rng.uniform(0, 2 * np.pi)
    centre = rng.uniform(0.9, 2) * np.array([np.cos(angle), 0, np.sin(angle)]) - 1.5 * light
    if rng.random() < 0.5:
        roof = cuboid((0, 0, 0), (0.03 * 25 ** rng.random(), 0.02, rng.uniform(0.5, 2)))
        return (roof @ turned(angle) + centre)[None]
    return np.stack([ellipsoid(rng.normal(centre, 0.3), rng.uniform(0.04, 0.22, 3)) for _ in range(16)])
