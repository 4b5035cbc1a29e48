"""Opening every file of a dataset once, to find what is broken and to fingerprint the rest.

Findings are cached by path, size and modification time, so resumed runs, ranks and interrupted scans skip the work.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image
from tqdm import tqdm

from pacsrnet.data.decode import read_mask, read_picture
from pacsrnet.data.layouts import Layout, Pair
from pacsrnet.errors import InputError

_CHUNK = 500


@dataclass(frozen=True)
class Findings:
    problems: list[str]
    digest: str = ""
    """Of the files' bytes."""
    image_hash: int = 0
    """Perceptual, 64 bits."""
    target_hash: int = 0
    pixels: int = 0
    other_subjects: bool = False


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(json.dumps(list(parts), sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _perceptual_hash(picture: np.ndarray) -> int:
    return int.from_bytes(np.packbits(imagehash.phash(Image.fromarray(picture)).hash).tobytes())


def inspect(pair: Pair) -> Findings:
    arrays, problems = {}, []
    for role, path in pair.files.items():
        try:
            arrays[role] = read_picture(path) if role in ("image", "target") else read_mask(path)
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
        digest(file_digest(path) for _, path in sorted(pair.files.items())),
        _perceptual_hash(arrays["image"]),
        _perceptual_hash(arrays["target"]),
        arrays["image"].size // 3,
        "other_subjects" in arrays and bool(arrays["other_subjects"].any()),
    )


def _stamp(pair: Pair) -> str:
    stats = [(str(path), path.stat()) for path in pair.files.values() if path.exists()]
    return digest((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats)


def scan(layout: Layout) -> list[Findings]:
    """The findings for each of the layout's pairs, in order."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "pacsrnet" / f"scan-1-{digest([str(layout.root.resolve())])}.jsonl"
    known: dict[str, Findings] = {}
    with suppress(OSError):
        for line in cache.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # An interrupted write leaves part of a line.
                stamp, *fields = json.loads(line)
                known[stamp] = Findings(*fields)

    stamps = [_stamp(pair) for pair in layout.pairs]
    todo = [(stamp, pair) for stamp, pair in zip(stamps, layout.pairs, strict=True) if stamp not in known]
    bar = tqdm(total=len(todo), desc="Checking files", unit="pair", delay=1, mininterval=1)
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool, bar:
        for start in range(0, len(todo), _CHUNK):
            chunk = dict(todo[start : start + _CHUNK])
            found = dict(zip(chunk, pool.map(inspect, chunk.values()), strict=True))
            known |= found
            bar.update(len(found))
            with suppress(OSError):  # A read-only home costs time, not the run.
                cache.parent.mkdir(parents=True, exist_ok=True)
                with cache.open("a") as file:
                    file.write("".join(f"\n{json.dumps([s, *astuple(f)])}" for s, f in found.items() if not f.problems))
    return [known[stamp] for stamp in stamps]
