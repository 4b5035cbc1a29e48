"""What a file says about its pixels: its colour tags, and the metadata that a result keeps.

That is a short list, since the rest may hold a preview of the shadow.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyvips
from coloraide import Color
from PIL import PngImagePlugin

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

_PRIMARIES = {9: "rec2020-linear", 12: "display-p3-linear"}
_CURVES = {16: "rec2100-pq", 18: "rec2100-hlg"}
"""Viewers show the standard-range curves as sRGB's."""
_P3, _HLG = 12, 18
_HLG_GAMMA = 1.2
"""From the scene's light, which HLG holds, to the display's. BT.2100 raises the luminance, and this each colour."""
_KNEE = 0.5
"""In linear light, where paper white is 1. Tones above it give way to any highlights beyond white."""

ElementTree.register_namespace("x", "adobe:ns:meta/")  # Some readers look for the usual prefixes.
ElementTree.register_namespace("xmp", "http://ns.adobe.com/xap/1.0/")


@dataclass(frozen=True)
class Metadata:
    profile: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    resolution: tuple[float, float] | None = None
    """Pixels per millimetre, across and down."""
    text: Mapping[Any, object] = field(default_factory=dict)
    """A PNG's text chunks."""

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


def with_profile(bands: np.ndarray, metadata: Metadata, primaries: int, transfer: int) -> tuple[np.ndarray, Metadata]:
    """For ITU-T H.273's tags, which outputs lack. Display P3 gets its ICC profile. HDR and BT.2020 become sRGB."""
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
