"""What the ground and the backdrop are covered with."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.decode import read_picture
from pacsrnet.data.scenes.subjects import paint

SIDE = 256


@lru_cache(maxsize=64)
def _noise(number: int) -> np.ndarray:
    """One of a fixed family of fractal noises, from smooth to grainy, with unit variance."""
    rng = np.random.default_rng(number)
    slope, total = rng.uniform(-0.4, 0.7), np.zeros((SIDE, SIDE), np.float32)
    for cells in (4, 8, 16, 32, 64, 128):
        octave = rng.standard_normal((cells, cells), np.float32) * cells**-slope
        total += cv2.resize(octave, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    return (total - total.mean()) / total.std()


def noise(rng: np.random.Generator, size: int = SIDE) -> np.ndarray:
    field = _noise(int(rng.integers(64)))
    return field if size == SIDE else cv2.resize(field, (size, size), interpolation=cv2.INTER_LINEAR)


def _earth(rng: np.random.Generator) -> tuple[float, float, float]:
    """The colour of concrete, asphalt, sand, soil or grass, and now and then of paint."""
    hue = rng.uniform(0.03, 0.3) if rng.random() < 0.8 else rng.random()
    return colorsys.hsv_to_rgb(hue, 0.6 * rng.random() ** 1.8, rng.uniform(0.35, 0.95))


def _plain(rng: np.random.Generator) -> np.ndarray:
    grain = 1 + noise(rng) * (0.16 * rng.random() ** 1.5)
    texture = cv2.merge([cv2.convertScaleAbs(grain, alpha=255 * value) for value in _earth(rng)])
    if rng.random() < 0.35:  # Slabs, bricks or planks.
        joint = rng.uniform(0.5, 0.95)
        for lines in (texture, texture.swapaxes(0, 1))[: rng.integers(1, 3)]:
            every = rng.integers(10, 70)
            lines[::every] = lines[::every] * joint
    return texture


@lru_cache(maxsize=1536)
def _photo(path: Path) -> np.ndarray:
    return cv2.resize(read_picture(path), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _material(rng: np.random.Generator, photos: Sequence[Path]) -> np.ndarray:
    if not photos or rng.random() < 0.2:
        return _plain(rng)
    photo = _photo(photos[int(rng.integers(len(photos)))])
    mean = np.array(cv2.mean(photo)[:3]) + 1
    colour = 255 * np.array(_earth(rng)) if rng.random() < 0.4 else mean * rng.uniform(100, 200) / mean.max()
    contrast = rng.uniform(0.3, 1.1)
    return cv2.transform(photo, np.column_stack([np.diag(contrast * colour / mean), (1 - contrast) * colour]))


def surface(rng: np.random.Generator, photos: Sequence[Path], clutter: int = 0) -> np.ndarray:
    """A texture with borders, road marks, dark patches that are no shadow, and up to `clutter` panels and bars."""
    texture = _material(rng, photos)
    if rng.random() < 0.3:  # A second material, as where a lawn meets a path.
        start = rng.integers(SIDE)
        band = slice(start, start + rng.integers(20, SIDE // 2))
        texture[band] = _material(rng, photos)[band]
    marked = texture.copy()
    for _ in range(rng.integers(3)):
        start, end = rng.integers(SIDE, size=(2, 2)).tolist()
        cv2.line(marked, start, end, [255 * value for value in paint(rng)], int(rng.integers(1, 5)), cv2.LINE_AA)
    for _ in range(rng.integers(4)):
        centre, colour = rng.integers(SIDE, size=2), [110 * value for value in _earth(rng)]
        if rng.random() < 0.5:
            cv2.ellipse(marked, (centre.tolist(), rng.uniform(5, 36, 2).tolist(), 180 * rng.random()), colour, -1)
        else:
            cv2.fillPoly(marked, [(centre + rng.normal(0, 9, (6, 2))).astype(np.int32)], colour, cv2.LINE_AA)
    for _ in range(rng.integers(clutter + 1)):
        corner, sides = rng.integers(SIDE, size=2), 2 * 45 ** rng.random(2)
        colour = [255 * value for value in paint(rng)]
        cv2.rectangle(marked, corner.tolist(), (corner + sides).astype(int).tolist(), colour, cv2.FILLED)
    cover = rng.uniform(0.55, 1)
    return cv2.addWeighted(marked, cover, texture, 1 - cover, 0)
