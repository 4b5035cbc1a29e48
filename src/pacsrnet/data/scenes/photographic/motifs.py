"""The kinds of photographic scene, which `data.scenes.mix` blends. Each says how it differs from a street."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pacsrnet.data.scenes.drawing import Lighting
from pacsrnet.data.scenes.photographic.materials import Dress, road, room, table
from pacsrnet.data.scenes.subjects import ANY, animal, box, flyer, lattice, lump, person, utensil, vehicle, vessel
from pacsrnet.data.scenes.surfaces import log_uniform
from pacsrnet.data.scenes.world import PHOTOGRAPHIC, World

Look = dict[str, ArrayLike]
"""Values for some fields of `Light` and `Imaging`."""
_BLUE = np.array([-1, 0, 1])


@dataclass(frozen=True)
class Motif:
    world: World = PHOTOGRAPHIC
    lighting: Lighting = field(default_factory=Lighting)
    dress: Dress | None = None
    look: Callable[[np.random.Generator], Look] = lambda _: {}
    window_rate: float = 0
    """How often the direct light falls only in a patch."""
    cut_rate: float = 0.1
    """How often the frame cuts the subject."""
    together_rate: float = 0.4
    """How often a view holds the subject and all its shadow, as `remove`'s closer looks do."""


def _indoors(rng: np.random.Generator) -> Look:
    """Uneven light, dark contact shadows, and shade that takes the colour of the room and of the subject."""
    return {
        "sky_share": log_uniform(rng, 0.04, 0.5),
        "sky_tint": np.exp(rng.normal(-0.12, 0.3) * _BLUE + rng.normal(0, 0.08, 3)),
        "contact": rng.uniform(0.6, 1),
        "bounce": np.exp(rng.normal(-0.3 * _BLUE, 0.6)) * rng.random() ** 2,
        "ground_drift": 0.22 * rng.random(),
        "gain": log_uniform(rng, 0.5, 1.15) * np.exp(-0.5 * rng.random() ** 4 * _BLUE + rng.normal(0, 0.04, 3)),
    }


def _in_or_out(rng: np.random.Generator) -> Look:
    return _indoors(rng) if rng.random() < 0.5 else {}


def _crushed(rng: np.random.Generator) -> Look:
    """Each colour reaches black at a level of its own, so what is left of a shadow has another hue than its ground."""
    black = rng.uniform(-0.16, 0.02) + rng.normal(0, 0.02, 3)
    return {"sky_share": log_uniform(rng, 0.008, 0.09), "contrast": rng.uniform(0.2, 0.9), "black": black, "flare": 0}


def _dim(rng: np.random.Generator) -> Look:
    gain = log_uniform(rng, 0.06, 0.45) * np.exp(rng.normal(0, 0.25) * _BLUE)
    return {"gain": gain, "ground_drift": rng.uniform(0.05, 0.3), "flare": 0, "black": rng.uniform(-0.02, 0.04)}


_world = partial(replace, PHOTOGRAPHIC)
_THINGS = (*[vessel] * 5, utensil, utensil, lattice, lattice, lump, lump, box, animal)
_TRAFFIC = (*ANY, *[vehicle] * 4, flyer, flyer)
_TABLE = _world(pitch=(12, 88), subject_height=(0.28, 0.5), wall_rate=0.15, kinds=_THINGS, jump=(0, 0))
_LAMPS = Lighting(wide_rate=0.4, second_rate=0.3, penumbra=20, fading=0.35, horizon=0.35)
_WALL = _world(pitch=(0, 30), sun=(8, 45), wall_rate=1, wall_gap=(0.15, 1.3), wall_sun=(3, 32))
_EVENING = _world(pitch=(6, 50), subject_height=(0.15, 0.3), sun=(9, 26), wall_rate=0.1, jump=(0.2, 0.15))
MOTIFS = {
    "street": Motif(cut_rate=0, together_rate=0),
    "table": Motif(_TABLE, _LAMPS, table, _indoors, window_rate=0.05),
    "wall": Motif(_WALL, Lighting(wide_rate=0.15, penumbra=14), room, _in_or_out, window_rate=0.25),
    "air": Motif(_world(pitch=(3, 45), kinds=(*ANY, *[person] * 4, flyer), jump=(0.7, 0.8)), dress=road),
    "long": Motif(_EVENING, Lighting(wide_rate=0.05, penumbra=12, fading=0.5), road, together_rate=0.65),
    "cut": Motif(_world(subject_height=(0.25, 0.45), kinds=(*_TRAFFIC, vessel)), dress=road, cut_rate=1),
    "black": Motif(_world(sun=(25, 85), kinds=_TRAFFIC), Lighting(0, 0, penumbra=5), road, _crushed),
    "dim": Motif(look=_dim),
}


def random_motif(rng: np.random.Generator, mix: Mapping[str, float]) -> Motif:
    """By the relative frequencies in `mix`, whatever their order. Without any, a street."""
    odds = np.array([mix.get(name, 0) for name in MOTIFS])
    return list(MOTIFS.values())[rng.choice(len(odds), p=odds / odds.sum())] if mix else MOTIFS["street"]
