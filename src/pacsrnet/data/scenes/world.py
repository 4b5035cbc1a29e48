"""What scenes may hold. Pairs are ranges, and lengths are in the height of a person."""

from dataclasses import dataclass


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
    """Adds what makes photos hard: odd subjects, patterns, stains, foliage, and any tone of shadow."""


PLAIN = World("plain", (8, 62), (0.27, 0.52), (22, 65), 0.25, 0.2, 2.5, unruly=False)
"""Learnt in minutes."""
VARIED = World("varied", (4, 64), (0.24, 0.44), (17, 72), 0.3, 0.4, 1.6, unruly=True)
"""More kinds of subject, ground and shadow."""
PHOTOGRAPHIC = World("photographic", (3, 64), (0.2, 0.37), (16, 78), 0.33, 0.4, 1.6, unruly=True)
"""For weights that are to work on photos. `scenes.photographic` renders it."""
WORLDS = {world.name: world for world in (PLAIN, VARIED, PHOTOGRAPHIC)}
