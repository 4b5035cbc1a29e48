"""What a mask marks, by one rule for data sets and prompts alike.

Coloured paint marks, and so does paint on transparency or on the photo. In black and white, white marks, and of a
photo with a part erased, what is left. Where either of those two lines most of the frame, it may be the background.
"""

from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np

from pacsrnet.errors import InputError, unknown
from pacsrnet.pictures.regions import distance_to

Marks = Literal["white", "black", "opaque", "transparent"]

_FAINT = 16
"""Of 255. A smaller difference is noise, not paint."""
_VIVID = 48
"""Of 255. A colour whose channels differ by more is no grey."""


class Reading(NamedTuple):
    marked: np.ndarray
    doubt: tuple[Marks, Marks] | None = None
    """If the rest may be meant instead: what `marked` is, and what the rest is."""


def reading(pixels: np.ndarray, photo: np.ndarray | None, name: str, marks: Marks | None = None) -> Reading:
    """`pixels` are HxW, or HxWxC with any alpha last. `marks` is the part that marks, if the user has said so."""
    if marks not in (None, *get_args(Marks)):
        raise unknown("value of marks", str(marks), get_args(Marks))
    bands, top = np.atleast_3d(pixels), pixels.max(initial=0)
    if top <= 1 and bands.shape[2] in (1, 3) and marks in (None, "white", "black"):
        return Reading((_brightest(bands) >= 0.5) ^ (marks == "black"))
    bands = _eight_bits(bands, 1 if top <= 1 else 255 if top <= 255 else 65535)
    photo = _eight_bits(photo) if photo is not None and photo.shape[:2] == bands.shape[:2] else None
    bands, alpha = (bands[..., :-1], bands[..., -1]) if bands.shape[2] in (2, 4) else (bands, None)
    visible = np.ones(bands.shape[:2], bool) if alpha is None else _painted(alpha)
    if marks in ("opaque", "transparent"):
        return Reading(visible ^ (marks == "transparent"))
    if not visible.any():
        return Reading(visible)
    if alpha is not None and not visible.all():
        shown = bands[visible][None]
        if not _is_drawing(shown) or (photo is not None and (_difference(bands, photo)[visible] < _FAINT).all()):
            return _doubted(visible, "opaque", "transparent")
        solid = bands[alpha == alpha.max()][None]
        plain = visible.mean() <= 0.5 or np.ptp(solid, axis=1).max() <= _VIVID or _chroma(solid).min() > _VIVID
        if plain and marks is None:  # Otherwise what shows is a whole mask, with a background of its own.
            return Reading(visible)
        bands = np.where(visible[..., None], bands, np.median(_some(solid), axis=1).astype(np.uint8))
    marked, doubt = _opaque(bands * np.uint8(255) if bands.max() == 1 else bands, photo, name, marks)
    return Reading(marked & visible, doubt)


def darker_side(part: np.ndarray, photo: np.ndarray) -> np.ndarray | None:
    """That part or the rest, whichever is a fifth darker in the photo than the other side of the edge between them."""
    if photo.shape[:2] != part.shape or not (inside := _some(part)).any() or inside.all():
        return None
    light, near = _some(photo).mean(axis=2), np.maximum(distance_to(inside), distance_to(~inside)) <= 8
    own, other = light[near & inside].mean(), light[near & ~inside].mean()
    return part if own < 0.8 * other else ~part if other < 0.8 * own else None


def frame_share(part: np.ndarray) -> float:
    """How much of the picture's frame a boolean mask lines."""
    return float(np.concatenate([part[0], part[-1], part[:, 0], part[:, -1]]).mean())


def _opaque(bands: np.ndarray, photo: np.ndarray | None, name: str, marks: Marks | None) -> Reading:
    if marks is None and photo is not None and _is_copy(bands, photo):
        change = _difference(bands, photo)
        lossy = ((change > 0) & (change <= 4)).mean() > 0.01
        marked = cv2.medianBlur(change, 5) > 2 * _FAINT if lossy else change > 4
        if frame_share(marked) <= 0.5 or _chroma(bands)[marked].mean() > _VIVID:  # Otherwise it may be a cut-out.
            return Reading(marked)
    elif _is_drawing(bands) and marks is not None:
        return Reading(_lighter(~_brightest(~bands)) if marks == "white" else ~_lighter(_brightest(bands)))
    elif _is_drawing(bands):
        if not (coloured := _painted(_chroma(bands), _VIVID)).any():
            return _doubted(_lighter(_brightest(bands)), "white", "black")
        if not coloured.all() or np.ptp(bands, axis=(0, 1)).max() <= _VIVID:
            return Reading(coloured)
    raise InputError(f"{name} is not paint on a plain background. Save the marked part in red, and the rest in black.")


def _doubted(marked: np.ndarray, part: Marks, rest: Marks) -> Reading:
    return Reading(marked, (part, rest) if frame_share(marked) > 0.5 and not marked.all() else None)


def _painted(levels: np.ndarray, least: int = _FAINT) -> np.ndarray:
    """Where a layer has over half of the brush's strength: the level that most of the paint has, or else its peak."""
    counts = cv2.calcHist([np.ascontiguousarray(levels)], [0], None, [256], [0, 256]).ravel()
    counts[:least] = 0
    if not counts.any():
        return np.zeros(levels.shape, bool)
    strength = counts.argmax() if counts.max() >= counts.sum() / 2 else np.flatnonzero(counts)[-1]
    return levels > (127 if strength >= 224 else int(strength) // 2)


def _lighter(grey: np.ndarray) -> np.ndarray:
    """The lighter of a grey drawing's two tones."""
    low, high = grey.min(), grey.max()
    if high - low < _FAINT:
        return grey >= 128
    return ~_painted(high - grey) if frame_share(grey > low / 2 + high / 2) > 0.5 else _painted(grey - low)


def _is_drawing(bands: np.ndarray) -> bool:
    """A few flat colours, or greys of which many are the darkest or the lightest."""
    if _chroma(some := _some(bands)).max() > _VIVID:
        return bool(_main_colours(some, 3).mean() >= 0.8)
    grey = _brightest(some)
    return bool((np.minimum(grey - grey.min(), grey.max() - grey) < _FAINT).mean() >= 0.2)


def _is_copy(bands: np.ndarray, photo: np.ndarray) -> bool:
    """Whether the mask shows the photo where it has neither of its two main colours: exactly, or as a JPEG would."""
    change, detail = _difference(_some(bands), _some(photo)), ~_main_colours(_some(bands), 2)
    return bool(detail.mean() > 0.005 and ((change[detail] == 0).mean() > 0.1 or np.median(change[detail]) < _FAINT))


def _main_colours(bands: np.ndarray, count: int) -> np.ndarray:
    """Where a picture has one of its commonest colours, of a few hundred."""
    tones = ((bands.astype(int) + 16) // 32) @ 9 ** np.arange(bands.shape[-1])
    return np.isin(tones, np.argsort(np.bincount(tones.ravel()))[-count:])


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _brightest(np.maximum(first, second) - np.minimum(first, second))


def _eight_bits(pixels: np.ndarray, full: float | None = None) -> np.ndarray:
    full = full or (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
    if pixels.dtype == np.uint8 and full == 255:
        return pixels
    return (pixels.astype(np.float32) * (255 / full)).round().clip(0, 255).astype(np.uint8)


def _brightest(bands: np.ndarray) -> np.ndarray:
    return np.maximum.reduce([bands[..., band] for band in range(bands.shape[2])])


def _chroma(bands: np.ndarray) -> np.ndarray:
    return _brightest(bands) - ~_brightest(~bands)


def _some(pixels: np.ndarray) -> np.ndarray:
    """An even sample, enough for statistics."""
    return pixels[:: max(1, pixels.shape[0] // 128), :: max(1, pixels.shape[1] // 128)]
