"""Giving relit ground the grain of lit ground, octave by octave from coarse to fine.

Brightening a shadow multiplies its noise, while the sun's small highlights and shadows stay missing. So each octave of
the relit detail is scaled to the donors' strength, and where it cannot be trusted, the donors' own detail makes up the
rest. What stands far out of the grain, such as a crack or a letter, is left as it is.
"""

from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.inference.regions import local_mean, ramp
from pacsrnet.prompts.view import resize

_OPPONENT = np.float32([[0.3, 0.59, 0.11], [0.5, -0.42, -0.08], [-0.17, -0.33, 0.5]])
"""Light and two colour differences, whose noise is matched apart."""
_STANDS_OUT = 4.5
"""In typical amplitudes: three standard deviations of normal noise."""
_MOST_GAIN = 1.8
_WINDOW = 6.0
"""The standard deviation of the neighbourhood whose grain is compared, in the zones' pixels."""


class Zones(NamedTuple):
    """Maps in [0, 1] that cover the same place as the picture, at the network's resolution."""

    relit: np.ndarray
    """Where the grain is to be matched."""
    seam: np.ndarray
    """The shadow's former edge, where detail is mostly what is left of that edge."""
    void: np.ndarray
    """Where the shadow was too dark to hold any detail."""
    ground: np.ndarray
    """Where there is no subject."""
    alike: np.ndarray
    """Where there is a donor that looks alike."""


def regrained(picture: np.ndarray, donated: np.ndarray, zones: Zones, borrow: bool) -> np.ndarray:
    """The change to the picture (H x W x 3, float32), given the donors' detail for it."""
    octaves = max(0, round(np.log2(picture.shape[1] / zones.relit.shape[1]))) + OCT
    planes = zip(cv2.split(cv2.transform(picture, _OPPONENT)), cv2.split(cv2.transform(donated, _OPPONENT)), strict=True)
    changes = [_change(own, lent, zones, octaves + (CH if colour else 0), borrow) for colour, (own, lent) in enumerate(planes)]
    return cv2.transform(cv2.merge(changes), np.linalg.inv(_OPPONENT))


def _change(own: np.ndarray, lent: np.ndarray, zones: Zones, octaves: int, borrow: bool) -> np.ndarray:
    if octaves == 0 or min(own.shape) < 4:
        return np.zeros_like(own)
    size, halves = own.shape[::-1], (cv2.pyrDown(own), cv2.pyrDown(lent))
    own, lent = own - cv2.pyrUp(halves[0], dstsize=size), lent - cv2.pyrUp(halves[1], dstsize=size)
    change = cv2.pyrUp(_change(*halves, zones, octaves - 1, borrow), dstsize=size)
    change += _octave_change(own, lent, zones, borrow, octaves)
    return change


def _octave_change(own: np.ndarray, lent: np.ndarray, zones: Zones, borrow: bool, octave: int) -> np.ndarray:
    def small(values: np.ndarray) -> np.ndarray:
        return resize(values, *zones.relit.shape[::-1])

    def large(values: np.ndarray) -> np.ndarray:
        return resize(values.astype(np.float32), *own.shape[::-1])

    def typical(detail: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """About the median amplitude nearby: square roots keep a few strong lines from counting."""
        return local_mean(small(cv2.sqrt(np.abs(detail))), weights, _WINDOW) ** 2 + 1e-4

    def clipped(detail: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
        limit = large(_STANDS_OUT * amplitude)
        return cv2.min(cv2.max(detail, -limit), limit)

    clear = (1 - zones.seam) * zones.ground
    has, offered = typical(own, clear * zones.relit**2 + 1e-3 * zones.relit), typical(lent, zones.alike)
    beside = typical(own, clear * (1 - zones.relit) ** 4)
    wants = np.clip(offered, LO * beside, HI * beside)
    grain = clipped(own, np.maximum(has, wants))
    marks = own - grain

    # A mark that reaches the seam from either side goes on across it.
    crossing = ramp(local_mean(small(np.abs(marks)), clear, 1.5) / np.maximum(has, wants), 0.3, 1.0)
    trust = (1 - zones.seam * (1 - crossing)) * (1 - zones.void) if borrow else np.ones_like(has)
    ratio = wants / has
    reach = zones.relit * zones.alike * (COARSE if octave==1 else 1)
    scale = np.where(ratio < 1, ratio ** (WIENER if borrow else 1), np.minimum(ratio, _MOST_GAIN))
    scale = (1 + reach * (scale - 1))
    lacking = reach * np.maximum(0, 1 - (scale / ratio) ** 2) * FILL
    trust = 1 - zones.alike * (1 - trust)
    change = grain * large(scale * trust - 1) + marks * large(trust - 1)
    if borrow:
        change += clipped(lent, offered) * large(np.minimum(wants / offered, 1.5) * np.sqrt(1 - trust**2 * (1 - lacking)))
    return change
OCT=3; CH=1; LO=.7; HI=1.2; COARSE=.5; WIENER=1.3; FILL=1
