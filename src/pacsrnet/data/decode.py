"""Reading a dataset's files. Pillow, unlike libvips, is safe in forked loader workers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pacsrnet.errors import InputError
from pacsrnet.files import atomic
from pacsrnet.prompts.masks import binarise

SUFFIXES = (".png", ".jpg", ".jpeg")


def _pixels(path: Path, *modes: str) -> np.ndarray:
    """In the file's own mode if that is one of `modes`, or else in the first."""
    try:
        with Image.open(path) as file:
            ImageOps.exif_transpose(file, in_place=True)
            picture: Image.Image = file
            if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                deep = np.asarray(picture)
                picture = Image.fromarray((deep >> 8 if deep.max() > 255 else deep).astype(np.uint8))
            kept = picture.mode in modes and "transparency" not in picture.info
            return np.array(picture if kept else picture.convert(modes[0]))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable picture: {error}") from error


def read_picture(path: Path) -> np.ndarray:
    """HxWx3 uint8 RGB, upright."""
    return _pixels(path, "RGB")


def read_rgba(path: Path) -> np.ndarray:
    """HxWx4 uint8, upright."""
    return _pixels(path, "RGBA")


def read_mask(path: Path, photo: np.ndarray | None = None, shadow: bool = False) -> np.ndarray:
    """HxW booleans, upright, by the rule of `binarise`."""
    return binarise(_pixels(path, "RGBA", "L"), photo, shadow, name=str(path))


def read_shadow(path: Path, photo: np.ndarray | None) -> np.ndarray:
    """A pair's own shadow mask. Of plain black and white it takes the white, however much of the frame that is.

    The pair shows which side is the shadow better than the photo alone can, so the scan settles that.
    """
    pixels = _pixels(path, "RGBA", "L")
    grey = pixels if pixels.ndim == 2 else pixels[..., 0]
    plain = pixels.ndim == 2 or (pixels[..., 3].min() == 255 and all((pixels[..., n] == grey).all() for n in (1, 2)))
    if plain and grey.min() == 0 and grey.max() == 255 and _is_two_toned(grey):
        return grey >= 128
    return binarise(pixels, photo, shadow=True, name=str(path))


def _is_two_toned(grey: np.ndarray) -> bool:
    some = grey[::4, ::4]
    return bool(((some < 16) | (some >= 240)).mean() > 0.5)


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Save a picture, or a boolean mask as 0 and 255."""
    with atomic(path) as scratch:
        Image.fromarray(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels).save(
            scratch, compress_level=3
        )
