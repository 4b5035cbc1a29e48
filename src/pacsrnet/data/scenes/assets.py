"""The user's pictures that scenes are dressed with. Every kind is optional."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.config import ScenesConfig
from pacsrnet.data.scenes.world import Camera
from pacsrnet.errors import InputError
from pacsrnet.files import files_in
from pacsrnet.pictures.plain import SUFFIXES, read_picture, read_rgba


@dataclass(frozen=True, eq=False)
class Assets:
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


_LONGEST_SIDE = 256


@lru_cache(maxsize=2048)
def read_cutout(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The RGBA pixels of the cut-out's bounding box, and the outline of its largest piece as N x 2 (x, y)."""
    pixels = read_rgba(path)
    solid = pixels[..., 3] >= 128
    if solid.all():
        raise InputError(f"{path} has no transparent background, so it is not a cut-out.")
    x, y, width, height = cv2.boundingRect(solid.view(np.uint8))
    pixels = pixels[y : y + height, x : x + width].copy()
    if (longest := max(width, height)) > _LONGEST_SIDE:
        sides = [-(-side * _LONGEST_SIDE // longest) for side in (width, height)]
        pixels = cv2.resize(pixels, sides, interpolation=cv2.INTER_AREA)
    if not (solid := pixels[..., 3] >= 128).any():
        raise InputError(f"{path} is all transparent, or nearly so.")
    outlines, _ = cv2.findContours(solid.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return pixels, cv2.approxPolyDP(max(outlines, key=len), 0.8, closed=True)[:, 0].astype(float)


@dataclass(frozen=True)
class Standee:
    """A cut-out that stands upright on the ground and faces the camera."""

    pixels: np.ndarray
    foot: np.ndarray
    unit: float
    """The length that one of its pixels covers."""
    slices: np.ndarray
    """4 x N x 3: copies of its outline, which together cast about the shadow of a solid body."""

    @classmethod
    def random(cls, rng: np.random.Generator, path: Path, foot: np.ndarray, sun: np.ndarray) -> "Standee":
        pixels, outline = read_cutout(path)
        rows, columns = pixels.shape[:2]
        unit, facing = rng.uniform(0.75, 1.2) / max(rows, 0.75 * columns), int(rng.choice([-1, 1]))
        right, up, away = np.eye(3)
        across, height = facing * unit * (outline[:, :1] - columns / 2), unit * (rows - outline[:, 1:]) * up
        thickness = rng.uniform(0.08, 0.22) * unit * min(rows, columns) * away
        slices = [across * right + height + depth * thickness for depth in (-0.3, 0.5, 1.3)]
        # A sun from the side would see those three edge on, so a narrower one is turned towards it.
        sideways = np.cross(up, sun) / np.hypot(sun[0], sun[2]) * min(1, 0.4 * rows / columns)
        slices.append(across * sideways + height + 0.5 * thickness)
        return cls(np.ascontiguousarray(pixels[:, ::facing]), foot, unit, np.stack(slices) + foot)

    def drawn(self, camera: Camera, pitch: float, size: int) -> np.ndarray:
        """Its RGBA pixels in the camera's picture. A camera that looks down by `pitch` radians shortens it."""
        foot, beside = camera.project(np.array([self.foot, self.foot + np.array([self.unit, 0, 0])])) * size
        scale = np.linalg.norm(beside - foot) * np.array([1, (1 + np.cos(pitch)) / 2])
        rows, columns = self.pixels.shape[:2]
        corner = foot - scale * (columns / 2, rows - 2)  # Sunk a little, so that it meets its shadow.
        return cv2.warpAffine(self.pixels, np.column_stack([np.diag(scale), corner]), (size, size))
