"""A dataset's splits: as its folders and lists name them, or drawn without parting a photo's or a scene's samples."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pacsrnet.data.folders.pairs import Pair, sample_name
from pacsrnet.data.sample import NEAR
from pacsrnet.errors import InputError
from pacsrnet.files import entries, files_in, read_text

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_FILLERS = (
    "data|dataset|set|split|pairs|images?|imgs?|labels?|lists?|names|ids|files|txt|srd|a?istd|desoba|pcsrd|plus|v"
)
_WORD = re.compile(rf"(?:{_FILLERS})?({'|'.join(_SPLIT_WORDS)})(?:{_FILLERS})?")
LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_FOLDERS = ("splits", "split", "lists", "list", "imagesets")


def words(name: str) -> list[str]:
    """`SRD_TestSet2` is srd, test, set."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def splits_named(name: str) -> set[str]:
    return {_SPLIT_WORDS[match[1]] for word in words(name) if (match := _WORD.fullmatch(word))}


def split_of(name: str, loosely: bool = False) -> str | None:
    """`SRD_Test`, `test_data` and `TestLabel` are the test split. `test_real` is too, but only `loosely`."""
    telling = [word for word in words(name) if not re.fullmatch(_FILLERS, word)]
    named = splits_named(name)
    return named.pop() if len(named) == 1 and (loosely or _WORD.fullmatch(telling[-1])) else None


def find_lists(places: Sequence[Path], splits: Collection[str]) -> dict[str, Path]:
    """The list of each of `splits` that has one, in `places` or a folder of lists there."""
    inner = [path for place in places for path in entries(place) if path.name.lower() in _FOLDERS and path.is_dir()]
    files = [path for place in dict.fromkeys([*places, *inner]) for path in files_in(place, LIST_SUFFIXES)]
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


def group_photos(photos: Sequence[str], hashes: Sequence[int]) -> list[str]:
    """For each sample, its group: the least photo name among all that a shared name or near-equal hash links."""
    groups = DisjointSet(photos)
    owner: dict[int, str] = {}
    for photo, value in zip(photos, hashes, strict=True):
        groups.merge(photo, owner.setdefault(value, photo))
    values, names = np.array(list(owner), np.uint64), list(owner.values())
    for index in range(1, len(values)):
        for other in np.flatnonzero(np.bitwise_count(values[:index] ^ values[index]) <= NEAR):
            groups.merge(names[index], names[other])
    leader = {photo: least for subset in groups.subsets() for least in [min(subset)] for photo in subset}
    return [leader[photo] for photo in photos]


def shuffled_groups(indices: Iterable[int], groups: Sequence[str], seed: int) -> list[list[int]]:
    """`indices` gathered by group, in an order that depends only on the seed and the groups' names."""
    members = defaultdict(list)
    for index in indices:
        members[groups[index]].append(index)
    return [members[g] for g in sorted(members, key=lambda g: hashlib.sha256(ascii((seed, g)).encode()).digest())]


def hold_out(indices: Sequence[int], groups: Sequence[str], splits: Sequence[str]) -> dict[int, str] | None:
    """Move about a tenth of `indices`, in whole groups, to each of `splits`. None if the groups are too few."""
    units, wanted = shuffled_groups(indices, groups, seed=0), max(1, min(1000, len(indices) // 10))
    if len(units) <= len(splits):
        return None
    moved: dict[int, str] = {}
    for number, split in enumerate(splits):
        room, spare = wanted, len(splits) - number
        for unit in list(units):
            if len(unit) <= room and len(units) > spare:
                room -= len(unit)
                units.remove(unit)
                moved |= dict.fromkeys(unit, split)
        if room == wanted:
            units.remove(smallest := min(units, key=len))
            moved |= dict.fromkeys(smallest, split)
    return moved


def fill_splits(
    tiers: Sequence[Sequence[int]], groups: Sequence[str], sizes: Mapping[str, int], seed: int
) -> dict[int, str]:
    """Draw exactly `sizes` samples, each group into one split, using up each tier before the next.

    Groups go whole where they fit. Only to fill a split's last places is one cut, and its rest left out.
    """
    room, drawn = dict(sizes), {}
    home: dict[str, str] = {}
    for tier in tiers:
        units = shuffled_groups(tier, groups, seed)
        for whole in (True, False):
            for unit in (unit for unit in units if unit[0] not in drawn):
                group, needed = groups[unit[0]], len(unit) if whole else 1
                split = next((s for s in room if room[s] >= needed and home.get(group, s) == s), None)
                if split is not None:
                    home[group], taken = split, unit[: room[split]]
                    drawn.update(dict.fromkeys(taken, split))
                    room[split] -= len(taken)
    return drawn
