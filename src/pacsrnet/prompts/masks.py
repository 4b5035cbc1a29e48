"""Masks as people draw them, read by one rule for data sets and prompts alike."""

import cv2
import numpy as np

from pacsrnet.errors import InputError

_FAINT = 16
"""Of 255. A smaller difference is noise, not paint."""
_VIVID = 48
"""Of 255. A colour whose channels differ by more is no grey."""


def binarise(
    pixels: np.ndarray, photo: np.ndarray | None = None, shadow: bool = False, name: str = "The mask"
) -> np.ndarray:
    """What a mask marks, as HxW booleans.

    Booleans, and masks within [0, 1], mean what they say. In any other, the marked part is what was painted on the
    background, which may be black, white, a colour, transparent or the photo itself; or what was erased from it.

    Args:
        pixels: HxW, or HxWxC with any alpha last.
        photo: The HxWx3 picture that the mask belongs to.
        shadow: Whether it marks a shadow, so that of two readings the darker one is right.
        name: What to call the mask if it is refused as ambiguous.
    """
    bands, top = np.atleast_3d(pixels), pixels.max(initial=0)
    if top <= 1 and bands.shape[2] in (1, 3):
        return _brightest(bands) >= 0.5
    bands = _eight_bits(bands, 1 if top <= 1 else 255 if top <= 255 else 65535)
    if photo is not None and photo.shape[:2] != bands.shape[:2]:
        photo = None
    shaded = photo if shadow else None

    if bands.shape[2] in (2, 4):
        bands, alpha = bands[..., :-1], bands[..., -1]
        if np.ptp(alpha) >= _FAINT and not (visible := _painted(alpha)).all():
            if not _is_backdrop(bands, visible):
                return _marked_side(visible, shaded, name)
            bands = np.where(visible[..., None], bands, np.median(_some(bands)[_some(visible)], axis=0))
            bands = bands.astype(np.uint8)
        elif top == 255 and bands.max() == 1:
            return _brightest(bands) > 0

    if _is_vivid(bands) and _is_grey_picture(_some(bands), photo):
        return _painted(_chroma(bands))
    if photo is not None and _is_copy(bands, photo):
        return _changes(bands, _eight_bits(photo), name)
    if not _is_drawing(_some(bands)):
        raise InputError(f"{name} looks like a photograph, not a mask. Save the marked part in white on plain black.")
    if _is_vivid(bands):
        return _coloured(bands, shaded, name)
    return _marked_side(_white(_brightest(bands)), shaded, name)


def distance_to(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one in a boolean mask."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)


def _eight_bits(pixels: np.ndarray, full: float | None = None) -> np.ndarray:
    full = full or (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
    if pixels.dtype == np.uint8 and full == 255:
        return pixels
    return (pixels.astype(np.float32) * (255 / full)).round().clip(0, 255).astype(np.uint8)


def _brightest(bands: np.ndarray) -> np.ndarray:
    return np.maximum.reduce([bands[..., band] for band in range(bands.shape[2])])


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _brightest(np.maximum(first, second) - np.minimum(first, second))


def _chroma(bands: np.ndarray) -> np.ndarray:
    return _brightest(bands) - ~_brightest(~bands)


def _is_vivid(bands: np.ndarray) -> bool:
    return bands.shape[2] > 1 and bool(_chroma(bands).max() > _VIVID)


def _is_grey_picture(sample: np.ndarray, photo: np.ndarray | None) -> bool:
    """Whether the mask is mostly a black-and-white copy of a colour photo, so that any colour in it is paint."""
    if photo is None or (grey := _chroma(sample) <= 2).mean() < 0.5:
        return False
    shown = _eight_bits(_some(photo))
    if (_chroma(shown)[grey] > 4).mean() < 0.05:  # The photo is grey there too, so this may be a plain copy.
        return False
    return bool(np.abs(sample.mean(axis=2) - shown.mean(axis=2))[grey].mean() < _FAINT)


def _some(pixels: np.ndarray) -> np.ndarray:
    """An even sample, enough for statistics."""
    return pixels[:: max(1, pixels.shape[0] // 128), :: max(1, pixels.shape[1] // 128)]


def _frame(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _painted(levels: np.ndarray) -> np.ndarray:
    """Where a layer has over half of the brush's strength: the level that most of the paint has, or else its peak."""
    counts = cv2.calcHist([np.ascontiguousarray(levels)], [0], None, [256], [0, 256]).ravel()
    counts[:_FAINT] = 0
    if not counts.any():
        return np.zeros(levels.shape, bool)
    strength = counts.argmax() if counts.max() >= counts.sum() / 2 else np.flatnonzero(counts)[-1]
    return levels > (127 if strength >= 224 else int(strength) // 2)


def _white(grey: np.ndarray) -> np.ndarray:
    """The lighter of a grey drawing's two tones."""
    low, high = grey.min(), grey.max()
    if high - low < _FAINT:
        return grey >= 128
    on_light = np.median(_frame(grey)) > low / 2 + high / 2
    return ~_painted(high - grey) if on_light else _painted(grey - low)


def _coloured(bands: np.ndarray, shaded: np.ndarray | None, name: str) -> np.ndarray:
    ground = np.median(_frame(bands), axis=0).astype(np.uint8)
    paint = _painted(_difference(bands, ground))
    if np.ptp(ground) <= _VIVID:
        return paint
    on_black = paint.any() and np.median(bands[paint], axis=0).max() < _VIVID
    return ~paint if on_black else _marked_side(~paint, shaded, name)


def _marked_side(side: np.ndarray, shaded: np.ndarray | None, name: str) -> np.ndarray:
    """`side`, unless it is the background, which runs along most of the frame and is lighter than a shadow."""
    frame, area = _frame(side).mean(), np.count_nonzero(side) / side.size
    if area == 1 or frame <= 0.2:
        return side
    if shaded is not None and (inside := _some(side)).any() and not inside.all():
        light, near = _some(shaded).mean(axis=2), np.maximum(distance_to(inside), distance_to(~inside)) <= 8
        ratio = (light[near & inside].mean() + 1e-6) / (light[near & ~inside].mean() + 1e-6)
        if not 0.9 < ratio < (1.1 if frame > 0.5 else 1.5):  # It takes more to overrule the frame.
            return side if ratio < 1 else ~side
    if frame <= 0.5:
        return side
    if frame >= 0.7 and area > 0.5:
        return ~side
    raise InputError(
        f"{name} can be read two ways, because either part of it could be the background. "
        "Save it with the marked part in red and the rest in black."
    )


def _tones(bands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's colour as one of a few hundred, and how many pixels have each."""
    tones = ((bands.astype(int) + 16) // 32) @ 9 ** np.arange(bands.shape[-1])
    return tones, np.bincount(tones.ravel())


def _is_drawing(bands: np.ndarray) -> bool:
    """A few flat colours, or greys of which many are the darkest or the lightest."""
    if not _is_vivid(bands):
        grey = bands.max(axis=-1)
        return bool((np.minimum(grey - grey.min(), grey.max() - grey) < _FAINT).mean() >= 0.2)
    counts = np.sort(_tones(bands)[1])
    return bool(counts[-3:].sum() >= 0.8 * counts.sum())


def _is_backdrop(bands: np.ndarray, visible: np.ndarray) -> bool:
    """Whether what is visible is a whole mask by itself, two tones far apart, so that transparency means nothing."""
    if np.count_nonzero(visible) <= visible.size / 2 or not (shown := _some(bands)[_some(visible)]).size:
        return False
    apart = _difference(bands, np.median(shown, axis=0).astype(np.uint8)) * visible
    paint = bands[apart > 64]
    if not paint.size or np.count_nonzero(apart >= _FAINT) > 2 * len(paint):
        return False
    return bool((np.abs(paint - np.median(paint, axis=0)).max(axis=1) < _FAINT).mean() > 0.6)


def _is_copy(bands: np.ndarray, photo: np.ndarray) -> bool:
    """Whether the mask shows the photo, even where it has neither of its two main colours."""
    tones, counts = _tones(_some(bands))
    detail = ~np.isin(tones, np.argsort(counts)[-2:])
    if detail.mean() < 0.005:
        return False
    same = _difference(_some(bands), _eight_bits(_some(photo))) < _FAINT
    return bool(same.mean() > 0.4 and same[detail].mean() > 0.3)


def _changes(copy: np.ndarray, photo: np.ndarray, name: str) -> np.ndarray:
    """What was painted on a copy of the photo, without the specks that saving it as a JPEG adds."""
    change = _difference(copy, photo)
    sample = _some(change)
    noise = max(4, 4 * int(np.quantile(sample, 0.4)))
    if ((sample > 0) & (sample <= noise)).mean() > 0.01:
        change, noise = cv2.medianBlur(change, 5), max(noise, _FAINT)
    count, pieces = cv2.connectedComponents((changed := change > noise).view(np.uint8))
    area = np.bincount(pieces[changed], minlength=count)
    is_paint = np.bincount(pieces[change > 2 * noise], minlength=count) > area / 2
    if area[~is_paint].sum() > area[is_paint].sum() / 4:
        raise InputError(
            f"{name} is a copy of the photo on which the paint cannot be told from other changes. "
            "Save the marked part in white on plain black."
        )
    return is_paint[pieces.astype(np.intp)]
