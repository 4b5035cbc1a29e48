"""Finding where in a dataset's folder its pairs lie, and which split each folder or list names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pacsrnet.data.folders.pair import Pair, sample_name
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
SUBJECT_FOLDERS = {
    "image": "shadow_imgs",
    "target": "shadowfree_imgs",
    "subject": "object_masks",
    "shadow": "shadow_masks",
    "other_subjects": "background_object_masks",
    "other_shadows": "background_shadow_masks",
}
"""DESOBAv2's folder for each role. The first four are required."""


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


class Part(NamedTuple):
    folder: Path
    """It holds a folder for each role."""
    split: str | None
    """None if lists, or else a draw, decide."""
    prefix: str = ""
    """ISTD's: `test` for test_A."""


def inside(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in entries(folder)}


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def kind_of(folder: Path) -> str | None:
    """The layout whose roles' folders lie right in `folder`."""
    names = inside(folder).keys()
    if names & set(SUBJECT_FOLDERS.values()):
        return "DESOBAv2"
    return "ISTD" if _prefixes(folder) else "SRD" if names & {"shadow", "shadow_free"} else None


def _prefixes(folder: Path) -> list[str]:
    names = inside(folder)
    return [split for split in SPLITS if f"{split}_a" in names]


def _part(folder: Path, split: str | None) -> Part:
    prefixes = _prefixes(folder)
    return Part(folder, split, split if split in prefixes else prefixes[0] if prefixes else split or "")


def _only_corrections(folder: Path) -> bool:
    """Whether it is one of ISTD+'s downloads, which get unpacked beside `ISTD_Dataset`."""
    held = [folder] if "_c_fixed_" in folder.name.lower() else subfolders(folder)
    return bool(held) and all("_c_fixed_" in path.name.lower() for path in held)


def _unwrapped(folder: Path, split: str) -> Path | None:
    """The folder if it holds pairs, or else its only subfolder if that does and is not another split."""
    inner = [] if kind_of(folder) else subfolders(folder)
    if len(inner) == 1 and split_of(inner[0].name) in (None, split):
        folder = inner[0]
    return folder if kind_of(folder) else None


def _split_folders(root: Path) -> dict[str, tuple[Path, Path]]:
    """Each split's folder, and where in it the pairs are."""
    found, usual = defaultdict(list), {}
    for path in subfolders(root):
        if split := split_of(path.name, loosely=True):
            if pairs := _unwrapped(path, split):
                found[split].append((path, pairs))
            if path.name.lower() == split:
                usual[split] = (path, pairs or path)
    for split, (first, *others) in found.items():
        if others and split not in usual:
            raise InputError(f"{first[0]} and {others[0][0]} both look like the {split} split. Name one '{split}'.")
    chosen = {split: paths[0] for split, paths in found.items()} | usual
    return {split: chosen[split] for split in SPLITS if split in chosen} if found else {}


def _own_parts(root: Path, names: list[str]) -> list[Part]:
    """The pairs right in `root`. Pairs that are all for training have no split yet."""
    prefixes = _prefixes(root) if kind_of(root) == "ISTD" else []
    if len(prefixes) > 1:
        return [Part(root, prefix, prefix) for prefix in prefixes]
    split = next(filter(None, map(split_of, [*names, *prefixes])), None)
    return [_part(root, None if split == "train" else split)]


def find_parts(folder: Path, wrapper: Path | None = None) -> tuple[Path, list[Part]]:
    """The dataset's root, which is `folder` or one inside it, and its parts. No parts if the layout is unknown."""
    names = [name for path in (folder, wrapper) if path for name in (path.absolute().name, path.resolve().name)]
    kind = kind_of(folder)
    splits = {} if kind == "DESOBAv2" else _split_folders(folder)
    if len(splits) == 1 and not kind:
        [(split, (path, pairs))] = splits.items()
        if path.name.lower() != split or kind_of(pairs) == "DESOBAv2":
            return pairs, _own_parts(pairs, [pairs.name, path.name])
    if splits:
        rest = [_part(folder, None)] if kind and "train" not in splits else []
        return folder, rest + [_part(pairs, split) for split, (_, pairs) in splits.items()]
    if kind:
        return folder, _own_parts(folder, names)
    wrapped = [path for path in subfolders(folder) if not _only_corrections(path)]
    return find_parts(wrapped[0], folder) if len(wrapped) == 1 and not wrapper else (folder, [])
