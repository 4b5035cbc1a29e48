"""One open photo: what the page shows of it, and what can be downloaded. The page holds the steps."""

import base64
import hashlib
import io
import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pacsrnet.demo.steps import Step, as_prompts, as_words
from pacsrnet.errors import InputError
from pacsrnet.inference.edits import Place, place_of
from pacsrnet.inference.metadata import Metadata
from pacsrnet.inference.photo import WRITES, Photo, as_image, result_suffix
from pacsrnet.inference.remover import Session
from pacsrnet.prompts.base import Prompt


class Editor:
    def __init__(self, session: Session, path: Path, options: Sequence[str]) -> None:
        """`path` is how the command names the photo, and `options` are the words that choose the same weights."""
        self.session, self.photo, self.path, self.options = session, session.photo, path, options
        self.height, self.width = self.photo.pixels.shape[:2]
        self.stem = path.stem.lstrip("-") or "photo"

    def described(self) -> dict[str, Any]:
        """Steps belong to the `digest`, which depends on the pixels alone."""
        digest = f"{self.width}x{self.height}-{hashlib.sha256(self.photo.pixels.data).hexdigest()}"
        return {"name": self.path.name, "width": self.width, "height": self.height, "digest": digest}

    def original(self) -> bytes:
        return self._png(self.photo.pixels, self.photo.alpha)

    def shown(self, steps: Sequence[Step]) -> dict[str, Any]:
        """The result at full strength, as a patch to lay over the original, and what the page says about it."""
        prompts = self._prompts(steps)
        result, (words, masks) = self.session.predict(prompts), as_words(prompts, self.stem)
        source = f"./{self.path}" if str(self.path).startswith("-") else str(self.path)
        output = f"{self.stem}-no-shadow{result_suffix(self.path)}"
        earlier = self.session.predict(prompts[:-1]).notices if result.notices and prompts[:-1] else ()
        return {
            "patch": self._patch(result.image, result.mask > 0),
            "outline": _outline(result.subject),
            "notice": " ".join(result.notices[len(earlier) :]),
            "command": shlex.join(["pacsrnet", "remove", source, *words, *self.options, "-o", output]),
            "brushed": bool(masks),
        }

    def download(self, steps: Sequence[Step], strength: float, what: str) -> tuple[str, bytes]:
        """A file's name and content. `what` is picture, a picture's suffix, mask, both or brushes."""
        prompts = self._prompts(steps)
        if what == "brushes":
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                for name, mask in as_words(prompts, self.stem)[1].items():
                    archive.writestr(name, _brush_file(mask))
            return f"{self.stem}-brushes.zip", content.getvalue()
        result = self.session.predict(prompts, strength)
        if what == "mask":
            return f"{self.stem}-shadow.png", _mask_file(result.mask)
        if what == "both":
            return f"{self.stem}-subject-and-shadow.png", _mask_file(result.subject_and_shadow)
        suffix = result_suffix(self.path) if what == "picture" else what
        if suffix.lower() not in WRITES:
            raise InputError(f"There is no download called '{what}'.")
        return f"{self.stem}-no-shadow{suffix}", self.photo.encode(result.image, suffix)

    def _prompts(self, steps: Sequence[Step]) -> list[Prompt]:
        return as_prompts(steps, self.height, self.width)

    def _patch(self, pixels: np.ndarray, changed: np.ndarray) -> dict[str, Any] | None:
        if not changed.any():
            return None
        place: Place = place_of(changed)
        opacity = np.iinfo(pixels.dtype).max if self.photo.alpha is None else self.photo.alpha[place]
        png = self._png(pixels[place], np.where(changed[place], opacity, 0).astype(pixels.dtype))
        return {
            "x": place[1].start,
            "y": place[0].start,
            "url": f"data:image/png;base64,{base64.b64encode(png).decode()}",
        }

    def _png(self, pixels: np.ndarray, alpha: np.ndarray | None) -> bytes:
        """The real pixels in the photo's colours. They go no further than this machine, so they are not compressed."""
        bands = pixels[..., :1] if self.photo.grey else pixels
        image = as_image(bands if alpha is None else np.dstack([bands, alpha]))
        profile = self.photo.metadata.profile if self.photo.inks is None else None
        return Metadata(profile).onto(image).pngsave_buffer(compression=0, bitdepth=8)


def _brush_file(mask: np.ndarray) -> bytes:
    """Red on black, which reads one way however much of the photo it covers."""
    return as_image(mask[..., None] * np.array([255, 0, 0], np.uint8)).pngsave_buffer()


def _mask_file(mask: np.ndarray) -> bytes:
    picture = Photo.of_mask(mask)
    return picture.encode(picture.pixels, ".png")


def _outline(subject: np.ndarray) -> str:
    """An SVG path around each piece."""
    contours, _ = cv2.findContours(subject.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = (cv2.approxPolyDP(contour, 0.8, closed=True)[:, 0] + 0.5 for contour in contours)
    return "".join("M" + " ".join(f"{x},{y}" for x, y in piece) + "Z" for piece in corners if len(piece) > 2)
