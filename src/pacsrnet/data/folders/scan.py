"""Opening every file of a dataset once, to find what is broken and to fingerprint the rest.

Findings are cached by path, size and modification time, so resumed runs, ranks and interrupted scans skip the work.
"""

import json
import os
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

from pacsrnet.data.folders.layouts import Layout
from pacsrnet.data.folders.pair import Pair, read_layer
from pacsrnet.errors import InputError, Note, in_a_line
from pacsrnet.files import digest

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


def _perceptual_hash(picture: np.ndarray) -> int:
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
    return Findings(
        [],
        pair.content(),
        [_perceptual_hash(arrays[role]) for role in (("image", "target") if "subject" in arrays else ("target",))],
        len(arrays["image"]),
        arrays["image"].shape[1],
        "other_subjects" in arrays and bool(arrays["other_subjects"].any()),
        compare(arrays["image"], arrays["target"], arrays.get("shadow")),
        stamp,
    )


def scan(layout: Layout) -> list[Findings]:
    """The findings for each of the layout's pairs, in order."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "pacsrnet" / f"scan-4-{digest([str(layout.root.resolve())])}.jsonl"
    known: dict[str, Findings] = {}
    with suppress(OSError):
        for line in cache.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # An interrupted write leaves part of a line.
                cached = Findings(*json.loads(line))
                known[cached.stamp] = cached

    stamps = [pair.stamp() for pair in layout.pairs]
    todo = [(stamp, pair) for stamp, pair in zip(stamps, layout.pairs, strict=True) if stamp not in known]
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
