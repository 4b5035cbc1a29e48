"""One sample's files: opening them all once, to find faults and to fingerprint them, and reading them unchanged.

Findings are cached by path, size and modification time, so resumed runs, ranks and interrupted scans skip the work.
"""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import cv2
import imagehash
import numpy as np
from PIL import Image
from tqdm import tqdm

from pacsrnet.data.sample import Sample
from pacsrnet.errors import InputError, Note, in_a_line
from pacsrnet.files import digest, file_digest
from pacsrnet.pictures.plain import read_mask, read_picture, read_shadow

_EXTENSIONS = re.compile(r"(\.(png|jpe?g))+$", re.IGNORECASE)
_CHUNK = 500
ODDITIES = {
    "equal": "the input and the target are equal, though the mask marks a shadow",
    "swapped": "the target is darker than the input, as if the two were swapped",
    "empty": "the mask is empty, though the input and the target differ",
    "misplaced": "the mask does not lie where the input and the target differ",
    "inverted": "the mask is inverted, black on white, and is read that way round",
    "shadowless": "there is no shadow: the input and the target are equal, and the mask is empty",
}
_HARMLESS = ("", "inverted", "shadowless")
_VISIBLE, _CLEAR = 0.04, 0.1
"""Differences of log brightness."""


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
        image, has_target = read_picture(pair.files["image"]), "target" in pair.files
        target = read_picture(pair.files["target"]) if has_target else image
        roles = pair.files.keys() & {"shadow", "subject", "other_shadows"}
        masks = {role: read_layer(pair, role, image) for role in roles}
    finally:
        pair.require_unchanged()
    shadow = masks["shadow"] if "shadow" in masks else derive_mask(image, target)
    subjects = (masks["subject"],) if "subject" in masks else ()
    return Sample(pair.name, image, target, shadow, subjects, masks.get("other_shadows"), pair.photo, has_target)


def derive_mask(image: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Where the target is brighter: Otsu's threshold on the smoothed log ratio, but at least 10%."""
    before, after = (np.log(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8) for x in (image, target))
    ratio = cv2.GaussianBlur(after - before, (0, 0), max(image.shape) / 256)
    levels = np.clip(ratio * 160, 0, 255).astype(np.uint8)
    threshold, _ = cv2.threshold(levels, 0, 255, cv2.THRESH_OTSU)
    return levels > max(threshold, 15)


@dataclass(frozen=True)
class Findings:
    problems: list[str]
    digest: str = ""
    """Of the files' bytes."""
    looks: Sequence[int] = ()
    """Perceptual hashes of 64 bits: the input's and the target's. Without subjects, a shadow would sway the input's."""
    height: int = 0
    width: int = 0
    other_subjects: bool = False
    oddity: str = ""
    """A key of `ODDITIES`, if the mask and the pair do not agree."""
    stamp: str = ""


def perceptual_hash(picture: np.ndarray) -> int:
    return int.from_bytes(np.packbits(imagehash.phash(Image.fromarray(picture)).hash).tobytes())


def inspect(pair: Pair, stamp: str) -> Findings:
    arrays, problems = dict[str, np.ndarray](), []
    for role in sorted(pair.files, key=lambda role: role != "image"):
        try:
            arrays[role] = read_layer(pair, role, arrays.get("image"))
        except InputError as error:
            problems.append(str(error))
    sizes = {role: f"{array.shape[1]}x{array.shape[0]}" for role, array in arrays.items()}
    for role, size in sizes.items():
        if size != sizes.get("image", size):
            problems.append(f"{pair.files[role]} is {size}, but its photo is {sizes['image']}")
    if "subject" in arrays and not arrays["subject"].any():
        problems.append(f"{pair.files['subject']} is an empty subject mask")
    if problems:
        return Findings(problems)
    shown = [role for role in (("image", "target") if "subject" in arrays else ("target",)) if role in arrays]
    return Findings(
        [],
        pair.content(),
        [perceptual_hash(arrays[role]) for role in shown],
        len(arrays["image"]),
        arrays["image"].shape[1],
        "other_subjects" in arrays and bool(arrays["other_subjects"].any()),
        compare(arrays["image"], arrays["target"], arrays.get("shadow")) if "target" in arrays else "",
        stamp,
    )


def scan(pairs: Sequence[Pair], root: Path) -> list[Findings]:
    """The findings for each pair of the dataset in `root`, in order."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "pacsrnet" / f"scan-4-{digest([str(root.resolve())])}.jsonl"
    known: dict[str, Findings] = {}
    with suppress(OSError):
        for line in cache.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # An interrupted write leaves part of a line.
                cached = Findings(*json.loads(line))
                known[cached.stamp] = cached

    stamps = [pair.stamp() for pair in pairs]
    todo = [(stamp, pair) for stamp, pair in zip(stamps, pairs, strict=True) if stamp not in known]
    bar = tqdm(total=len(todo), desc="Checking files", unit="pair", delay=1, mininterval=1)
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool, bar:
        for start in range(0, len(todo), _CHUNK):
            chunk = dict(todo[start : start + _CHUNK])
            found = dict(zip(chunk, pool.map(inspect, chunk.values(), chunk), strict=True))
            known |= found
            bar.update(len(found))
            with suppress(OSError):  # A read-only home costs time, not the run.
                cache.parent.mkdir(parents=True, exist_ok=True)
                with cache.open("a") as file:
                    file.write("".join(f"\n{json.dumps(astuple(f))}" for f in found.values() if not f.problems))
    return [known[stamp] for stamp in stamps]


def compare(image: np.ndarray, target: np.ndarray, mask: np.ndarray | None) -> str:
    """A key of `ODDITIES`, or nothing for a sound pair. A mask that is derived from the pair is None."""
    step = max(1, min(image.shape[:2]) // 200)
    before, after = (
        np.log(cv2.blur(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (3, 3))[::step, ::step] + np.float32(8))
        for picture in (image, target)
    )
    gain, marked = after - before, mask is not None and mask.any()
    if mask is not None and (within := mask[::step, ::step]).any() and not within.all():
        inside, outside = gain[within].mean(), gain[~within].mean()
        if inside > max(outside, 0) + _VISIBLE:
            return ""
        lit = np.quantile(gain[~within], 0.2) > inside + (outside - inside) / 3
        if lit and outside > abs(inside) + _VISIBLE:
            return "inverted"
    elif marked and np.quantile(gain, 0.02) > _CLEAR:  # The shadow fills the picture.
        return ""
    brighter, darker = gain[gain > _CLEAR].sum(), -gain[gain < -_CLEAR].sum()
    if not brighter and not darker:
        return "equal" if marked else "shadowless"
    if darker > 2 * brighter:
        return "swapped"
    return "" if mask is None else "misplaced" if marked else "empty"


def judge(pairs: Sequence[Pair], oddities: Sequence[str]) -> tuple[list[str], list[Note]]:
    """Faults and warnings. Real data has a few odd pairs, so it takes a third of a split's to make a fault."""
    splits: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
    for pair, oddity in zip(pairs, oddities, strict=True):
        splits[pair.split].append((pair.name, oddity))
    faults, warnings = [], []
    for split, members in splits.items():
        counts = Counter(oddity for _, oddity in members)
        harmful = sum(count for oddity, count in counts.items() if oddity not in _HARMLESS)
        for oddity in filter(counts.get, ODDITIES):
            share = " ".join(filter(None, [f"{counts[oddity]} of {len(members)}", split, "pairs"]))
            text = f"{share} {ODDITIES[oddity]}: {in_a_line([name for name, each in members if each == oddity])}."
            if counts["shadowless"] == len(members) or (oddity not in _HARMLESS and 3 * harmful >= len(members)):
                faults.append(f"In {text}")
            elif oddity != "shadowless":
                warnings.append(Note(f"Warning: in {text}", "warning"))
    return faults, warnings
