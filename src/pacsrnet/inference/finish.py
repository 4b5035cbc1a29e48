"""Finish: from the network's small answer to the photo's own pixels, with no trace of the shadow's edge or noise."""

import math
from collections.abc import Iterator
from itertools import pairwise

import cv2
import numpy as np

from pacsrnet.inference.casts import evened
from pacsrnet.inference.donors import Donors
from pacsrnet.inference.edits import Patch, Place, place_of
from pacsrnet.inference.grain import Zones, regrained
from pacsrnet.inference.lift import enlarged, lifted
from pacsrnet.inference.lines import with_lines
from pacsrnet.inference.regions import blurred, local_mean, ramp
from pacsrnet.inference.relight import Relit
from pacsrnet.inference.settings import Settings
from pacsrnet.pictures.view import View, white

_STRIP_PIXELS = 2**22
"""A larger patch is finished in strips, to bound the memory."""
_OVERLAP = 8
"""What a strip sees beyond itself, in the view's pixels."""
_MOST_DARKER = 0.2
"""The share that a pixel may lose where ground is lifted, as noise or a camera's halo. Elsewhere none may darken."""


def finish(relit: Relit, pixels: np.ndarray, subject: np.ndarray | None, grey: bool, settings: Settings) -> Patch:
    """The photo's new pixels. Those of `subject`, which are booleans at the photo's size, stay bit for bit."""
    relit = with_lines(relit) if settings.keep_lines else relit
    relit = evened(relit) if settings.match_colour else relit
    view, full = relit.view, white(pixels)
    cells = place_of(relit.support > 0, 3)
    place = _in_photo(cells, view)
    patch = Patch(place, pixels[place].copy(), np.zeros(pixels[place].shape[:2], np.float32))
    donors = Donors.find(relit) if settings.match_grain else None
    zones = None if donors is None else _zones(relit, donors)
    for own, seen in _strips(cells, view):
        around = _in_photo(seen, view)
        before = pixels[around].astype(np.float32) * np.float32(1 / full)
        after = lifted(relit, around, before)
        if donors is not None and zones is not None and donors.shifts:
            here = Zones(*(np.ascontiguousarray(zone[seen]) for zone in zones))
            after += regrained(
                _without_subject(relit, around, after), donors.detail(pixels, around), here, settings.borrow
            )
        may_lose = enlarged(_MOST_DARKER * ramp(relit.depth, 0.05, 0.3), view, around)
        after = np.maximum(after, before * (1 - may_lose[..., None]))
        if grey:
            after = cv2.transform(after, np.full((3, 3), 1 / 3))

        strip = _in_photo(own, view)
        weight = enlarged(relit.support, view, strip)
        if subject is not None:
            weight[subject[strip]] = 0
        inner, target = _within(strip, around), _within(strip, place)
        blend = cv2.blendLinear(before[inner], after[inner], 1 - weight, weight).clip(0, 1)
        new = (np.rint(blend * np.float32(full)) if full > 1 else blend).astype(pixels.dtype)
        patch.pixels[target] = cv2.copyTo(new, (weight > 0).view(np.uint8), pixels[strip].copy())
        patch.mask[target] = enlarged(relit.mask, view, strip).clip(0.02, 1) * (weight > 0)
    return patch


def _zones(relit: Relit, donors: Donors) -> Zones:
    around = np.ones((3, 3), np.uint8)
    step = cv2.morphologyEx(relit.lift, cv2.MORPH_GRADIENT, around)
    seam = ramp(step, 0.08 + 0.1 * relit.depth, 0.16 + 0.2 * relit.depth)
    void = ramp(cv2.dilate(relit.before.max(axis=2), around), 14 / 255, 4 / 255) * ramp(relit.lift, 0.5, 1)
    void = np.maximum(void, cv2.dilate(void, np.ones((5, 5), np.uint8)) * seam)
    ground = 1 - cv2.dilate(relit.subject, around)
    return Zones(relit.amount, blurred(seam, 0.6), blurred(void, 1), ground, donors.likeness)


def _without_subject(relit: Relit, place: Place, picture: np.ndarray) -> np.ndarray:
    """The picture with smooth ground in the subject's place, whose outline would otherwise count as detail."""
    if not relit.subject.any():
        return picture
    cover = cv2.dilate(relit.subject, np.ones((3, 3), np.uint8))
    ground, cover = (
        enlarged(maps, relit.view, place) for maps in (local_mean(relit.after, (1 - cover) ** 4, 2), cover)
    )
    return cv2.blendLinear(picture, ground, 1 - cover, cover)


def _strips(cells: Place, view: View) -> Iterator[tuple[Place, Place]]:
    """Places in the view's pixels: each strip, and the strip with its overlap."""
    rows, columns = cells
    size = (
        (rows.stop - rows.start) * (columns.stop - columns.start) * view.width * view.height / view.columns / view.rows
    )
    count = min(math.ceil(size / _STRIP_PIXELS), rows.stop - rows.start)
    bounds = np.linspace(rows.start, rows.stop, count + 1).round().astype(int).tolist()
    for top, bottom in pairwise(bounds):
        seen = slice(max(rows.start, top - _OVERLAP), min(rows.stop, bottom + _OVERLAP))
        yield (slice(top, bottom), columns), (seen, columns)


def _in_photo(cells: Place, view: View) -> Place:
    rows, columns = cells
    top, bottom = (view.top + round(at * view.height / view.rows) for at in (rows.start, rows.stop))
    left, right = (view.left + round(at * view.width / view.columns) for at in (columns.start, columns.stop))
    return slice(top, bottom), slice(left, right)


def _within(inner: Place, outer: Place) -> Place:
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
    return rows, columns
