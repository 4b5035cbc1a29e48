"""One sample's files, and reading them only while they are what the scan saw."""

import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.sample import Sample
from pacsrnet.errors import InputError
from pacsrnet.files import digest, file_digest
from pacsrnet.pictures.plain import read_mask, read_picture, read_shadow

_EXTENSIONS = re.compile(r"(\.(png|jpe?g))+$", re.IGNORECASE)


def sample_name(filename: str) -> str:
    """A file's name without its picture extensions: `x.JPG.jpg` is `x`."""
    return _EXTENSIONS.sub("", filename)


@dataclass
class Pair:
    """One sample's files, by role."""

    name: str
    files: dict[str, Path]
    split: str | None = None
    photo: str = ""
    """The photo or scene, where the name tells it."""
    seen: tuple[str, str] | None = None
    """Its `stamp` and `content` when it was scanned."""
    inverted: bool = False
    """Whether its shadow mask was saved as black on white."""

    def stamp(self) -> str:
        """Of the files' names, sizes and times. It is quick, and changes with any write."""
        try:
            stats = [(role, path.name, path.stat()) for role, path in self.files.items()]
        except OSError:
            return f"missing {self.files}"
        return digest((role, name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for role, name, s in stats)

    def content(self) -> str:
        """Of the files' bytes."""
        return digest(file_digest(path) for _, path in sorted(self.files.items()))

    def require_unchanged(self) -> None:
        """Call it after reading, so that a write during the read counts too. Files that were only touched pass."""
        if self.seen is None or self.stamp() == self.seen[0]:
            return
        present = [path for path in self.files.values() if path.is_file()]
        if len(present) < len(self.files) or self.content() != self.seen[1]:
            gone = [path for path in self.files.values() if path not in present]
            path = gone[0] if gone else max(present, key=lambda path: path.stat().st_ctime_ns)
            raise InputError(
                f"{path} has changed since this command checked the data, so results would mix two datasets. "
                "Put it back and run the same command again, or start anew on the changed data."
            )


def read_layer(pair: Pair, role: str, photo: np.ndarray | None) -> np.ndarray:
    """A picture, or a mask that belongs to `photo`."""
    path = pair.files[role]
    if role in ("image", "target"):
        return read_picture(path)
    if role == "shadow":
        return read_shadow(path, photo) ^ pair.inverted
    mask = read_mask(path, photo, shadow=role == "other_shadows")
    return ~mask if role != "subject" and mask.all() else mask  # A blank white page marks no others.


def read_sample(pair: Pair) -> Sample:
    try:
        image, target = read_picture(pair.files["image"]), read_picture(pair.files["target"])
        roles = pair.files.keys() & {"shadow", "subject", "other_shadows"}
        masks = {role: read_layer(pair, role, image) for role in roles}
    finally:
        pair.require_unchanged()
    shadow = masks["shadow"] if "shadow" in masks else derive_mask(image, target)
    subjects = (masks["subject"],) if "subject" in masks else ()
    return Sample(pair.name, image, target, shadow, subjects, masks.get("other_shadows"), pair.photo)


def derive_mask(image: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Where the target is brighter: Otsu's threshold on the smoothed log ratio, but at least 10%."""
    before, after = (np.log(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8) for x in (image, target))
    ratio = cv2.GaussianBlur(after - before, (0, 0), max(image.shape) / 256)
    levels = np.clip(ratio * 160, 0, 255).astype(np.uint8)
    threshold, _ = cv2.threshold(levels, 0, 255, cv2.THRESH_OTSU)
    return levels > max(threshold, 15)
