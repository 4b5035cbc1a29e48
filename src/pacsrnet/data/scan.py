"""Opening every file of a dataset once, to find what is broken and to fingerprint the rest.

Findings are cached by path, size and modification time, so resumed runs, ranks and interrupted scans skip the work.
"""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image
from tqdm import tqdm

from pacsrnet.data.agreement import compare
from pacsrnet.data.layouts import Layout
from pacsrnet.data.pair import Pair, read_layer
from pacsrnet.errors import InputError
from pacsrnet.files import digest as digest
from pacsrnet.files import file_digest as file_digest

_CHUNK = 500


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
    """A key of `agreement.ODDITIES`, if the mask and the pair do not agree."""
    stamp: str = ""

    @property
    def pixels(self) -> int:
        return self.height * self.width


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
