"""Subjects as unions of convex parts. World axes: x right, y up, z away. A person is about 1 tall."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike

POINTS = 48
"""A part is the convex hull of this many points."""
Subject = tuple[np.ndarray, np.ndarray]
"""Its parts (P x POINTS x 3) and their colours (P x 3)."""


def _sphere(count: int) -> np.ndarray:
    y = np.linspace(-1, 1, count)
    angle = np.arange(count) * np.pi * (3 - 5**0.5)
    return np.stack([np.sqrt(1 - y**2) * np.cos(angle), y, np.sqrt(1 - y**2) * np.sin(angle)], axis=1)


_BALL, _COARSE_BALL = _sphere(POINTS), _sphere(POINTS // 2)
_TURN = np.linspace(0, 2 * np.pi, POINTS // 2, endpoint=False)
_RING = np.stack([np.cos(_TURN), 0 * _TURN, np.sin(_TURN)], axis=1)
_CUBE = np.array(list(product((-1.0, 1.0), repeat=3)) * (POINTS // 8))


def ellipsoid(centre: ArrayLike, radii: ArrayLike) -> np.ndarray:
    return _BALL * np.asarray(radii) + np.asarray(centre)


def limb(start: ArrayLike, end: ArrayLike, thick: ArrayLike, thin: ArrayLike) -> np.ndarray:
    ends = ((start, thick), (end, thin))
    return np.concatenate([_COARSE_BALL * np.asarray(radii) + np.asarray(centre) for centre, radii in ends])


def column(bottom: float, top: float, lower_radius: float, upper_radius: float) -> np.ndarray:
    return np.concatenate([_RING * lower_radius + (0, bottom, 0), _RING * upper_radius + (0, top, 0)])


def wheel(centre: ArrayLike, radius: float, half_width: float) -> np.ndarray:
    return column(-half_width, half_width, radius, radius)[:, [0, 2, 1]] + np.asarray(centre)


def hoop(centre: ArrayLike, radii: ArrayLike, thick: float, upright: bool = True) -> list[np.ndarray]:
    ring = np.asarray(centre) + np.asarray(radii) * _RING[::2][:, [0, 2, 1] if upright else [0, 1, 2]]
    return [limb(ring[n - 1], ring[n], thick, thick) for n in range(len(ring))]


def cuboid(centre: ArrayLike, half_sides: ArrayLike) -> np.ndarray:
    return _CUBE * np.asarray(half_sides) + np.asarray(centre)


def turned(angle: float) -> np.ndarray:
    """The matrix that turns points about the upright axis."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


def paint(rng: np.random.Generator) -> tuple[float, float, float]:
    """A colour in [0, 1]. Many are as dark and grey as a shadow, so that darkness alone gives nothing away."""
    hue, saturation, value, dark = rng.random(4)
    return colorsys.hsv_to_rgb(hue, saturation**1.6, 0.05 + 0.25 * value if dark < 0.25 else 0.3 + 0.7 * value)


@dataclass
class Body:
    parts: list[np.ndarray] = field(default_factory=list)
    colours: list[tuple[float, float, float]] = field(default_factory=list)

    def add(self, colour: tuple[float, float, float], *parts: np.ndarray) -> None:
        self.parts += parts
        self.colours += [colour] * len(parts)


def _swing(pitch: float, sideways: float, length: float) -> np.ndarray:
    return length * np.array([np.sin(pitch) * np.cos(sideways), -np.cos(pitch) * np.cos(sideways), np.sin(sideways)])


def person(rng: np.random.Generator) -> Body:
    body, u = Body(), rng.uniform
    shirt, trousers, shoes, girth = paint(rng), paint(rng), paint(rng), u(0.9, 1.5)
    skin = colorsys.hsv_to_rgb(0.06, u(0.25, 0.55), u(0.35, 0.95))
    stride, crouch, lively = u(0, 0.6), u(0.6, 1.4) * (rng.random() < 0.12), u(0, 1) ** 2
    hip = np.zeros(3)
    neck = hip - _swing(-u(-0.08, 0.2) - 0.4 * crouch, u(-0.06, 0.06), 0.3)
    body.add(shirt, limb(hip, neck - (0, 0.04, 0), girth * np.array([0.055, 0.05, 0.08]), (0.06 * girth, 0.05, 0.11)))
    body.add(skin, ellipsoid(neck + np.array([0, 0.07, 0]), (0.055, 0.068, 0.05)))
    body.add(paint(rng), ellipsoid(neck + np.array([-0.012, 0.1, 0]), (u(0.055, 0.08), 0.045, 0.058)))
    shin, forearm = (skin if rng.random() < 0.3 else trousers), (skin if rng.random() < 0.5 else shirt)
    for side in (-1, 1):
        top, apart = hip + np.array([0, 0, 0.045 * side]), side * u(0, 0.2)
        knee = top + _swing(side * stride + crouch, apart, 0.25)
        foot = knee + _swing(side * stride - u(0, 1.5) * stride - 0.8 * crouch, apart, 0.25)
        body.add(trousers, limb(top, knee, 0.048 * girth, 0.036 * girth))
        body.add(shin, limb(knee, foot, 0.034 * girth, 0.025))
        body.add(shoes, limb(foot, foot + np.array([0.06, -0.01, 0]), 0.028, 0.02))
        shoulder, raised = neck + np.array([0, -0.04, 0.115 * side]), -side * stride + lively * u(-1, 2.2)
        elbow = shoulder + _swing(raised, side * (0.1 + lively * u(0, 1.2)), 0.17)
        body.add(shirt, limb(shoulder, elbow, 0.03 * girth, 0.025 * girth))
        body.add(forearm, limb(elbow, elbow + _swing(raised + u(0, 1.3), 0, 0.18), 0.024 * girth, 0.02))
    extra = rng.random()
    if extra < 0.2:  # A skirt or a coat.
        body.add(shirt, column(-u(0.15, 0.4), 0.05, u(0.1, 0.16), 0.08))
    elif extra < 0.35:  # A bag.
        body.add(paint(rng), ellipsoid(neck + np.array([-0.1, -u(0.1, 0.4), u(-0.1, 0.1)]), (0.07, 0.11, 0.08)))
    return body


def animal(rng: np.random.Generator) -> Body:
    body, u = Body(), rng.uniform
    coat, legs, length, girth = paint(rng), u(0.05, 0.4), u(0.15, 0.35), u(0.08, 0.18)
    biped = rng.random() < 0.35
    rear = np.array([-length * (0.3 if biped else 1), legs + girth / 2, 0])
    chest = rear * (-1, 1, 1) + (0, u(0.05, 0.4) if biped else 0, 0)
    head = chest + np.array([u(0.02, 0.22), u(-0.05 + 0.2 * biped, 0.32), 0])
    body.add(coat, limb(rear, chest, girth, girth * u(0.7, 1.1)), limb(chest, head, girth / 2, girth / 3))
    body.add(coat, limb(rear, rear + np.array([-u(0.1, 0.3), u(-0.1, 0.1), 0]), 0.04, 0.015))
    body.add(paint(rng) if rng.random() < 0.4 else coat, limb(head, head + np.array([0.1, -0.03, 0]), girth / 2, 0.03))
    for top, side in product((rear,) if biped else (rear, chest), (-0.5 * girth, 0.5 * girth)):
        body.add(coat, limb(top + np.array([0, 0, side]), (top[0] + u(-0.4, 0.4) * legs, 0, side), girth / 3, 0.02))
    return body


def post(rng: np.random.Generator) -> Body:
    """A bollard, bottle, cone, lamp, sign or young tree."""
    body, u = Body(), rng.uniform
    height, radius, colour, top = u(0.5, 1.2), 0.025 * 7 ** rng.random(), paint(rng), rng.random()
    body.add(colour, column(0, height, radius, radius * (u(0.2, 1) if rng.random() < 0.3 else 1)))
    if top < 0.2:
        body.add(paint(rng), cuboid((0, height, 0), (u(0.08, 0.25), u(0.06, 0.18), 0.015)))
    elif top < 0.4:
        leaves = paint(rng)
        for _ in range(rng.integers(1, 7)):
            body.add(leaves, ellipsoid(rng.normal((0, height, 0), 0.09), u(0.07, 0.2, 3)))
    elif top < 0.6:
        body.add(paint(rng), column(height, height + u(0.03, 0.25), radius * u(0.3, 1.3), radius * u(0.3, 1)))
    return body


def vehicle(rng: np.random.Generator) -> Body:
    body, u = Body(), rng.uniform
    length, width, radius, height, colour = u(0.45, 0.8), u(0.18, 0.3), u(0.08, 0.14), u(0.08, 0.28), paint(rng)
    roof = radius + 2 * height
    body.add(colour, cuboid((0, radius + height, 0), (length, height, width)))
    cabin = cuboid((u(-0.2, 0.2) * length, roof + 0.08, 0), (length * u(0.4, 0.7), 0.08, width * 0.9))
    body.add(paint(rng), cabin * np.where(cabin[:, 1:2] > roof + 0.08, (0.7, 1, 0.85), 1))
    for x, z in product((-0.62 * length, 0.62 * length), (-width, width)):
        body.add((0.1, 0.1, 0.11), wheel((x, radius, z), radius, 0.035))
    return body


def box(rng: np.random.Generator) -> Body:
    """A crate, or a bench or table on legs."""
    body, u = Body(), rng.uniform
    (length, height, width), colour = u(0.12, 0.4, 3), paint(rng)
    if rng.random() < 0.6:
        body.add(colour, cuboid((0, height, 0), (length, height, width)))
        return body
    body.add(colour, cuboid((0, 1.5 * height, 0), (length, 0.03, width)))
    for x, z in product((-0.85 * length, 0.85 * length), (-0.85 * width, 0.85 * width)):
        body.add(colour, cuboid((x, 0.75 * height, z), (0.025, 0.75 * height, 0.025)))
    if rng.random() < 0.5:
        body.add(colour, cuboid((0, 1.5 * height + 0.17, width), (length, 0.15, 0.02)))
    return body


def lump(rng: np.random.Generator) -> Body:
    """A ball, tin, bag or rock."""
    body, u = Body(), rng.uniform
    radius, colour, shape = u(0.16, 0.36), paint(rng), rng.random()
    if shape < 0.3:
        body.add(colour, ellipsoid((0, 0, 0), radius))
    elif shape < 0.6:
        height = radius * u(0.6, 2.5)
        body.add(colour, column(0, height, radius * u(0.7, 1), radius))
        body.add(paint(rng), column(height, height + 0.02, 0.8 * radius, 0.8 * radius))
    else:
        for _ in range(rng.integers(1, 5)):
            body.add(paint(rng) if rng.random() < 0.4 else colour, ellipsoid(rng.normal(0, 0.1, 3), u(0.1, 0.3, 3)))
    return body


def cyclist(rng: np.random.Generator) -> Body:
    """A bicycle or motorcycle, often with its rider."""
    body, u = Body(), rng.uniform
    radius, thick, colour = u(0.14, 0.2), 0.012 * 4 ** rng.random(), paint(rng)
    ring = radius * _RING[::4][:, [0, 2, 1]]
    for hub in np.array([(-0.32, radius, 0), (0.32, radius, 0)]):
        body.add((0.1, 0.1, 0.11), *(limb(hub + ring[n - 1], hub + ring[n], thick, thick) for n in range(len(ring))))
        body.add(colour, limb(hub, (0.65 * hub[0], 0.55, 0), thick, thick))
    body.add(colour, limb((-0.15, 0.4, 0), (0.2, 0.45, 0), 2 * thick, 2 * thick))
    if rng.random() < 0.7:
        rider = person(rng)
        body.parts += [part + np.array([-0.12, 0.62, 0]) for part in rider.parts]
        body.colours += rider.colours
    return body


def carrier(rng: np.random.Generator) -> Body:
    """A person with a parasol, a board or a case."""
    body, u, thing = person(rng), rng.uniform, rng.random()
    if thing < 0.4:
        body.add(paint(rng), column(0.52, 0.66, u(0.25, 0.4), 0.04) + np.array([u(-0.1, 0.1), 0, u(-0.1, 0.1)]))
    elif thing < 0.7:
        body.add(paint(rng), ellipsoid((0, -0.52 if rng.random() < 0.6 else 0, 0.1), (u(0.25, 0.6), 0.03, 0.1)))
    else:
        body.add(paint(rng), cuboid((u(-0.3, 0.3), -0.32, 0.22), u(0.07, 0.18, 3)))
    return body


def flyer(rng: np.random.Generator) -> Body:
    """An aeroplane, or a bird with its wings spread."""
    body, u = Body(), rng.uniform
    length, span, girth, colour = u(0.3, 0.75), u(0.4, 0.75), u(0.05, 0.11), paint(rng)
    body.add(colour, limb((length, 0.2, 0), (-length, 0.25, 0), girth, girth / 2))
    body.add(paint(rng), limb((-length, 0.25, 0), (-length - 0.05, u(0.3, 0.55), 0), (0.1, 0.02, 0.01), 0.02))
    tip, chord = np.array([u(-0.3, 0), u(0.2, 0.4), span]), np.array([u(0.08, 0.2), 0.012, 0.02])
    for side in (-1, 1):
        body.add(colour, limb((0.1, 0.2, 0), tip * (1, 1, side), chord, chord / 2))
        body.add((0.1, 0.1, 0.11), limb((0.1, 0.2, 0.1 * side), (0.1, 0, 0.12 * side), 0.01, 0.025))
    return body


def frame(rng: np.random.Generator) -> Body:
    """A railing, rack or lorry: bars, through which the sun shines, on a base of any height."""
    body, u = Body(), rng.uniform
    length, width, base, top, colour = u(0.25, 0.6), u(0.02, 0.3), u(0.03, 0.6), u(0.65, 1), paint(rng)
    body.add(paint(rng), cuboid((0, 0.12 + base / 2, 0), (length, base / 2, width)))
    body.add(colour, cuboid((0, top, 0), (length, 0.02, width if rng.random() < 0.4 else 0.02)))
    for x in np.linspace(-length, length, rng.integers(2, 8)):
        body.add(colour, cuboid((x, top / 2, 0), (u(0.012, 0.035), top / 2, 0.02)))
    for x, z in product((-0.7 * length, 0.7 * length), (-width, width)):
        body.add((0.1, 0.1, 0.11), wheel((x, 0.1, z), 0.1, 0.035))
    return body


def vessel(rng: np.random.Generator) -> Body:
    """A tin, cup, jar, vase or bottle, some with a handle or on a saucer."""
    body, u = Body(), rng.uniform
    height, colour, shape = 0.12 * 9 ** rng.random(), paint(rng), rng.random()
    profile = (1, 1) if shape < 0.4 else u((0.5, 0.85, 0.95), 1) if shape < 0.65 else u((0.4, 0.5, 0.2, 0.15, 0.15), 1)
    radii = np.divide(profile, max(profile)) * u(0.2, 0.4) * (1.2 - 0.6 * height)
    for (bottom, lower), (top, upper) in pairwise(zip(np.linspace(0, height, len(radii)), radii, strict=True)):
        body.add(paint(rng) if rng.random() < 0.25 else colour, column(bottom, top, lower, upper))
    body.add(paint(rng), column(height, height + 0.02, *[u(0.8, 1.08) * radii[-1]] * 2))  # A lid, or what it holds.
    if rng.random() < 0.35:
        body.add(colour, *hoop((radii.max() + 0.04, height / 2, 0), (0.11, 0.3 * height, 0), u(0.012, 0.03)))
    if rng.random() < 0.25:
        body.add(paint(rng), column(-u(0.03, 0.12), 0, radii[0], radii.max() * u(1.3, 1.9)))
    return body


def utensil(rng: np.random.Generator) -> Body:
    """A fork, spoon, pen or key, which touches the table at its ends or lies flat."""
    body, u = Body(), rng.uniform
    colour, thick, arch, head = paint(rng), u(0.012, 0.04), np.array([0.15, u(0, 0.16), 0]), rng.random()
    body.add(colour, limb((-u(0.3, 0.6), u(0, 0.1), 0), arch, (thick, thick, 1.6 * thick), thick))
    if head < 0.45:
        body.add(colour, *(limb(arch, (0.5, 0.05, z), (0.02, 0.012, 0.02), 0.012) for z in np.linspace(-0.08, 0.08, 4)))
    elif head < 0.8:
        body.add(colour, ellipsoid(arch + np.array([0.15, 0, 0]), (0.17, u(0.02, 0.06), u(0.07, 0.13))))
    return body


def lattice(rng: np.random.Generator) -> Body:
    """A basket, coil or pair of glasses: hoops of wire, often with ribs."""
    body, u = Body(), rng.uniform
    colour, thick, radius, length, upright = paint(rng), u(0.008, 0.025), u(0.15, 0.35), u(0.2, 0.7), rng.random() < 0.5
    axis = np.eye(3)[2 if upright else 1] * length
    for along in np.linspace(-0.5, 0.5, rng.integers(2, 8)):
        body.add(colour, *(last := hoop(along * axis, radius, thick, upright)))
    if rng.random() < 0.6:
        body.add(colour, *(limb(end := part.mean(axis=0), end - axis, thick, thick) for part in last))
    return body


Builder = Callable[[np.random.Generator], Body]
COMMON = (*[person] * 4, animal, post, post, vehicle, box, lump)
ANY = (*COMMON, person, animal, lump, cyclist, carrier, flyer, frame)


def random_subject(rng: np.random.Generator, kinds: Sequence[Builder], jump_rate: float, jump: float) -> Subject:
    """A subject at the origin, turned at random. Some are in the air, by up to `jump`."""
    body = kinds[int(rng.integers(len(kinds)))](rng)
    parts = np.stack(body.parts) @ turned(rng.uniform(0, 2 * np.pi)) * rng.uniform(0.8, 1.15)
    parts[..., 1] -= parts[..., 1].min() - (rng.uniform(0.03, jump) if rng.random() < jump_rate else 0)
    return parts, np.array(body.colours)
