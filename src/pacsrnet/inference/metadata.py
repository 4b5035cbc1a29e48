"""What a result keeps of its photo's metadata: a short list, since the rest may hold a preview of the shadow."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import pyvips
from PIL import PngImagePlugin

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
    def of(cls, image: pyvips.Image, text: Mapping[Any, object]) -> "Metadata":
        names = ("icc-profile-data", "exif-data", "xmp-data")
        profile, exif, xmp = (image.get(name) if image.get_typeof(name) else None for name in names)
        return cls(profile, exif, xmp, (image.xres, image.yres), text)

    @classmethod
    def from_info(cls, info: Mapping[Any, Any]) -> "Metadata":
        """From the `info` of a Pillow image or a HEIC file."""
        return cls(info.get("icc_profile"), info.get("exif"), info.get("xmp"), None, info)

    def onto(self, image: pyvips.Image) -> pyvips.Image:
        """An upright `image` with the safe part of this metadata."""
        image = image.copy()
        blobs = {"icc-profile-data": self.profile, "exif-data": self.exif, "xmp-data": self.xmp and _safe(self.xmp)}
        for name, blob in blobs.items():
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


for _prefix, _namespace in (("x", "adobe:ns:meta/"), ("xmp", "http://ns.adobe.com/xap/1.0/")):
    ElementTree.register_namespace(_prefix, _namespace)  # Some readers look for the usual prefixes.
