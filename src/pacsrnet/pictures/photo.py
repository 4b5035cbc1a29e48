"""Photos as people have them, in and out, with their depth, alpha, colour profile and metadata."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyvips

from pacsrnet.errors import InputError, check_range
from pacsrnet.files import real
from pacsrnet.pictures.decoding import JPEGS, PhotoSource, as_srgb, decode, file_behind
from pacsrnet.pictures.masks import Marks, darker_side, reading
from pacsrnet.pictures.metadata import Metadata


class Format(NamedTuple):
    suffix: str
    options: dict[str, object]
    longest_side: int
    lossy: dict[str, object] | None = None
    """Its options when a quality is given, if it takes one."""


WRITES = {
    **dict.fromkeys(JPEGS, Format(".jpg", {"Q": 95, "subsample_mode": "off"}, 65500, {})),
    ".png": Format(".png", {"compression": 3}, 10**7),
    ".webp": Format(".webp", {"lossless": True, "exact": True, "effort": 1}, 16383, {"effort": 4}),
    **dict.fromkeys((".tif", ".tiff"), Format(".tif", {"compression": "deflate"}, 10**7)),
    ".avif": Format(".avif", {"Q": 90, "effort": 1}, 16384, {"effort": 1}),
}


def check_output(path: Path) -> None:
    if path.suffix.lower() not in WRITES or real(path).is_dir():
        raise InputError(f"Cannot write a picture to {path}. Name a file that ends in {', '.join(WRITES)}.")


def check_quality(quality: int | None) -> None:
    check_range("The quality", quality, 1, 100)


def result_suffix(photo: Path) -> str:
    """A photo's own suffix if that can be written. Otherwise JPEG for a camera's HEIC, and PNG for the rest."""
    if photo.suffix.lower() in WRITES:
        return photo.suffix
    return ".jpg" if photo.suffix.lower().startswith(".h") else ".png"


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: np.ndarray
    """HxWx3 RGB, upright: uint8, uint16, or floats in [0, 1]."""
    alpha: np.ndarray | None = None
    grey: bool = False
    inks: pyvips.Image | None = None
    """The picture as stored, if that is CMYK."""
    path: Path | None = None
    metadata: Metadata = field(default_factory=Metadata)

    @classmethod
    def read(cls, source: PhotoSource, name: str | None = None) -> "Photo":
        """`name` is what errors call it, by default its file."""
        path = file_behind(source)
        bands, metadata, inks = decode(source, name or str(path or "The picture"))
        floats = bands.dtype in (np.float32, np.float64) and bands.min() >= 0 and bands.max() <= 1
        if bands.dtype not in (np.uint8, np.uint16) and not floats:
            raise InputError(f"A picture array must be uint8, uint16 or floats in [0, 1], not this {bands.dtype} one.")
        grey, alpha = bands.shape[2] < 3, bands[..., -1].copy() if bands.shape[2] in (2, 4) else None
        pixels = np.repeat(bands[..., :1], 3, axis=2) if grey else np.ascontiguousarray(bands[..., :3])
        return cls(pixels, alpha, grey, inks, path and real(path), metadata)

    def read_mask(
        self, source: PhotoSource, name: str, marks: Marks | None = None, shadow: bool = False
    ) -> tuple[np.ndarray, Marks | None]:
        """What a mask of this photo marks, as HxW booleans, and which part that is if it is not the usual one.

        Only if the mask is of a `shadow` can the photo settle a doubt.
        """
        bands, (height, width) = decode(source, name).bands, self.pixels.shape[:2]
        if bands.shape[:2] != (height, width):
            raise InputError(f"{name} is {bands.shape[1]}x{bands.shape[0]}, but the picture is {width}x{height}.")
        if self.alpha is not None and bands.shape[2] == 4 and np.array_equal(bands[..., 3], self.alpha):
            painted = (bands[..., :3] != self.pixels).any(axis=2)[self.alpha > 0]
            if 0 < np.count_nonzero(painted) < painted.size / 2:  # A painted copy, whose transparency is the photo's.
                bands = np.where(self.alpha[..., None] > 0, bands[..., :3], self.pixels)
        marked, doubt = reading(bands, self.pixels, name, marks)
        inside = marked if not doubt else darker_side(marked, self.pixels) if shadow else None
        usual, other = doubt or (None, None)
        if inside is None:
            raise InputError(
                f"{name} can be read two ways, because its {usual} part could be the background. Say which part "
                f'marks: put --marks {usual} or --marks {other} after it (in Python, marks="{usual}" or "{other}").'
            )
        if not inside.any():
            raise InputError(f"{name} is empty. It must be white where it marks something, and black elsewhere.")
        return np.ascontiguousarray(inside), None if inside is marked else other

    def encode(self, pixels: np.ndarray, suffix: str, quality: int | None = None) -> bytes:
        """`pixels` as a file's bytes, with all of this photo's properties that the format can hold."""
        check_quality(quality)
        kind = WRITES[suffix.lower()]
        if max(pixels.shape[:2]) > kind.longest_side:
            raise InputError(f"A {suffix} file holds at most {kind.longest_side} pixels a side. Use .png or .tif.")
        image = as_image(pixels, self.alpha, self.grey)
        image = self.metadata.onto(image) if self.inks is None else self._from_cmyk(image, self.inks, kind.suffix)
        if kind.suffix == ".jpg" and self.alpha is not None:
            image = image.flatten(background=65535 if image.format == "ushort" else 255)
        options = kind.options if quality is None or kind.lossy is None else kind.lossy | {"Q": int(quality)}
        content = image.write_to_buffer(kind.suffix, **options)
        return self.metadata.into_png(content) if kind.suffix == ".png" else content

    def _from_cmyk(self, image: pyvips.Image, inks: pyvips.Image, suffix: str) -> pyvips.Image:
        """In the photo's own inks wherever it is unchanged, if the format has CMYK, and otherwise in sRGB."""
        shown = as_srgb(inks)
        image = replace(self.metadata, profile=shown.get("icc-profile-data")).onto(image)
        if suffix not in (".jpg", ".tif") or self.alpha is not None or inks.format != "uchar":
            return image
        if self.metadata.profile is None:
            inked = image.icc_transform("cmyk", embedded=True)
        else:
            inked = Metadata(self.metadata.profile).onto(image.icc_import(embedded=True)).icc_export()
        mixed = (image != shown).bandor().ifthenelse(inked, inks)
        return self.metadata.onto(pyvips.Image.new_from_array(mixed.numpy(), interpretation="cmyk"))


def encode_mask(mask: np.ndarray, suffix: str) -> bytes:
    """HxW booleans, or floats in [0, 1], as the bytes of a grey picture's file."""
    levels = mask[..., None].astype(np.float32)
    return Photo(levels, grey=True).encode(levels, suffix)


def as_image(pixels: np.ndarray, alpha: np.ndarray | None = None, grey: bool = False) -> pyvips.Image:
    bands = pixels[..., :1] if grey else pixels
    bands = bands if alpha is None else np.dstack([bands, alpha])
    bands = (bands * 255).round().astype(np.uint8) if bands.dtype.kind == "f" else bands
    space = ("grey16" if grey else "rgb16") if bands.dtype == np.uint16 else ("b-w" if grey else "srgb")
    return pyvips.Image.new_from_array(bands, interpretation=space)
