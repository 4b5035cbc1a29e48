"""What scenes are dressed with: generated ground and walls, and the user's own pictures."""

import colorsys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.config import ScenesConfig
from pacsrnet.data.scenes.subjects import paint
from pacsrnet.errors import InputError
from pacsrnet.files import files_in
from pacsrnet.pictures.plain import SUFFIXES, read_picture, read_rgba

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


def plain(rng: np.random.Generator) -> np.ndarray:
    grain = 1 + noise(rng) * (0.16 * rng.random() ** 1.5)
    texture = cv2.merge([cv2.convertScaleAbs(grain, alpha=255 * value) for value in _earth(rng)])
    if rng.random() < 0.35:  # Slabs, bricks or planks.
        joint = rng.uniform(0.5, 0.95)
        for lines in (texture, texture.swapaxes(0, 1))[: rng.integers(1, 3)]:
            every = rng.integers(10, 70)
            lines[::every] = lines[::every] * joint
    return texture


@lru_cache(maxsize=1536)
def square_photo(path: Path, side: int = SIDE) -> np.ndarray:
    return cv2.resize(read_picture(path), (side, side), interpolation=cv2.INTER_AREA)


def _material(rng: np.random.Generator, photos: Sequence[Path]) -> np.ndarray:
    if not photos or rng.random() < 0.2:
        return plain(rng)
    photo = square_photo(one_of(rng, photos))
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


def _painted(rng: np.random.Generator, texture: np.ndarray, where: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """`texture` under a grainy coat of `colour`, as thick as `where` says, from 0 to 1."""
    grain = 1 + noise(rng, len(texture)) * np.float32(0.35 * rng.random())
    coat = cv2.merge([cv2.convertScaleAbs(grain, alpha=value) for value in colour])
    return cv2.blendLinear(coat, texture, where, 1 - where)


def _blotches(rng: np.random.Generator, level: float, size: int = SIDE) -> np.ndarray:
    return np.clip((noise(rng, size) - np.float32(level)) * np.float32(rng.uniform(2, 8)), 0, 1)


def stained(rng: np.random.Generator, texture: np.ndarray) -> np.ndarray:
    """The texture at another exposure, often with puddles, weeds or litter."""
    if rng.random() < 0.4:
        where = _blotches(rng, rng.uniform(0.8, 2.2)) * np.float32(rng.uniform(0.3, 1))
        texture = _painted(rng, texture, where, rng.uniform(60, 255) * np.array(_earth(rng)))
    return cv2.convertScaleAbs(texture, alpha=rng.uniform(0.75, 1.3))


def backdrop(rng: np.random.Generator, photos: Sequence[Path], distance: float) -> np.ndarray:
    """A wall, a shop front, or from afar foliage under a sky. Its first row stands on the ground."""
    texture = surface(rng, photos, clutter=40 if rng.random() < 0.7 else 200 if distance > 2 else 0)
    look = rng.random()
    if look < 0.4:  # Dark panes between frames.
        left, sill, pane = 0, rng.integers(3, 50), np.array(paint(rng)) * rng.uniform(30, 160)
        glazed = texture.copy()
        while left < SIDE:
            width = rng.integers(6, 45)
            glazed[sill : rng.integers(90, SIDE), left : left + width] = pane * rng.uniform(0.6, 1.4)
            left += int(width + rng.integers(3, 30))
        texture = cv2.addWeighted(glazed, 0.85, texture, 0.15, 0)
    elif look < 0.8 and distance > 2:
        texture[rng.integers(10, 120) :] = 255 * np.array(colorsys.hsv_to_rgb(0.58, 0.5 * rng.random(), 0.9))
        leaves = colorsys.hsv_to_rgb(rng.uniform(0.15, 0.35), rng.uniform(0.2, 0.7), rng.uniform(0.08, 0.45))
        texture = _painted(rng, texture, _blotches(rng, rng.uniform(-1, 0.7)), 255 * np.array(leaves))
    return cv2.convertScaleAbs(texture, alpha=rng.uniform(0.7, 1.25))


def patterned(rng: np.random.Generator, subjects: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """The subjects, which stand on black, with prints and patches in other colours."""
    for _ in range(rng.integers(3)):
        where = _blotches(rng, rng.uniform(0.4, 1.5), len(cover)) * (cover > 0.99) * np.float32(rng.uniform(0.4, 1))
        subjects = _painted(rng, subjects, where, 255 * np.array(paint(rng)))
    return subjects


def one_of(rng: np.random.Generator, files: Sequence[Path]) -> Path:
    return files[int(rng.integers(len(files)))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def happens(rate: float, rng: np.random.Generator) -> bool:
    """A rate of 0 draws no number, so a new rate leaves the samples of runs without it as they were."""
    return rate > 0 and rng.random() < rate


def sometimes(rng: np.random.Generator, chance: float, low: float, high: float) -> float:
    """A uniform draw with this chance, or else zero."""
    return rng.uniform(low, high) if rng.random() < chance else 0.0


@dataclass(frozen=True, eq=False)
class Assets:
    """The user's pictures. Every kind is optional."""

    textures: Sequence[Path] = ()
    """Close views of ground and walls."""
    grounds: Sequence[Path] = ()
    """The shadow-free pictures of real training pairs."""
    cutouts: Sequence[Path] = ()
    """People and things on a transparent background."""
    backdrops: Sequence[Path] = ()
    """Any photos, to stand behind the subjects."""

    @classmethod
    def checked(cls, config: ScenesConfig) -> "Assets":
        """Those in the configured folders. Each is read once here, so that no bad file stops a run half way."""
        return cls(
            textures=_pictures("textures", config.textures, SUFFIXES, read_picture),
            cutouts=_pictures("cutouts", config.cutouts, (".png", ".webp"), read_cutout.__wrapped__),
            backdrops=_pictures("backdrops", config.backdrops, (*SUFFIXES, ".webp"), read_picture),
        )


def _pictures(key: str, folder: str | None, suffixes: Sequence[str], read: Callable[[Path], object]) -> list[Path]:
    if folder is None:
        return []
    files = files_in(Path(folder), suffixes) if Path(folder).is_dir() else []
    if not files:
        raise InputError(f"data.scenes.{key}: {folder} is not a folder of pictures ({', '.join(suffixes)}).")
    with ThreadPoolExecutor(8) as pool:
        for _ in pool.map(read, files):
            pass
    return files


@lru_cache(maxsize=2048)
def read_cutout(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The RGBA pixels of the cut-out's bounding box, and the outline of its largest piece as N x 2 (x, y)."""
    pixels = read_rgba(path)
    solid = pixels[..., 3] >= 128
    if solid.all():
        raise InputError(f"{path} has no transparent background, so it is not a cut-out.")
    x, y, width, height = cv2.boundingRect(solid.view(np.uint8))
    pixels = pixels[y : y + height, x : x + width].copy()
    if (longest := max(width, height)) > SIDE:
        sides = [-(-side * SIDE // longest) for side in (width, height)]
        pixels = cv2.resize(pixels, sides, interpolation=cv2.INTER_AREA)
    if not (solid := pixels[..., 3] >= 128).any():
        raise InputError(f"{path} is all transparent, or nearly so.")
    outlines, _ = cv2.findContours(solid.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return pixels, cv2.approxPolyDP(max(outlines, key=len), 0.8, closed=True)[:, 0].astype(float)
