"""Text files that name the samples of a split."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pacsrnet.data.pair import Pair, sample_name
from pacsrnet.data.split_names import split_of
from pacsrnet.errors import InputError
from pacsrnet.files import entries, files_in, read_text

SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_FOLDERS = ("splits", "split", "lists", "list", "imagesets")


def find_lists(places: Sequence[Path], splits: Collection[str]) -> dict[str, Path]:
    """The list of each of `splits` that has one, in `places` or a folder of lists there."""
    inner = [path for place in places for path in entries(place) if path.name.lower() in _FOLDERS and path.is_dir()]
    files = [path for place in dict.fromkeys([*places, *inner]) for path in files_in(place, SUFFIXES)]
    lists = {}
    for split in splits:
        found = [path for path in files if split_of(path.stem) == split]
        usual = [p for name in (f"{split}.txt", f"{split}label.txt") for p in found if p.name.lower() == name]
        if len(found) > 1 and not usual:
            raise InputError(f"{found[0]} and {found[1]} both look like the {split} list. Name one {split}.txt.")
        if found:
            lists[split] = min(usual or found, key=lambda path: path.parent != places[0])
    return lists


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters.


def apply_lists(pairs: Sequence[Pair], lists: Mapping[str, Path]) -> list[str]:
    """Move pairs to the splits that list them, by their own name or their photo's. Returns the faults."""
    named: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        named[_key(pair.photo)].append(pair)
    named.update({_key(pair.name): [pair] for pair in pairs})
    faults, listed_in = [], dict[str, Path]()
    for split, path in lists.items():
        lines = [line for raw in read_text(path).splitlines() if (line := raw.strip().strip(",;").strip())]
        if not lines:
            faults.append(f"{path} lists nothing. Fill it or remove it.")
        for line in lines:
            name = _key(sample_name(re.split(r"[/\\]", line.strip('"'))[-1]))
            if name not in named and not line.startswith("#"):
                faults.append(f"{path} lists {line[:200]!r}, which has no complete pair. A list has one name a line.")
            for pair in named.get(name, ()):
                if listed_in.setdefault(pair.name, path) != path:
                    faults.append(f"{pair.name} is in both {listed_in[pair.name].name} and {path.name}")
                pair.split = split
    return faults
