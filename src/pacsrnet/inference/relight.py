"""Relight: the network's picture of the ground without the shadow, in a view close to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pacsrnet.inference.framing import Box, frame
from pacsrnet.inference.network import Network
from pacsrnet.inference.regions import blurred, ramp, shadow_area
from pacsrnet.inference.settings import Settings
from pacsrnet.pictures.masks import distance_to
from pacsrnet.pictures.view import View
from pacsrnet.prompts.base import Prompt
from pacsrnet.prompts.encode import encode

FLOOR = 0.02
"""Added before taking ratios, so that black has a finite gain."""
_LEAST_VIEW = 96
"""A tiny shadow is seen with ground around it up to this many pixels across, and enlarged to at least as many."""
_BRIGHTER, _LEAST_LIT = 0.01, 0.01
"""By how much ground must be brighter to count as lit, and the least share of the view that must be."""


@dataclass(frozen=True, eq=False)
class Relit:
    """Float32 arrays at the view's resolution."""

    view: View
    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray
    subject: np.ndarray
    """The share of each pixel that must stay as it is."""

    @cached_property
    def gain(self) -> np.ndarray:
        """The log of the factor for each pixel and colour."""
        return np.log((self.after + FLOOR) / (self.before + FLOOR))

    @cached_property
    def lift(self) -> np.ndarray:
        """The gain of all three colours, without its specks."""
        return cv2.medianBlur(self.gain.mean(axis=2), 3)

    @cached_property
    def depth(self) -> np.ndarray:
        """The greatest lift nearby: the shadow's full strength."""
        return cv2.dilate(blurred(self.lift, 1), np.ones((9, 9), np.uint8)).clip(0)

    @cached_property
    def amount(self) -> np.ndarray:
        """From 0 to 1: how much of each pixel was in shadow. Unlike a brushed mask, it follows the real edge."""
        return ramp(self.lift, 0.04, np.maximum(0.2, 0.7 * self.depth)) * self.support

    @cached_property
    def support(self) -> np.ndarray:
        """1 on the shadow and its penumbra, fading to exactly 0 a few pixels further out."""
        reach = max(3.0, self.mask.size**0.5 / 20)
        return ramp(distance_to(shadow_area(self.mask)), reach, reach / 2)


def close_view(shadow: Box, shape: tuple[int, ...], settings: Settings) -> View:
    """The shadow with some lit ground around it, from which the network reads the light."""
    box = shadow.grown(max(settings.margin * shadow.side, (_LEAST_VIEW - shadow.side) / 2))
    return frame(box, shape, max(1.0, _LEAST_VIEW / max(shape[:2])), settings.close_size)


def relight(
    network: Network, pixels: np.ndarray, view: View, mask: np.ndarray, guides: Sequence[Prompt], subject: np.ndarray
) -> Relit | None:
    """`mask`, `subject` and `guides`, the prompts that guide the removal module, are in the view's coordinates.

    None unless some ground outside the mask is brighter than the darkest inside: the network would invent the light.
    """
    before = view.picture(pixels)
    light, ground = blurred(before.max(axis=2), 1), np.maximum(mask, subject) < 0.5
    if (ground & (light > light[mask >= 0.5].min() + _BRIGHTER)).mean() < _LEAST_LIT:
        return None
    after = network.remove(before, encode(guides, view.rows, view.columns), mask)
    return Relit(view, before, after, mask, subject)
