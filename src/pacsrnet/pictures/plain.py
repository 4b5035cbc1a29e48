"""Reading a dataset's files. Pillow, unlike libvips, is safe in forked loader workers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pacsrnet.errors import InputError
from pacsrnet.files import atomic
from pacsrnet.pictures.masks import darker_side, frame_share, reading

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
    """HxW booleans, upright. `shadow` says that it marks shadows."""
    marked, doubt = reading(_pixels(path, "RGBA", "L"), photo, str(path))
    if doubt is None:
        return marked
    if shadow and photo is not None and (darker := darker_side(marked, photo)) is not None:
        return darker
    if frame_share(marked) >= 0.7 and marked.mean() > 0.5:  # No subject that casts a shadow in view is so large.
        return ~marked
    raise InputError(f"{path} can be read two ways. Save the marked part in red, and the rest in black.")


def read_shadow(path: Path, photo: np.ndarray | None) -> np.ndarray:
    """A pair's own shadow mask. Of plain black and white it takes the white, however much of the frame that is.

    The pair shows which side is the shadow better than the photo alone can, so the scan settles that.
    """
    pixels = _pixels(path, "RGBA", "L")
    grey = pixels if pixels.ndim == 2 else pixels[..., 0]
    plain = pixels.ndim == 2 or (pixels[..., 3].min() == 255 and all((pixels[..., n] == grey).all() for n in (1, 2)))
    some = grey[::4, ::4]
    if plain and grey.min() == 0 and grey.max() == 255 and ((some < 16) | (some >= 240)).mean() > 0.5:
        return grey >= 128
    return read_mask(path, photo, shadow=True)


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Save a picture, or a boolean mask as 0 and 255."""
    levels = pixels * np.uint8(255) if pixels.dtype == bool else pixels
    with atomic(path) as scratch:
        Image.fromarray(levels).save(scratch, compress_level=3)
