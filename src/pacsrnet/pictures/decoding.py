"""Pictures from files, bytes, file objects, PIL images and arrays, as upright pixels."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pi_heif
import pyvips
from PIL import Image, ImageOps, PngImagePlugin

from pacsrnet.errors import InputError
from pacsrnet.pictures.metadata import BLOBS, Metadata, with_profile

MAX_MEGAPIXELS = 120
MAX_BYTES = 10**9
JPEGS = (".jpg", ".jpeg", ".jfif", ".jpe")
HEICS = (".heic", ".heif", ".hif")
_OTHERS = (".bmp", ".gif", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm", ".psd", ".qoi", ".tga")
READS = (*JPEGS, ".png", ".webp", ".tif", ".tiff", *HEICS, ".avif", *_OTHERS)
_LIBVIPS = ("jpeg", "uhdr", "png", "webp", "tiff", "heif", "gif")
_PILLOW = ("BMP", "JPEG2000", "PPM", "PSD", "QOI", "TGA")
_RAWS = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2")
"""Most are TIFF files whose first page is a thumbnail."""
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"GIF8")
_SRGB = (1, 13)
"""Its code points: the primaries and the transfer curve."""

PhotoSource = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray

pyvips.cache_set_max(0)  # Its cache would keep whole photos alive.


class Decoded(NamedTuple):
    bands: np.ndarray
    """H x W x bands: grey or RGB, then any alpha."""
    metadata: Metadata = Metadata()
    inks: pyvips.Image | None = None
    """The picture as stored, if that is CMYK."""


def file_behind(source: object) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        source = getattr(source, "filename", None) or getattr(source, "name", None)
    return Path(source) if isinstance(source, str | os.PathLike) else None


def decode(source: PhotoSource, name: str) -> Decoded:
    """`name` is what errors call the source."""
    if isinstance(source, np.ndarray):
        bands = np.atleast_3d(source)
        if source.ndim not in (2, 3) or bands.shape[2] > 4 or not bands.size:
            raise InputError(f"A picture array must be HxWx3, HxWx4 or HxW, not {source.shape}.")
        _check_size(bands.shape[1], bands.shape[0], name)
        return Decoded(bands)
    content = source if isinstance(source, Image.Image) else _content(source, name)
    try:
        return _from_pillow(content, name) if isinstance(content, Image.Image) else _from_bytes(content, name)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of {MAX_MEGAPIXELS} megapixels. Scale it down.") from error
    except (pyvips.Error, OSError, ValueError, EOFError, RuntimeError, SyntaxError) as error:
        lab = ", or is in Lab colour and must be converted to RGB" if name.lower().endswith((".tif", ".tiff")) else ""
        raise InputError(f"{name} is truncated or damaged{lab}.") from error


def as_srgb(inks: pyvips.Image) -> pyvips.Image:
    return inks.icc_transform("srgb", embedded=True, input_profile="cmyk")


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise InputError(f"{name} is {width}x{height}, over the limit of {MAX_MEGAPIXELS} megapixels. Scale it down.")


def _content(source: object, name: str) -> bytes:
    if name.lower().endswith(_RAWS):
        raise InputError(f"{name} is a camera's raw file. Export it as TIFF or JPEG.")
    if isinstance(source, str | os.PathLike):
        if not (path := Path(source)).is_file():
            raise InputError(f"{name} is not a file." if path.exists() else f"{name} does not exist.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_BYTES // 10**9} GB. Scale it down.")
        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"{name} cannot be read: {error.strerror}.") from error
    elif isinstance(source, io.TextIOBase):
        raise InputError(f'{name} is open as text. Open it with "rb".')
    elif hasattr(source, "read"):
        with suppress(AttributeError, OSError):  # As Pillow does, so that a buffer just written can be given.
            source.seek(0)  # type: ignore[attr-defined]
        source = source.read()
    if not isinstance(source, bytes | bytearray | memoryview):
        raise InputError(f"{name} must be a path, bytes, a file, a PIL image or an array, not {type(source).__name__}.")
    if not source:
        raise InputError(f"{name} is an empty file.")
    return bytes(source)


def _from_bytes(content: bytes, name: str) -> Decoded:
    if pi_heif.get_file_mimetype(content).startswith("image/hei"):
        return _from_heic(content, name)
    with suppress(Image.UnidentifiedImageError):
        return _from_pillow(Image.open(io.BytesIO(content), formats=_PILLOW), name)
    try:
        image = pyvips.Image.new_from_buffer(content, "", fail_on="error")
    except pyvips.Error:
        if content.startswith(_SIGNATURES) or content[8:12] in (b"WEBP", b"avif"):
            raise
        image = None
    if image is None or not image.get("vips-loader").startswith(_LIBVIPS):
        raise InputError(f"{name} is not a picture that pacsrnet reads. Convert it to JPEG, PNG or TIFF.")
    return _from_libvips(image, content, name)


def _from_libvips(image: pyvips.Image, content: bytes, name: str) -> Decoded:
    _check_size(image.width, image.height, name)
    loader, is_cmyk = image.get("vips-loader"), image.interpretation == "cmyk"
    if image.format not in ("uchar", "ushort") or image.coding != "none" or image.bands > 4 + is_cmyk:
        raise InputError(f"{name} is not grey, RGB or CMYK with 8 or 16 bits. Convert it to one of those.")
    if loader.startswith(("webp", "gif")) and image.get_n_pages() > 1:
        raise InputError(f"{name} is an animation. Save the frame that you want as a picture.")
    text, codes = {}, _codes(pi_heif.open_heif(content)) if loader.startswith("heif") else _SRGB
    if loader.startswith("png"):
        codes = content.partition(b"IDAT")[0].partition(b"\0\0\0\4cICP")[2] or _SRGB  # Neither library reads it.
        with suppress(ValueError, SyntaxError, OSError):
            text = PngImagePlugin.PngImageFile(io.BytesIO(content)).info
    image = image.copy_memory().autorot()
    shown = as_srgb(image) if is_cmyk else image
    bands = shown.numpy().reshape(shown.height, shown.width, shown.bands)
    profile, exif, xmp = (image.get(blob) if image.get_typeof(blob) else None for blob in BLOBS)
    metadata = Metadata(profile, exif, xmp, (image.xres, image.yres), text)
    return Decoded(*with_profile(bands, metadata, *codes[:2]), image if is_cmyk else None)


def _from_heic(content: bytes, name: str) -> Decoded:
    """libvips' wheel has no HEVC decoder. libheif gives the picture upright."""
    heic = pi_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False)
    _check_size(heic.size[0], heic.size[1], name)
    pixels = np.asarray(heic)[:, : heic.size[0]].copy()  # The array is a view of memory that is freed with `heic`.
    return Decoded(*with_profile(np.atleast_3d(pixels), Metadata.from_info(heic.info), *_codes(heic)))


def _codes(heif: pi_heif.HeifFile) -> Sequence[int]:
    nclx = heif.info.get("nclx_profile")
    return (nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else _SRGB


def _from_pillow(picture: Image.Image, name: str) -> Decoded:
    _check_size(picture.width, picture.height, name)
    picture = ImageOps.exif_transpose(picture)
    metadata = Metadata.from_info(picture.info)
    if picture.mode.startswith("I"):
        return Decoded(np.atleast_3d(np.asarray(picture).astype(np.uint16)), metadata)
    if picture.mode in ("CMYK", "LAB"):
        metadata = replace(metadata, profile=None)
    if picture.mode not in ("L", "LA"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    return Decoded(np.atleast_3d(np.asarray(picture)), metadata)
