"""Giving relit ground the grain of lit ground, octave by octave from coarse to fine.

Brightening a shadow multiplies its noise, while the sun's small highlights and shadows stay missing. So each octave of
the relit detail is scaled to the donors' strength, and where it cannot be trusted, the donors' own detail makes up the
rest. What stands far out of the grain, such as a crack or a letter, is left as it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.inference.regions import local_mean, ramp
from pacsrnet.pictures.view import resize

_OPPONENT = np.array([[0.3, 0.59, 0.11], [0.5, -0.42, -0.08], [-0.17, -0.33, 0.5]], np.float32)
"""Light and two colour differences, whose noise is matched apart."""
_STANDS_OUT = 4.5
"""In typical amplitudes: three standard deviations of normal noise."""
_MOST_GAIN = 1.8
"""Detail is strengthened by at most this. The rest is borrowed."""
_PLAINLY_OFF = ((1.2, 1.6), (1.3, 1.8))
"""Ratios of amplitude from which the network's detail is corrected at all and in full: its finest, and coarser."""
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
    finest = -max(0, round(np.log2(picture.shape[1] / zones.relit.shape[1])))
    own, lent = (cv2.split(cv2.transform(each, _OPPONENT)) for each in (picture, donated))
    changes = [_Channel(zones, borrow, colour=at > 0).change(own[at], lent[at], finest) for at in range(3)]
    return cv2.transform(cv2.merge(changes), np.linalg.inv(_OPPONENT))


@dataclass(frozen=True, eq=False)
class _Channel:
    """Octave 0 is the finest that the network saw. Those below it are finer, and are the photo's own, brightened."""

    zones: Zones
    borrow: bool
    colour: bool

    def change(self, own: np.ndarray, lent: np.ndarray, octave: int) -> np.ndarray:
        """For an octave and all coarser ones. Blotches of colour are larger than those of light."""
        if octave > 2 + self.colour or min(own.shape) < 4:
            return np.zeros_like(own)
        size, own_half, lent_half = own.shape[::-1], cv2.pyrDown(own), cv2.pyrDown(lent)
        own, lent = own - cv2.pyrUp(own_half, dstsize=size), lent - cv2.pyrUp(lent_half, dstsize=size)
        change = cv2.pyrUp(self.change(own_half, lent_half, octave + 1), dstsize=size)
        change += self._octave_change(own, lent, octave)
        return change

    def _octave_change(self, own: np.ndarray, lent: np.ndarray, octave: int) -> np.ndarray:
        step = 2 ** max(0, octave)
        columns, rows = (max(1, side // step) for side in self.zones.relit.shape[::-1])
        zones = Zones(*(resize(zone, columns, rows) for zone in self.zones))

        def large(values: np.ndarray) -> np.ndarray:
            return resize(values.astype(np.float32, copy=False), *own.shape[::-1])

        def roots(detail: np.ndarray) -> np.ndarray:
            return resize(cv2.sqrt(np.abs(detail)), columns, rows)

        def typical(root: np.ndarray, weights: np.ndarray) -> np.ndarray:
            """About the median amplitude nearby: square roots keep a few strong lines from counting."""
            return local_mean(root, weights, max(_WINDOW / step, 1.5)) ** 2 + 1e-4

        clear, root = (1 - zones.seam) * zones.ground, roots(own)
        has = typical(root, clear * zones.relit**2 + 1e-3 * zones.relit)
        beside, offered = typical(root, clear * np.square((1 - zones.relit) ** 2)), typical(roots(lent), zones.alike)
        wants = offered.clip(0.7 * beside, 1.2 * beside)  # Donors lie further off, where the focus may differ.
        usual = np.maximum(has, wants)
        marks = own * (np.abs(own) * large(2 / (_STANDS_OUT * usual)) - 2).clip(0, 1)
        grain = own - marks

        ratio, reach = self._needed(wants / has, octave, zones.relit * zones.alike), zones.relit * zones.alike
        scale = 1 + reach * (np.minimum(ratio, _MOST_GAIN) - 1)
        if not self.borrow:
            return grain * large(scale - 1)
        trust = 1 - zones.void
        if octave < 0:  # The network has mended the seam in the octaves that it saw.
            crossing = ramp(local_mean(resize(np.abs(marks), columns, rows), clear, 1.5) / usual, 0.3, 1.0)
            trust = trust * (1 - zones.seam * (1 - crossing))
        trust = 1 - zones.alike * (1 - trust)
        lacking = reach * np.maximum(0, 1 - (scale / ratio) ** 2)
        share = np.minimum(wants / offered, 1.5) * np.sqrt(np.maximum(0, 1 - trust**2 * (1 - lacking)))
        limit = large(_STANDS_OUT * offered)  # The donors' own marks are not copied.
        borrowed = cv2.min(cv2.max(lent, -limit), limit) * large(share)
        return grain * large(scale * trust - 1) + marks * large(trust - 1) + borrowed

    def _needed(self, ratio: np.ndarray, octave: int, where: np.ndarray) -> np.ndarray:
        """The network's own detail is its best guess at the ground, so it changes only where it is plainly off.

        A place must also be off in the way that the shadow is overall. Otherwise it is just other ground.
        """
        if octave < 0:
            return ratio
        error = np.log(ratio if octave == 0 else np.minimum(ratio, 1))
        overall = float(np.average(np.log(ratio), weights=where + 1e-9))
        shared = np.abs(error.clip(min(0, overall), max(0, overall)))
        return np.exp(error * ramp(shared, *np.log(_PLAINLY_OFF[min(octave, 1)])))
