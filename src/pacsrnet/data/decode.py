"""Reading a dataset's files. Pillow, unlike libvips, is safe in forked loader workers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pacsrnet.errors import InputError
from pacsrnet.files import atomic
from pacsrnet.prompts.masks import binarise

SUFFIXES = (".png", ".jpg", ".jpeg")


def _pixels(path: Path, mode: str) -> np.ndarray:
    try:
        with Image.open(path) as picture:
            ImageOps.exif_transpose(picture, in_place=True)
            if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                deep = np.asarray(picture)
                return np.array(
                    Image.fromarray((deep >> 8 if deep.max() > 255 else deep).astype(np.uint8)).convert(mode)
                )
            return np.array(picture if picture.mode == "L" and mode == "RGBA" else picture.convert(mode))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable picture: {error}") from error


def read_picture(path: Path) -> np.ndarray:
    """HxWx3 uint8 RGB, upright."""
    return _pixels(path, "RGB")


def read_mask(path: Path) -> np.ndarray:
    """HxW booleans, upright."""
    return binarise(_pixels(path, "RGBA"))


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Save a picture, or a boolean mask as 0 and 255."""
    with atomic(path) as scratch:
        Image.fromarray(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels).save(
            scratch, compress_level=3
        )
