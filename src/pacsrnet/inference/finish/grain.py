"""Giving relit ground the grain of lit ground, octave by octave from coarse to fine.

Brightening a shadow multiplies its noise, while the sun's small highlights and shadows stay missing. So each octave of
the relit detail is scaled to the donors' strength, and where it cannot be trusted, the donors' own detail makes up the
rest. What stands far out of the grain, such as a crack or a letter, is left as it is.
"""

from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.inference.finish.relight import Relit
from pacsrnet.pictures.regions import Place, blurred, distance_to, local_mean, ramp, shrunk
from pacsrnet.pictures.view import resize, white

_CELL = 12
"""The side of a piece of borrowed ground, in the view's pixels."""
_SMOOTH = 6.0
"""What is coarser than this many of the view's pixels is never borrowed."""
_OPPONENT = np.array([[0.3, 0.59, 0.11], [0.5, -0.42, -0.08], [-0.17, -0.33, 0.5]], np.float32)
"""Light and two colour differences, whose noise is matched apart."""
_COARSEST = 2, 3, 3
"""The last octave of each. Blotches of colour are larger than those of light."""
_STANDS_OUT = 4.5
"""In typical amplitudes: three standard deviations of normal noise."""
_MOST_GAIN = 1.8
"""Detail is strengthened by at most this. The rest is borrowed."""
_PLAINLY_OFF = ((1.2, 1.6), (1.3, 1.8))
"""Ratios of amplitude from which the network's detail is corrected at all and in full: its finest, and coarser."""
_WINDOW = 6.0
"""The standard deviation of the neighbourhood whose grain is compared, in the zones' pixels."""


class Zones(NamedTuple):
    """Maps in [0, 1] at the network's resolution."""

    relit: np.ndarray
    """Where the grain is to be matched."""
    seam: np.ndarray
    """The shadow's former edge, where detail is mostly what is left of that edge."""
    void: np.ndarray
    """Where the shadow was too dark to hold any detail."""
    ground: np.ndarray
    """Where there is no subject."""
    alike: np.ndarray
    """Where the donor has the ground's colour."""

    @classmethod
    def of(cls, relit: Relit, alike: np.ndarray) -> "Zones":
        around = np.ones((3, 3), np.uint8)
        step = cv2.morphologyEx(relit.lift, cv2.MORPH_GRADIENT, around)
        seam = ramp(step, 0.08 + 0.1 * relit.depth, 0.16 + 0.2 * relit.depth)
        void = ramp(cv2.dilate(relit.before.max(axis=2), around), 14 / 255, 4 / 255) * ramp(relit.lift, 0.5, 1)
        void = np.maximum(void, cv2.dilate(void, np.ones((5, 5), np.uint8)) * seam)
        return cls(relit.amount, blurred(seam, 0.6), blurred(void, 1), 1 - cv2.dilate(relit.subject, around), alike)


class Donors:
    """For each place in a shadow, lit ground nearby that looks alike. It tells what grain to aim for, and lends it."""

    def __init__(self, relit: Relit) -> None:
        taken = (relit.support > 0.5) | (cv2.dilate(relit.subject, np.ones((5, 5), np.uint8)) > 0)
        rows, columns = taken.shape
        lab = cv2.cvtColor(relit.after, cv2.COLOR_RGB2Lab)
        ground = (relit.subject == 0).astype(np.float32)

        def in_cell(values: np.ndarray) -> np.ndarray:
            """The mean over the cell whose top left is each pixel."""
            return cv2.blur(values, (_CELL, _CELL), anchor=(0, 0))

        colour = in_cell(lab * ground[..., None]) / (in_cell(ground)[..., None] + 1e-6)
        soft = blurred(lab, 2)
        unevenness = np.sqrt((in_cell(soft * soft) - in_cell(soft) ** 2).sum(axis=2).clip(0))
        free = in_cell(taken.astype(np.float32)) < 1e-4
        sources = 3 * np.argwhere(free[: max(0, rows - _CELL) : 3, : max(0, columns - _CELL) : 3])
        # Ground is borrowed, not things on it: a cell far more uneven than the shadow's surroundings holds some.
        beside = free & (distance_to(relit.support > 0) < 2 * _CELL)
        usual = np.median(unevenness[beside]) if beside.any() else np.inf
        sources = sources[unevenness[*sources.T] <= 1.5 * usual + 0.5]
        colours, cost = colour[*sources.T], 0.7 * unevenness[*sources.T]
        ys, xs = sources.T.astype(np.float32)

        likeness = np.zeros(taken.shape, np.float32)
        self.shifts = {}  # From a cell's top row and left column in the view, how far down and right its donor lies.
        needed = in_cell((relit.support > 0).astype(np.float32))[::_CELL, ::_CELL] > 1e-4
        for top, left in (_CELL * np.argwhere(needed)).tolist() if len(sources) else ():
            unlike = np.sqrt(np.square(colours - colour[top, left]) @ np.array([0.5, 1, 1], np.float32))
            # Scale and focus change with depth, which is up and down the picture, so its own rows count as nearer.
            best = int((unlike + cost + 0.25 * np.hypot(3 * (ys - top), xs - left) / _CELL).argmin())
            cost += np.maximum(abs(ys - ys[best]), abs(xs - xs[best])) < 0.7 * _CELL  # Repeats show.
            self.shifts[top, left] = int(ys[best]) - top, int(xs[best]) - left
            likeness[top : top + _CELL, left : left + _CELL] = ramp(unlike[best], 16, 8)
        self.relit, self.zones = relit, Zones.of(relit, cv2.blur(likeness, (5, 5)))
        self.smooth = local_mean(relit.before, ~taken, _SMOOTH)

    def regrained(self, picture: np.ndarray, pixels: np.ndarray, cells: Place, borrow: bool) -> np.ndarray:
        """The change to the relit `picture` (H x W x 3, float32) of some of the view's cells in the photo `pixels`."""
        relit, place = self.relit, self.relit.view.place(cells)
        if relit.subject.any():  # Smooth ground takes its place, or its outline would count as detail.
            cover = cv2.dilate(relit.subject, np.ones((3, 3), np.uint8))
            ground = relit.view.enlarged(local_mean(relit.after, (1 - cover) ** 4, 2), place)
            cover = relit.view.enlarged(cover, place)
            picture = cv2.blendLinear(picture, ground, 1 - cover, cover)
        zones = Zones(*(np.ascontiguousarray(zone[cells]) for zone in self.zones))
        finest = -max(0, round(np.log2(picture.shape[1] / zones.relit.shape[1])))
        own, lent = (cv2.split(cv2.transform(each, _OPPONENT)) for each in (picture, self._detail(pixels, place)))
        changes = [_change(own[at], lent[at], zones, range(finest, _COARSEST[at] + 1), borrow) for at in range(3)]
        return cv2.transform(cv2.merge(changes), np.linalg.inv(_OPPONENT))

    def _detail(self, pixels: np.ndarray, place: Place) -> np.ndarray:
        """The donors' pixels for a place in the photo, less their smooth part, so that the cells meet without steps."""
        view, (rows, columns) = self.relit.view, place
        down, across = view.height / view.rows, view.width / view.columns
        detail = np.zeros((rows.stop - rows.start, columns.stop - columns.start, 3), np.float32)
        for (top, left), (dy, dx) in self.shifts.items():
            y0, y1 = (view.top + round(at * down) for at in (top, min(view.rows, top + _CELL)))
            x0, x1 = (view.left + round(at * across) for at in (left, min(view.columns, left + _CELL)))
            y0, y1, x0, x1 = max(y0, rows.start), min(y1, rows.stop), max(x0, columns.start), min(x1, columns.stop)
            if y0 < y1 and x0 < x1:
                dy, dx = int(dy * down), int(dx * across)
                source = slice(y0 + dy, y1 + dy), slice(x0 + dx, x1 + dx)
                cell = detail[y0 - rows.start : y1 - rows.start, x0 - columns.start : x1 - columns.start]
                cell[:] = pixels[source] * np.float32(1 / white(pixels)) - view.enlarged(self.smooth, source)
        return detail


def _change(own: np.ndarray, lent: np.ndarray, zones: Zones, octaves: range, borrow: bool) -> np.ndarray:
    """To one channel. Octave 0 is the finest that the network saw. Those below it are the photo's own, brightened."""
    if not octaves or min(own.shape) < 4:
        return np.zeros_like(own)
    size, own_half, lent_half = own.shape[::-1], cv2.pyrDown(own), cv2.pyrDown(lent)
    own, lent = own - cv2.pyrUp(own_half, dstsize=size), lent - cv2.pyrUp(lent_half, dstsize=size)
    change = cv2.pyrUp(_change(own_half, lent_half, zones, octaves[1:], borrow), dstsize=size)
    change += _octave_change(own, lent, zones, octaves[0], borrow)
    return change


def _octave_change(own: np.ndarray, lent: np.ndarray, zones: Zones, octave: int, borrow: bool) -> np.ndarray:
    step = 2 ** max(0, octave)
    zones = Zones(*(shrunk(zone, step) for zone in zones))
    rows, columns = zones.relit.shape

    def large(values: np.ndarray) -> np.ndarray:
        return resize(values.astype(np.float32, copy=False), *own.shape[::-1])

    def typical(root: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """About the median amplitude nearby: square roots keep a few strong lines from counting."""
        return local_mean(root, weights, max(_WINDOW / step, 1.5)) ** 2 + 1e-4

    root, lent_root = (resize(cv2.sqrt(np.abs(detail)), columns, rows) for detail in (own, lent))
    clear = (1 - zones.seam) * zones.ground
    has = typical(root, clear * zones.relit**2 + 1e-3 * zones.relit)
    beside, offered = typical(root, clear * np.square((1 - zones.relit) ** 2)), typical(lent_root, zones.alike)
    wants = offered.clip(0.7 * beside, 1.2 * beside)  # Donors lie further off, where the focus may differ.
    usual = np.maximum(has, wants)
    marks = own * (np.abs(own) * large(2 / (_STANDS_OUT * usual)) - 2).clip(0, 1)
    grain = own - marks

    ratio, reach = _needed(wants / has, octave, zones.relit * zones.alike), zones.relit * zones.alike
    scale = 1 + reach * (np.minimum(ratio, _MOST_GAIN) - 1)
    if not borrow:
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


def _needed(ratio: np.ndarray, octave: int, where: np.ndarray) -> np.ndarray:
    """The network's own detail is its best guess at the ground, so it changes only where it is plainly off.

    A place must also be off in the way that the shadow is overall. Otherwise it is just other ground.
    """
    if octave < 0:
        return ratio
    error = np.log(ratio if octave == 0 else np.minimum(ratio, 1))
    overall = float(np.average(np.log(ratio), weights=where + 1e-9))
    shared = np.abs(error.clip(min(0, overall), max(0, overall)))
    return np.exp(error * ramp(shared, *np.log(_PLAINLY_OFF[min(octave, 1)])))
