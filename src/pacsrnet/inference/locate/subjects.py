"""Which subject a dot or a line is on: all of it, though the segmenter also offers a wheel or a shirt."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pacsrnet.prompts.geometry import along, deepest_path

_SURE = 0.9
"""A score from which the segmenter's answer needs no second opinion."""

Segment = Callable[[np.ndarray], np.ndarray | None]
"""From points on a subject (N x 2, as x and y) to its mask at the photo's size, if any. Raises `OnBackground`."""


class Candidate(NamedTuple):
    """One of the segmenter's answers."""

    mask: np.ndarray
    score: float
    """Its own estimate of the mask's IoU. It favours parts, such as a shirt."""
    stability: float
    """The share of the mask that stays when its threshold goes from a logit of -1 to 1."""


class OnBackground(Exception):
    """The points are on ground, sky or a wall."""


def is_background(mask: np.ndarray) -> bool:
    """A subject lies in a picture. Ground, sky and walls run out of it: they fill it, cross it or line its frame."""
    down, across = (max(1, round(0.04 * side)) for side in mask.shape)
    edges = mask[:down].any(0), mask[-down:].any(0), mask[:, :across].any(1), mask[:, -across:].any(1)
    crosses = mask.any(axis=0).mean() > 0.98
    return bool(mask.mean() > 0.6 or crosses or np.mean([edge.mean() for edge in edges]) > 0.2)


def whole_subject(ask: Callable[[np.ndarray], list[Candidate]], points: np.ndarray) -> Candidate | None:
    """The subject under the points (N x 2, as x and y), or None if the segmenter offers none. Raises `OnBackground`.

    If its answer is unsure, or may be a part of a larger one, it is asked again with points along the largest.
    """
    offered = _subjects(answers := ask(points))
    if any(is_background(each.mask) and each.stability >= 0.55 for each in answers):
        # Beside a firm background, only a clear object counts: not a patch of that ground.
        if not (offered := [each for each in offered if each.stability >= 0.8 and each.score >= 0.5]):
            raise OnBackground
    elif not offered:
        return None
    first, largest = _choice(offered), offered[0]
    if first.score >= _SURE and largest.mask.sum() < 1.3 * first.mask.sum():
        return first
    offered = _subjects(ask(np.concatenate([points, along(deepest_path(largest.mask))])))
    return second if offered and (second := _choice(offered)).score >= min(first.score, _SURE) else first


def _subjects(answers: list[Candidate]) -> list[Candidate]:
    """Those that may be a subject, the largest first."""
    possible = [each for each in answers if each.mask.any() and not is_background(each.mask)]
    return sorted(possible, key=lambda each: -np.count_nonzero(each.mask))


def _choice(subjects: list[Candidate]) -> Candidate:
    """The largest firm one. A shaky one tends to be the subject with its shadow or its neighbours."""
    sure = any(each.score >= _SURE and each.stability >= 0.85 for each in subjects)
    return next((each for each in subjects if each.stability >= (0.8 if sure else 0.55)), subjects[0])
