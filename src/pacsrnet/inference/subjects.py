"""Which subject a dot or a line is on: all of it, though the segmenter also offers a wheel or a shirt."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pacsrnet.prompts.geometry import along, deepest_path

_SURE = 0.9
"""A score from which the segmenter's answer needs no second opinion."""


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


def _possible(candidates: list[Candidate]) -> list[Candidate]:
    """Where the background is one firm answer, only a clear object counts as another: not a patch of that ground."""
    subjects, on_background = [], False
    for each in candidates:
        if is_background(each.mask):
            on_background |= each.stability >= 0.55
        elif each.mask.any():
            subjects.append(each)
    clear = [each for each in subjects if each.stability >= 0.8 and each.score >= 0.5]
    if on_background and not clear:
        raise OnBackground
    return clear if on_background else subjects


def _largest(candidates: list[Candidate]) -> Candidate:
    return max(candidates, key=lambda each: np.count_nonzero(each.mask))


def _choice(candidates: list[Candidate]) -> Candidate:
    """The largest firm one. A shaky one tends to be the subject with its shadow or its neighbours."""
    sure = any(each.score >= _SURE and each.stability >= 0.85 for each in candidates)
    return _largest([each for each in candidates if each.stability >= (0.8 if sure else 0.55)] or candidates)


def whole_subject(ask: Callable[[np.ndarray], list[Candidate]], points: np.ndarray) -> Candidate | None:
    """The subject under the points (N x 2, as x and y), or None if the segmenter offers none. Raises `OnBackground`.

    If its answer is unsure, or may be a part of a larger one, it is asked again with points along the largest.
    """
    if not (offered := _possible(ask(points))):
        return None
    first, largest = _choice(offered), _largest(offered)
    if first.score >= _SURE and largest.mask.sum() < 1.3 * first.mask.sum():
        return first
    again = ask(np.concatenate([points, along(deepest_path(largest.mask))]))
    offered = [each for each in again if each.mask.any() and not is_background(each.mask)]
    return second if offered and (second := _choice(offered)).score >= min(first.score, _SURE) else first
