"""One open photo: the page's steps as prompts, what the page shows of the result, and what can be downloaded."""

import base64
import hashlib
import io
import math
import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pacsrnet import Add, AllShadows, Keep, ShadowDot, ShadowMask, Subtract
from pacsrnet.errors import InputError
from pacsrnet.inference.remover import Session
from pacsrnet.pictures.photo import WRITES, Metadata, as_image, encode_mask, result_suffix
from pacsrnet.pictures.regions import place_of
from pacsrnet.prompts.kinds import Dot, Line, MaskPrompt, Prompt, Stroke

MOST_STEPS = 500
_MOST_MASK_BYTES = 2 * 10**9
_NEW_SHARE = 0.25
"""A stroke with less new area than this goes over the last one again, rather than extending it."""

Steps = Sequence[dict[str, Any]]
"""Each has a `tool`, and for most tools `points` in the photo's pixels; for the two brushes also a `radius`."""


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

    def outline(self, steps: Steps) -> str:
        """Of the selected subjects, which are known before their shadows are."""
        return _outline(self.session.select(as_prompts(steps, self.height, self.width)))

    def shown(self, steps: Steps) -> dict[str, Any]:
        """The result at full strength, as a patch to lay over the original, and what the page says about it."""
        prompts = as_prompts(steps, self.height, self.width)
        result, (words, masks) = self.session.predict(prompts), self._words(prompts)
        source = f"./{self.path}" if str(self.path).startswith("-") else str(self.path)
        output = f"{self.stem}-relit{result_suffix(self.path)}"  # No download has this name.
        notices = [each for each in result.notices if each.prompt is prompts[-1]]
        return {
            "patch": self._patch(result.image, result.mask > 0),
            "outline": _outline(result.subject),
            "notices": [{"kind": each.kind, "place": each.place, "text": each} for each in notices],
            "missed": any(each is prompts[-1] for each in result.missed),
            "command": shlex.join(["pacsrnet", "remove", source, *words, *self.options, "-o", output]),
            "brushed": bool(masks),
        }

    def download(self, steps: Steps, strength: float, what: str) -> tuple[str, bytes]:
        """A file's name and content. `what` is picture, a picture's suffix, mask, both or brushes."""
        prompts = as_prompts(steps, self.height, self.width)
        if what == "brushes":  # Red on black reads one way, however much of the photo it covers.
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                for name, mask in self._words(prompts)[1].items():
                    archive.writestr(name, as_image(mask[..., None] * np.array([255, 0, 0], np.uint8)).pngsave_buffer())
            return f"{self.stem}-brushes.zip", content.getvalue()
        result = self.session.predict(prompts, strength)
        if what == "mask":
            return f"{self.stem}-shadow.png", encode_mask(result.mask, ".png")
        if what == "both":
            return f"{self.stem}-subject-and-shadow.png", encode_mask(result.subject_and_shadow, ".png")
        suffix = result_suffix(self.path) if what == "picture" else what
        if suffix.lower() not in WRITES:
            raise InputError(f"There is no download called '{what}'.")
        return f"{self.stem}-no-shadow{suffix}", self.photo.encode(result.image, suffix)

    def _words(self, prompts: Sequence[Prompt]) -> tuple[list[str], dict[str, np.ndarray]]:
        """The prompts as options of `pacsrnet remove`, and the masks that those name."""
        words, masks = [], dict[str, np.ndarray]()
        for prompt in prompts:
            words.append(prompt.flag)
            if isinstance(prompt, MaskPrompt):
                words.append(f"{self.stem}-brush-{len(masks) + 1}.png")
                masks[words[-1]] = np.asarray(prompt.mask)
            elif isinstance(prompt, Stroke):
                words.append(",".join(f"{x},{y}" for x, y in prompt.points))
        return words, masks

    def _patch(self, pixels: np.ndarray, changed: np.ndarray) -> dict[str, Any] | None:
        if not changed.any():
            return None
        rows, columns = place = place_of(changed)
        png = self._png(pixels[place], None if self.photo.alpha is None else self.photo.alpha[place], changed[place])
        return {"x": columns.start, "y": rows.start, "url": f"data:image/png;base64,{base64.b64encode(png).decode()}"}

    def _png(self, pixels: np.ndarray, alpha: np.ndarray | None, shown: np.ndarray | None = None) -> bytes:
        """The real pixels on white, so that a patch hides what is under it. Uncompressed: they stay on this machine."""
        image, full = as_image(pixels, alpha, self.photo.grey), np.iinfo(pixels.dtype).max
        image = image if alpha is None else image.flatten(background=full, max_alpha=full)
        image = image if shown is None else image.bandjoin(image.new_from_array(shown * pixels.dtype.type(full)))
        colours = Metadata(self.photo.metadata.profile if self.photo.metadata.inks is None else None)
        return colours.onto(image).pngsave_buffer(compression=0, bitdepth=8)


def as_prompts(steps: Steps, height: int, width: int) -> list[Prompt]:
    """One prompt for each step, except that strokes which paint one area together make one mask, which has no seams."""
    if len(steps) > MOST_STEPS:
        raise InputError(f"A photo takes at most {MOST_STEPS} steps. Download the result, and open that to go on.")
    prompts: list[Prompt] = []
    for step in steps:
        try:
            prompt = _prompt(step, height, width)
        except (KeyError, IndexError, TypeError, ValueError, OverflowError, cv2.error) as error:
            raise InputError("The page sent a step that this server does not know. Reload it.") from error
        if isinstance(prompt, MaskPrompt) and prompts and isinstance(last := prompts[-1], type(prompt)):
            old, new = np.asarray(last.mask), np.asarray(prompt.mask)
            if isinstance(prompt, Keep) or 0 < np.count_nonzero(old & new) <= (1 - _NEW_SHARE) * np.count_nonzero(new):
                new |= old
                prompts.pop()
        prompts.append(prompt)
        if sum(isinstance(each, MaskPrompt) for each in prompts) * height * width > _MOST_MASK_BYTES:
            raise InputError("That is too many strokes for so large a photo. Download the result, and open that.")
    return prompts


def _prompt(step: dict[str, Any], height: int, width: int) -> Prompt:
    if step["tool"] == "all":
        return AllShadows()
    points = [(int(x), int(y)) for x, y in step["points"]]
    if step["tool"] == "subject":
        return Line(points) if len(points) > 1 else Dot(*points[0])
    if kind := {"shadow": ShadowDot, "add": Add, "subtract": Subtract}.get(step["tool"]):
        return kind(*points[0])
    mask = np.zeros((height, width), np.uint8)
    cv2.polylines(mask, [np.array([points[0], *points], np.int32)], False, 1, max(1, math.ceil(2 * step["radius"])))
    return {"brush": ShadowMask, "keep": Keep}[step["tool"]](mask.view(bool))


def _outline(subject: np.ndarray) -> str:
    """An SVG path around each piece and each hole."""
    contours, _ = cv2.findContours(subject.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    corners = (cv2.approxPolyDP(contour, 0.8, closed=True)[:, 0] + 0.5 for contour in contours)
    return "".join("M" + " ".join(f"{x},{y}" for x, y in piece) + "Z" for piece in corners if len(piece) > 2)
