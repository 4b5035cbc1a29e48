"""Where a mask lies, its connected pieces, and averages over it."""

import cv2
import numpy as np

Place = tuple[slice, slice]
"""Rows and columns of a picture."""


def place_of(mask: np.ndarray, margin: int = 0) -> Place:
    """The rows and columns that hold a boolean mask, with a margin as far as the picture goes."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (
        slice(max(0, y - margin), min(mask.shape[0], y + height + margin)),
        slice(max(0, x - margin), min(mask.shape[1], x + width + margin)),
    )


def within(place: Place, part: Place) -> Place:
    """A part of a place, in the picture's own rows and columns."""
    rows, columns = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(place, part, strict=True))
    return rows, columns


def distance_to(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one in a boolean mask."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)


def pieces_with(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected pieces of a boolean mask that hold one of the seeds."""
    _, labels = cv2.connectedComponents(mask.view(np.uint8))
    return np.isin(labels, np.asarray(labels)[seeds & mask])


def pieces_under(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The connected pieces of a boolean mask under the points (N x 2, as x and y)."""
    x, y = points.round().astype(int).clip(0, np.array(mask.shape[::-1]) - 1).T
    seeds = np.zeros_like(mask)
    seeds[y, x] = True
    return pieces_with(mask, seeds)


def is_background(mask: np.ndarray, cut: bool = False) -> bool:
    """Ground, sky and walls fill a picture, cross it or line its frame. A subject that is `cut` does the last too."""
    down, across = (max(1, round(0.04 * side)) for side in mask.shape)
    edges = mask[:down].any(0), mask[-down:].any(0), mask[:, :across].any(1), mask[:, -across:].any(1)
    lines = np.mean([edge.mean() for edge in edges]) > 0.2
    return bool(mask.mean() > 0.6 or mask.any(axis=0).mean() > 0.98 or (lines and not cut))


def shadow_area(mask: np.ndarray, peak: float = 0.5) -> np.ndarray:
    """The pieces of a soft mask that somewhere reach `peak`, out to their faint fringes."""
    return pieces_with(mask > 0.1, mask >= peak)


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values.astype(np.float32, copy=False), (0, 0), sigma)


def local_mean(values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """The weighted mean of H x W (x C) values around each pixel. Where there is little weight, it looks further."""
    weights = weights.astype(np.float32)
    sums = np.dstack([np.atleast_3d(values) * weights[..., None], weights])
    step = max(1, int(sigma / 1.5))
    sums = blurred(shrunk(sums, step), sigma / step)
    wider = cv2.resize(blurred(shrunk(sums, 4), sigma / step), sums.shape[1::-1])
    sums = sums + 0.05 * wider + 1e-3 * sums.mean(axis=(0, 1))
    return cv2.resize(sums[..., :-1] / (sums[..., -1:] + 1e-12), weights.shape[::-1])


def shrunk(values: np.ndarray, factor: int) -> np.ndarray:
    rows, columns = (max(1, side // factor) for side in values.shape[:2])
    return cv2.resize(values, (columns, rows), interpolation=cv2.INTER_AREA)


def ramp(values: np.ndarray, zero: float | np.ndarray, one: float | np.ndarray) -> np.ndarray:
    """0 where the values are `zero` and 1 where they are `one`, linear between and flat beyond."""
    return np.clip((values - zero) / (one - zero), 0, 1).astype(np.float32)
