"""Pictures from files, bytes, file objects, PIL images and arrays, as upright pixels in colours that outputs hold."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
import pyvips
from coloraide import Color
from PIL import Image, ImageOps, PngImagePlugin

from pacsrnet.errors import InputError
from pacsrnet.files import real
from pacsrnet.pictures.masks import Marks, darker_side, reading
from pacsrnet.pictures.photo import BLOBS, JPEGS, Metadata, Photo, as_srgb

MAX_MEGAPIXELS = 120
MAX_BYTES = 10**9
_OTHERS = (".bmp", ".gif", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm", ".psd", ".qoi", ".tga")
READS = (*JPEGS, ".png", ".webp", ".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", *_OTHERS)
_PILLOW = ("BMP", "JPEG2000", "PPM", "PSD", "QOI", "TGA")
_RAWS = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2")
"""Most are TIFF files whose first page is a thumbnail."""
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"GIF8")
_SRGB = (1, 13)
"""Its code points: the primaries and the transfer curve."""
_PRIMARIES = {9: "rec2020-linear", 12: "display-p3-linear"}
_CURVES = {16: "rec2100-pq", 18: "rec2100-hlg"}
"""Viewers show the standard-range curves as sRGB's."""
_P3, _HLG = 12, 18
_HLG_GAMMA = 1.2
"""From the scene's light, which HLG holds, to the display's. BT.2100 raises the luminance, and this each colour."""
_KNEE = 0.5
"""In linear light, where paper white is 1. Tones above it give way to any highlights beyond white."""

PhotoSource = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray
Decoded = tuple[np.ndarray, Metadata]
"""H x W x bands, which are grey or RGB and then any alpha, and what else the source says."""

pyvips.cache_set_max(0)  # Its cache would keep whole photos alive.


def file_behind(source: object) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        source = getattr(source, "filename", None) or getattr(source, "name", None)
    return Path(source) if isinstance(source, str | os.PathLike) else None


def read_photo(source: PhotoSource, name: str | None = None) -> Photo:
    """`name` is what errors call it, by default its file."""
    path = file_behind(source)
    bands, metadata = _decode(source, name or str(path or "The picture"))
    floats = bands.dtype in (np.float32, np.float64) and bands.min() >= 0 and bands.max() <= 1
    if bands.dtype not in (np.uint8, np.uint16) and not floats:
        raise InputError(f"A picture array must be uint8, uint16 or floats in [0, 1], not this {bands.dtype} one.")
    grey, alpha = bands.shape[2] < 3, bands[..., -1].copy() if bands.shape[2] in (2, 4) else None
    pixels = np.repeat(bands[..., :1], 3, axis=2) if grey else np.ascontiguousarray(bands[..., :3])
    return Photo(pixels, alpha, grey, path and real(path), metadata)


def mask_of(
    photo: Photo, source: PhotoSource, name: str, marks: Marks | None = None, shadow: bool = False
) -> tuple[np.ndarray, Marks | None]:
    """What a mask of the photo marks, as HxW booleans, and which part that is if it is not the usual one.

    Only if the mask is of a `shadow` can the photo settle a doubt.
    """
    bands, (height, width) = _decode(source, name)[0], photo.pixels.shape[:2]
    if bands.shape[:2] != (height, width):
        raise InputError(f"{name} is {bands.shape[1]}x{bands.shape[0]}, but the picture is {width}x{height}.")
    if photo.alpha is not None and bands.shape[2] == 4 and np.array_equal(bands[..., 3], photo.alpha):
        painted = (bands[..., :3] != photo.pixels).any(axis=2)[photo.alpha > 0]
        if 0 < np.count_nonzero(painted) < painted.size / 2:  # A painted copy, whose transparency is the photo's.
            bands = np.where(photo.alpha[..., None] > 0, bands[..., :3], photo.pixels)
    marked, doubt = reading(bands, photo.pixels, name, marks)
    inside = marked if not doubt else darker_side(marked, photo.pixels) if shadow else None
    usual, other = doubt or (None, None)
    if inside is None:
        raise InputError(
            f"{name} can be read two ways, because its {usual} part could be the background. Say which part "
            f'marks: put --marks {usual} or --marks {other} after it (in Python, marks="{usual}" or "{other}").'
        )
    if not inside.any():
        raise InputError(f"{name} is empty. It must be white where it marks something, and black elsewhere.")
    return np.ascontiguousarray(inside), None if inside is marked else other


def _decode(source: PhotoSource, name: str) -> Decoded:
    """`name` is what errors call the source."""
    if isinstance(source, np.ndarray):
        bands = np.atleast_3d(source)
        if source.ndim not in (2, 3) or bands.shape[2] > 4 or not bands.size:
            raise InputError(f"A picture array must be HxWx3, HxWx4 or HxW, not {source.shape}.")
        _check_size(bands.shape[1], bands.shape[0], name)
        return bands, Metadata()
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
    if not content.startswith(_SIGNATURES) and content[8:12] not in (b"WEBP", b"avif", b"avis"):
        raise InputError(f"{name} is not a picture that pacsrnet reads. Convert it to JPEG, PNG or TIFF.")
    return _from_libvips(content, name)


def _from_libvips(content: bytes, name: str) -> Decoded:
    image = pyvips.Image.new_from_buffer(content, "", fail_on="error")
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
    metadata = Metadata(profile, exif, xmp, (image.xres, image.yres), text, image if is_cmyk else None)
    return _with_profile(bands, metadata, *codes[:2])


def _from_heic(content: bytes, name: str) -> Decoded:
    """libvips' wheel has no HEVC decoder. libheif gives the picture upright."""
    heic = pi_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False)
    _check_size(heic.size[0], heic.size[1], name)
    pixels = np.asarray(heic)[:, : heic.size[0]].copy()  # The array is a view of memory that is freed with `heic`.
    return _with_profile(np.atleast_3d(pixels), Metadata.from_info(heic.info), *_codes(heic))


def _codes(heif: pi_heif.HeifFile) -> Sequence[int]:
    nclx = heif.info.get("nclx_profile")
    return (nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else _SRGB


def _from_pillow(picture: Image.Image, name: str) -> Decoded:
    _check_size(picture.width, picture.height, name)
    picture = ImageOps.exif_transpose(picture)
    metadata = Metadata.from_info(picture.info)
    if picture.mode.startswith("I"):
        return np.atleast_3d(np.asarray(picture).astype(np.uint16)), metadata
    if picture.mode in ("CMYK", "LAB"):
        metadata = replace(metadata, profile=None)
    if picture.mode not in ("L", "LA"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(picture)), metadata


def _with_profile(bands: np.ndarray, metadata: Metadata, primaries: int, transfer: int) -> Decoded:
    """By ITU-T H.273's colour tags. Display P3 gets its ICC profile. HDR and BT.2020 become sRGB."""
    if transfer not in _CURVES and (primaries not in _PRIMARIES or bands.shape[2] < 3):
        return bands, metadata
    if transfer not in _CURVES and primaries == _P3:
        return bands, replace(metadata, profile=pyvips.Image.profile_load("p3"))
    colours, deep = 3 if bands.shape[2] > 2 else 1, bands.dtype == np.uint16
    table = np.interp(np.linspace(0, 1, 65536 if deep else 256), np.linspace(0, 1, 1024), _curve(transfer))
    light = pyvips.Image.new_from_array(bands)[:colours].maplut(pyvips.Image.new_from_array(np.dstack([table] * 3)))
    space = _PRIMARIES.get(primaries, "srgb-linear")
    to_srgb = np.transpose([Color(space, unit).convert("srgb-linear")[:3] for unit in np.eye(3).tolist()])
    light = _rolled_off(light.recomb(to_srgb.tolist())).copy(interpretation="scrgb")
    shown = np.atleast_3d(light.colourspace("rgb16" if deep else "srgb").numpy())
    return np.dstack([shown[..., :colours], bands[..., colours:]]), replace(metadata, profile=None)


@cache
def _curve(transfer: int) -> np.ndarray:
    """The linear light of 1024 even levels. Paper white, 203 cd/m² in HDR, is 1."""
    space = _CURVES.get(transfer, "srgb")
    light = np.array([Color(space, [level] * 3).convert("srgb-linear")[0] for level in np.linspace(0, 1, 1024)])
    return light**_HLG_GAMMA if transfer == _HLG else light


def _rolled_off(light: pyvips.Image) -> pyvips.Image:
    """Reinhard's curve above the knee, which takes the picture's peak to white. A peak of 1 changes nothing."""
    brightest = light[0].bandrank([light[1], light[2]], index=2)
    peak = brightest.shrink(min(8, light.width), min(8, light.height)).max()  # Glints and noise may clip.
    over, top = (brightest - _KNEE) / (1 - _KNEE), (max(1, peak) - _KNEE) / (1 - _KNEE)
    rolled = _KNEE + (1 - _KNEE) * over * (1 + over / top**2) / (1 + over)
    return (over > 0).ifthenelse(light * rolled / brightest, light).cast("float")
