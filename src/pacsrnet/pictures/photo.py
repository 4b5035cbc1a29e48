"""A photo with its depth, alpha, colour profile and metadata, and writing it.

Only a short list of metadata is written, since the rest may hold a preview of the shadow.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyvips
from PIL import PngImagePlugin

from pacsrnet.errors import InputError, check_range
from pacsrnet.files import real

JPEGS = (".jpg", ".jpeg", ".jfif", ".jpe")
BLOBS = ("icc-profile-data", "exif-data", "xmp-data")
_EXIF = ("exif-ifd0-", "exif-ifd2-", "exif-ifd3-")
"""The picture, the exposure and the location. IFD 1 is the thumbnail."""
_NOT_EXIF = ("MakerNote", "ImageResources", "XMLPacket", "SubjectArea", "SubjectLocation", "ImageUniqueID")
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_XMP = (
    "{http://purl.org/dc/elements/1.1/}",
    "{http://ns.adobe.com/xap/1.0/rights/}",
    "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}",
    *(f"{{http://ns.adobe.com/xap/1.0/}}{name}" for name in ("Rating", "Label", "CreateDate")),
    *(f"{{http://ns.adobe.com/photoshop/1.0/}}{name}" for name in ("Credit", "Headline", "DateCreated")),
)
_PNG_TEXT = ("Title", "Author", "Description", "Copyright", "Creation Time", "Source", "Comment", "parameters")
_AFTER_PNG_HEADER = 33

ElementTree.register_namespace("x", "adobe:ns:meta/")  # Some readers look for the usual prefixes.
ElementTree.register_namespace("xmp", "http://ns.adobe.com/xap/1.0/")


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


@dataclass(frozen=True)
class Metadata:
    profile: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    resolution: tuple[float, float] | None = None
    """Pixels per millimetre, across and down."""
    text: Mapping[Any, object] = field(default_factory=dict)
    """A PNG's text chunks."""
    inks: pyvips.Image | None = None
    """The picture as stored, if that is CMYK. The profile is then theirs."""

    @classmethod
    def from_info(cls, info: Mapping[Any, Any]) -> "Metadata":
        """From the `info` of a Pillow image or a HEIC file."""
        return cls(info.get("icc_profile"), info.get("exif"), info.get("xmp"), None, info)

    def onto(self, image: pyvips.Image) -> pyvips.Image:
        """An upright `image` with the safe part of this metadata."""
        image = image.copy()
        for name, blob in zip(BLOBS, (self.profile, self.exif, self.xmp and _safe(self.xmp)), strict=True):
            if blob:
                image.set_type(pyvips.GValue.blob_type, name, blob)  # libvips makes a field of each EXIF tag.
        for name in image.get_fields():
            is_tag = name.startswith(("exif-ifd", "jpeg-thumbnail"))
            if is_tag and (not name.startswith(_EXIF) or name.endswith(_NOT_EXIF)):
                image.remove(name)
        image.set_type(pyvips.GValue.gint_type, "orientation", 1)
        return image.copy(xres=self.resolution[0], yres=self.resolution[1]) if self.resolution else image

    def into_png(self, png: bytes) -> bytes:
        """libvips would store UTF-8 in chunks that readers take for Latin-1, so Pillow writes the text."""
        text, chunks = PngImagePlugin.PngInfo(), io.BytesIO()
        for key in _PNG_TEXT:
            if isinstance(value := self.text.get(key), str):
                text.add_text(key, str(value))
        for kind, content, _ in text.chunks:
            PngImagePlugin.putchunk(chunks, kind, content)
        return png[:_AFTER_PNG_HEADER] + chunks.getvalue() + png[_AFTER_PNG_HEADER:]


def _safe(xmp: bytes) -> bytes | None:
    """An XMP packet with only the title, caption, keywords, credit, rights, rating and date."""
    try:
        descriptions = ElementTree.fromstring(xmp.strip(b"\0")).findall(f".//{_RDF}RDF/{_RDF}Description")
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    packet = ElementTree.Element("{adobe:ns:meta/}xmpmeta")
    kept = ElementTree.SubElement(ElementTree.SubElement(packet, f"{_RDF}RDF"), f"{_RDF}Description")
    for description in descriptions:
        kept.attrib |= {name: value for name, value in description.items() if name.startswith(_XMP)}
        kept.extend([element for element in description if element.tag.startswith(_XMP)])
    if not kept.attrib and not len(kept):
        return None
    kept.set(f"{_RDF}about", "")
    return ElementTree.tostring(packet, encoding="utf-8")


def as_srgb(inks: pyvips.Image) -> pyvips.Image:
    return inks.icc_transform("srgb", embedded=True, input_profile="cmyk")


def check_output(path: Path) -> None:
    if path.suffix.lower() not in WRITES or real(path).is_dir():
        raise InputError(f"Cannot write a picture to {path}. Name a file that ends in {', '.join(WRITES)}.")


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
    path: Path | None = None
    metadata: Metadata = field(default_factory=Metadata)

    def encode(self, pixels: np.ndarray, suffix: str, quality: int | None = None) -> bytes:
        """`pixels` as a file's bytes, with all of this photo's properties that the format can hold."""
        check_range("The quality", quality, 1, 100)
        kind = WRITES[suffix.lower()]
        if max(pixels.shape[:2]) > kind.longest_side:
            raise InputError(f"A {suffix} file holds at most {kind.longest_side} pixels a side. Use .png or .tif.")
        image, inks = as_image(pixels, self.alpha, self.grey), self.metadata.inks
        image = self.metadata.onto(image) if inks is None else self._from_cmyk(image, inks, kind.suffix)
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
