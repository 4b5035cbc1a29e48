"""New pixels for a part of the photo: the network's small answer at full size, or the original put back."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.inference.finish.grain import Donors
from pacsrnet.inference.finish.relight import Relit, matte
from pacsrnet.inference.finish.traces import evened, with_lines
from pacsrnet.inference.settings import Settings
from pacsrnet.pictures.regions import Place, distance_to, place_of, ramp, within
from pacsrnet.pictures.view import View, white

_STRIP_PIXELS = 2**22
"""A larger patch is finished in strips, to bound the memory."""
_OVERLAP = 8
"""What a strip sees beyond itself, in the view's pixels."""
_MOST_DARKER = 0.2
"""The share that a pixel may lose where ground is lifted, as noise or a camera's halo. Elsewhere none may darken."""


class Patch(NamedTuple):
    """A part of the photo after a step. It holds no more than that, so a session can keep many."""

    place: Place
    pixels: np.ndarray
    mask: np.ndarray
    """Above zero wherever a pixel may have changed."""


def finish(
    relit: Relit, pixels: np.ndarray, subject: np.ndarray, grey: bool, settings: Settings, rough: bool = False
) -> Patch:
    """The photo's new pixels. Those of `subject`, in booleans of its size, stay. A `rough` one gets a matte."""
    relit = with_lines(relit) if settings.keep_lines else relit
    relit = evened(relit) if settings.match_colour else relit
    donors = Donors(relit) if settings.match_grain else None
    view, full, cells = relit.view, white(pixels), place_of(relit.support > 0, 3)
    place = view.place(cells)
    patch = Patch(place, pixels[place].copy(), np.zeros(pixels[place].shape[:2], np.float32))
    for own, seen in _strips(cells, view):
        around = view.place(seen)
        before = pixels[around].astype(np.float32) * np.float32(1 / full)
        after = relit.lifted(around, before)
        if donors and donors.shifts:
            after += donors.regrained(after, pixels, seen, settings.borrow)
        may_lose = view.enlarged(_MOST_DARKER * ramp(relit.depth, 0.05, 0.3), around)
        after = np.maximum(after, before * (1 - may_lose[..., None]))
        if grey:
            after = cv2.transform(after, np.full((3, 3), 1 / 3))
        if rough and (near := subject[around]).any():
            part = place_of(near, round(5 * max(1, view.width / view.columns)))
            matte(relit, within(around, part), before[part], after[part], near[part])

        strip = view.place(own)
        weight = view.enlarged(relit.support, strip)
        weight[subject[strip]] = 0
        inner, target = (slice(strip[0].start - rows.start, strip[0].stop - rows.start) for rows, _ in (around, place))
        blend = cv2.blendLinear(before[inner], after[inner], 1 - weight, weight).clip(0, 1)
        new = (np.rint(blend * np.float32(full)) if full > 1 else blend).astype(pixels.dtype)
        patch.pixels[target] = cv2.copyTo(new, (weight > 0).view(np.uint8), pixels[strip].copy())
        patch.mask[target] = view.enlarged(relit.mask, strip).clip(0.02, 1) * (weight > 0)
    return patch


def restored(patch: Patch, kept: np.ndarray, pixels: np.ndarray) -> Patch:
    """The patch with the photo's `pixels` in all of `kept`, fading over `kept_edge` or half a piece's radius."""
    edge, place = kept_edge(kept), patch.place
    around = tuple(slice(max(0, each.start - edge), each.stop + edge) for each in place)
    if not kept[around].any():
        return patch
    inner = tuple(slice(own.start - wide.start, own.stop - wide.start) for own, wide in zip(place, around, strict=True))
    distance, labels = cv2.distanceTransformWithLabels((~(near := kept[around])).view(np.uint8), cv2.DIST_L2, 3)
    piece = labels.astype(np.intp)
    np.maximum.at(radius := np.zeros(piece.max() + 1, np.float32), piece[near], distance_to(~near)[near])
    nearness = np.clip(1 - distance[inner] / (radius / 2).clip(3, edge)[piece[inner]], 0, 1)
    weight, part = nearness * nearness * (3 - 2 * nearness), patch.pixels.copy()
    where = (weight > 0) & (patch.mask > 0)
    part[where] = mixed(part[where], pixels[place][where], weight[where, None])
    return Patch(place, part, patch.mask * (1 - weight))


def kept_edge(kept: np.ndarray) -> int:
    """A two-hundredth of the photo's size."""
    return max(3, round(kept.size**0.5 / 200))


def is_slight(patch: Patch, pixels: np.ndarray) -> bool:
    """Whether under a twentieth of its shadow gains 3% of light."""
    step = np.s_[:: 1 + patch.mask.shape[0] // 256, :: 1 + patch.mask.shape[1] // 256]
    before, after = (each[step][patch.mask[step] > 0.3].mean(axis=1) for each in (pixels[patch.place], patch.pixels))
    return bool((after > 1.03 * before + white(pixels) / 255).sum() <= len(before) / 20)


def mixed(before: np.ndarray, after: np.ndarray, share: np.ndarray | np.float32) -> np.ndarray:
    """`share` of the way from one set of pixels to another, in their type, and exact at 0 and 1."""
    blend = before * (1 - share) + after * share
    return (blend.round() if white(before) > 1 else np.where(before == after, before, blend)).astype(before.dtype)


def _strips(cells: Place, view: View) -> Iterator[tuple[Place, Place]]:
    """Places in the view's pixels: each strip, and the strip with its overlap."""
    rows, columns = cells
    height, width = rows.stop - rows.start, columns.stop - columns.start
    count = min(math.ceil(height * width * view.width * view.height / view.columns / view.rows / _STRIP_PIXELS), height)
    bounds = np.linspace(rows.start, rows.stop, count + 1).round().astype(int).tolist()
    for top, bottom in pairwise(bounds):
        seen = slice(max(rows.start, top - _OVERLAP), min(rows.stop, bottom + _OVERLAP))
        yield (slice(top, bottom), columns), (seen, columns)
