"""Photos as people have them, in and out, with their depth, alpha, colour profile and EXIF."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pi_heif
import pyvips
from PIL import Image, ImageOps

from pacsrnet.errors import InputError
from pacsrnet.files import write_bytes

MAX_MEGAPIXELS = 120
READS = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif")
_JPEG, _TIFF = {"Q": 95, "subsample_mode": "off"}, {"compression": "deflate"}
WRITES: dict[str, Mapping[str, object]] = {
    **dict.fromkeys((".jpg", ".jpeg"), _JPEG),
    **dict.fromkeys((".tif", ".tiff"), _TIFF),
    ".png": {"compression": 3},
    ".webp": {"lossless": True, "exact": True, "effort": 1},
}
_LOADERS = ("jpeg", "uhdr", "png", "webp", "tiff")
_STALE = ("jpeg-thumbnail-data", "exif-ifd1-", "gainmap", "palette", "bits-per-sample")
"""Metadata that describes the old pixels. A thumbnail would still show the shadow."""

PhotoSource = str | os.PathLike[str] | Image.Image | np.ndarray

pyvips.cache_set_max(0)  # Its cache would keep whole photos alive.


def check_size(width: int, height: int, name: object) -> None:
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise InputError(f"{name} is {width}x{height}, over the limit of {MAX_MEGAPIXELS} megapixels. Scale it down.")


def check_output(path: Path) -> None:
    if path.suffix.lower() not in WRITES or path.is_dir():
        raise InputError(f"Cannot write a picture to {path}. Name a file that ends in {', '.join(WRITES)}.")


def _open_heic(path: Path) -> pyvips.Image:
    """libvips' wheel has no HEVC decoder. libheif gives the picture upright."""
    heic = pi_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_size(heic.size[0], heic.size[1], path)
    pixels = np.asarray(heic)
    image = _from_array(np.ascontiguousarray(pixels[:, : heic.size[0]]))
    for field, key in (("icc-profile-data", "icc_profile"), ("exif-data", "exif")):
        if heic.info.get(key):
            image.set_type(pyvips.GValue.blob_type, field, heic.info[key])
    image.set_type(pyvips.GValue.gint_type, "orientation", 1)
    return image


def _open(path: Path) -> pyvips.Image:
    if pi_heif.is_supported(path) and path.suffix.lower() != ".avif":
        return _open_heic(path)
    # A source, not a file name: libvips reads options from brackets in names.
    image = pyvips.Image.new_from_source(pyvips.Source.new_from_file(str(path)), "", fail_on="error")
    check_size(image.width, image.height, path)
    loader = image.get("vips-loader")
    if not loader.startswith(_LOADERS) or image.format not in ("uchar", "ushort"):
        raise InputError(f"{path} is not an 8-bit or 16-bit JPEG, PNG, WebP, TIFF or HEIC picture. Convert it to one.")
    if loader.startswith("webp") and image.get_n_pages() > 1:
        raise InputError(f"{path} is an animation. Save the frame that you want as a picture.")
    return image.copy_memory().autorot()


def _from_array(pixels: np.ndarray) -> pyvips.Image:
    grey, deep = pixels.ndim == 2 or pixels.shape[2] < 3, pixels.dtype == np.uint16
    space = ("grey16" if deep else "b-w") if grey else ("rgb16" if deep else "srgb")
    return pyvips.Image.new_from_array(pixels, interpretation=space).copy()


def _from_pillow(picture: Image.Image) -> np.ndarray:
    check_size(*picture.size, "The picture")
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):
        return np.asarray(picture).astype(np.uint16)
    return np.asarray(
        picture if picture.mode == "L" else picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    )


def read_bands(source: PhotoSource) -> tuple[np.ndarray, pyvips.Image | None]:
    """Upright grey or RGB pixels, with any alpha, as H x W x bands; and for a file, the image with its metadata."""
    if isinstance(source, np.ndarray | Image.Image):
        given = _from_pillow(source) if isinstance(source, Image.Image) else source
        pixels = np.atleast_3d(given)
        if given.ndim not in (2, 3) or pixels.shape[2] > 4 or not pixels.size:
            raise InputError(f"A picture array must be HxWx3, HxWx4 or HxW, not {given.shape}.")
        check_size(pixels.shape[1], pixels.shape[0], "The picture")
        return pixels, None
    if not Path(source).is_file():
        raise InputError(f"{source} is not a file." if Path(source).exists() else f"{source} does not exist.")
    try:
        image = _open(Path(source))
        shown = image
        if image.interpretation == "cmyk":
            shown = image.icc_transform("srgb", embedded=True, input_profile="cmyk")
        return np.atleast_3d(shown.numpy()).reshape(shown.height, shown.width, shown.bands), image
    except InputError:
        raise
    except (pyvips.Error, ValueError, EOFError, RuntimeError, SyntaxError) as error:
        reason = " ".join(str(error).split())[:160]
        raise InputError(f"{source} is truncated, damaged or not a picture ({reason}).") from error


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: np.ndarray
    """HxWx3 RGB, upright: uint8, uint16, or floats in [0, 1]."""
    alpha: np.ndarray | None
    grey: bool
    original: pyvips.Image | None
    path: Path | None

    @classmethod
    def read(cls, source: PhotoSource) -> "Photo":
        bands, original = read_bands(source)
        floats = bands.dtype in (np.float32, np.float64) and bands.min() >= 0 and bands.max() <= 1
        if bands.dtype not in (np.uint8, np.uint16) and not floats:
            raise InputError(
                f"A picture array must be uint8, uint16 or floats in [0, 1]. This {bands.dtype} one is not."
            )
        grey, alpha = bands.shape[2] < 3, bands[..., -1].copy() if bands.shape[2] in (2, 4) else None
        pixels = np.repeat(bands[..., :1], 3, axis=2) if grey else np.ascontiguousarray(bands[..., :3])
        path = None if isinstance(source, np.ndarray | Image.Image) else Path(source)
        return cls(pixels, alpha, grey, original, path)

    def encode(self, pixels: np.ndarray, suffix: str) -> bytes:
        """`pixels` as a file's bytes, with all of this photo's properties that the format can hold."""
        bands = pixels[..., :1] if self.grey else pixels
        bands = bands if self.alpha is None else np.dstack([bands, self.alpha])
        image = _from_array((bands * 255).round().astype(np.uint8) if bands.dtype.kind == "f" else bands)
        if self.original is not None:
            image = self._with_metadata(image, suffix)
        if suffix in (".jpg", ".jpeg") and self.alpha is not None:
            image = image.flatten(background=65535 if image.format == "ushort" else 255)
        return image.write_to_buffer(suffix, **WRITES[suffix])

    def _with_metadata(self, image: pyvips.Image, suffix: str) -> pyvips.Image:
        original = self.original
        assert original is not None
        if original.interpretation == "cmyk":
            shown = original.icc_transform("srgb", embedded=True, input_profile="cmyk")
            image = shown.insert(image, 0, 0)
            if suffix not in (".png", ".webp") and self.alpha is None and original.format == "uchar":
                changed = (image != shown).bandor()
                image = original.insert(changed.ifthenelse(_to_inks(image, original), original), 0, 0)
        else:
            image = original.insert(image, 0, 0)
        image = image.copy()
        for field in image.get_fields():
            if field.startswith(_STALE):
                image.remove(field)
        return image

    def write(self, pixels: np.ndarray, path: Path) -> None:
        check_output(path)
        if self.path and path.exists() and self.path.exists() and path.samefile(self.path):
            raise InputError(f"{path} is the input, which is never overwritten. Name another file.")
        try:
            write_bytes(path, self.encode(pixels, path.suffix.lower()))
        except pyvips.Error as error:
            raise InputError(f"Cannot write {path}: {' '.join(str(error).split())}. Try .png or .tif.") from error


def _to_inks(image: pyvips.Image, like: pyvips.Image) -> pyvips.Image:
    if "icc-profile-data" not in like.get_fields():
        return image.icc_transform("cmyk", embedded=True)
    colours = image.icc_import(embedded=True).copy()
    colours.set_type(pyvips.GValue.blob_type, "icc-profile-data", like.get("icc-profile-data"))
    return colours.icc_export()
