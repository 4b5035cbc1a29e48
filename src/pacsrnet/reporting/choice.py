"""Which samples the figures show. The choice never looks at a method's results."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pacsrnet.data.folder import Pairs
from pacsrnet.data.pair import sample_name
from pacsrnet.data.sample import Sample, Split

_SHOWN, _CANDIDATES = 4, 12


class Shown(NamedTuple):
    sample: Sample
    zoom: tuple[int, int] | None = None
    """The (x, y) that insets enlarge, if the user chose it."""


def spread(places: Sequence[int], count: int) -> list[int]:
    return [places[i] for i in np.linspace(0, len(places) - 1, min(count, len(places))).astype(int).tolist()]


def _visibility(sample: Sample) -> float:
    """The shadow's depth, times its share of the picture's side."""
    depth = sample.target[sample.shadow].astype(np.float32) - sample.image[sample.shadow]
    return float(depth.mean() * min(0.2, sample.shadow.mean()) ** 0.5) if depth.size else -np.inf


def chosen_samples(samples: Split, wishes: Sequence[str] = ()) -> list[Shown]:
    """The samples that `wishes` name, or else those with the clearest shadows of a few different photos."""
    if wished := list(filter(None, (find(samples, wish) for wish in wishes))):
        return wished
    places: Sequence[int] = range(len(samples))
    if isinstance(samples, Pairs):
        places = sorted({pair.photo: place for place, pair in reversed(list(enumerate(samples.pairs)))}.values())
    candidates = {sample: _visibility(sample) for sample in map(samples.__getitem__, spread(places, _CANDIDATES))}
    clearest = sorted(candidates, key=candidates.__getitem__, reverse=True)[:_SHOWN]
    return [Shown(sample) for sample in [each for each in clearest if candidates[each] > 0] or clearest]


def find(samples: Split, wish: str) -> Shown | None:
    """The sample for `NAME` or `NAME@X,Y`."""
    match = re.fullmatch(r"(.+)@(\d+),(\d+)", wish)
    name, zoom = (match[1], (int(match[2]), int(match[3]))) if match else (wish, None)
    if isinstance(samples, Pairs):
        places = [place for place, pair in enumerate(samples.pairs) if pair.name in (name, sample_name(name))]
        return Shown(samples[places[0]], zoom) if places else None
    number = name.partition("_")[0]  # A scene's name begins with its place.
    sample = samples[int(number)] if number.isdecimal() and int(number) < len(samples) else None
    return Shown(sample, zoom) if sample and name in (sample.name, sample.photo) else None
