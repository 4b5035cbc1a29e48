"""Recognising a dataset's folder as it was unpacked, and pairing its files by name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from pacsrnet.data.folders.pairs import Pair, sample_name
from pacsrnet.data.folders.splits import LIST_SUFFIXES, SPLITS, apply_lists, find_lists, split_of, splits_named, words
from pacsrnet.errors import InputError, Note, in_a_line
from pacsrnet.files import entries
from pacsrnet.pictures.plain import SUFFIXES

SUBJECT_FOLDERS = {
    "image": "shadow_imgs",
    "target": "shadowfree_imgs",
    "subject": "object_masks",
    "shadow": "shadow_masks",
    "other_subjects": "background_object_masks",
    "other_shadows": "background_shadow_masks",
}
"""DESOBAv2's folder for each role. Without targets, the data teaches masks alone. The last two are optional."""
_PAIR_FOLDERS = {"SRD": {"image": "shadow", "target": "shadow_free"}, "NTIRE": {"image": "input", "target": "gt"}}
_LAYOUTS = (
    "The layouts are DESOBAv2 (shadow_imgs, shadowfree_imgs, object_masks, shadow_masks), "
    "ISTD (train/train_A, train_B, train_C), SRD (train/shadow, shadow_free, optional mask) and NTIRE (input, gt)."
)
_PICTURES = (*SUFFIXES, ".bmp", ".tif", ".tiff", ".webp", ".jfif", ".gif", ".heic", ".avif", ".ppm", ".pgm")
_LISTS = (*LIST_SUFFIXES, ".json", ".flist", ".xlsx", ".yaml")
_ABOUT = re.compile(r"read.?me|licen[cs]e|manifest\.json$", re.IGNORECASE)


@dataclass
class Layout:
    kind: str
    root: Path
    pairs: list[Pair] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)
    """Problems that leave the other pairs usable."""
    unused: list[str] = field(default_factory=list)
    """The folders, lists and pictures that nothing reads."""


class _Part(NamedTuple):
    folder: Path
    """It holds a folder for each role."""
    split: str | None
    """None if lists, or else a draw, decide."""
    prefix: str = ""
    """ISTD's: `test` for test_A."""


def read_layout(folder: Path) -> Layout:
    if not folder.is_dir():
        raise InputError(f"The data folder {folder} does not exist. {_LAYOUTS}")
    root, parts = _find_parts(folder)
    if not parts:
        found = ", ".join(path.name for path in entries(folder)[:8])
        raise InputError(f"{folder} {f'has no known layout: it holds {found}' if found else 'is empty'}. {_LAYOUTS}")
    layout = Layout(next(kind for part in parts if (kind := _kind_of(part.folder))), root)
    roles = [_role_folders(layout, part, folder) for part in parts]
    strays = [path for part, each in zip(parts, roles, strict=True) for path in _pair_up(layout, each, part.split)]
    if not (layout.pairs or layout.problems or layout.unpaired):
        raise InputError(f"{root} has the {layout.kind} layout, but no PNG or JPEG pictures.")
    _name_photos(layout)
    lists = _use_lists(layout, parts, folder)
    if layout.kind == "ISTD":
        _name_targets(layout, parts, [each["target"] for each in roles])
    unused = list(_unused_in(folder, [*lists, *(path for each in roles for path in each.values())]))
    layout.unused = [path.relative_to(folder).as_posix() for path in unused + strays]
    layout.problems += _unread_splits(layout, unused)
    layout.notes += _splits_beside(layout, folder)
    return layout


def _require(parent: Path, name: str) -> Path:
    path = _inside(parent).get(name.lower())
    if path and path.is_dir():
        return path
    present = ", ".join(path.name for path in _subfolders(parent))
    raise InputError(f"{parent} has no folder '{name}'. It holds: {present}. {_LAYOUTS}")


def _role_folders(layout: Layout, part: _Part, outermost: Path) -> dict[str, Path]:
    parent, present = part.folder, _inside(part.folder)
    if layout.kind == "DESOBAv2":
        required = ("image", "subject", "shadow")
        wanted = {role: name for role, name in SUBJECT_FOLDERS.items() if name in present or role in required}
        if "target" not in wanted:
            layout.notes.append(Note(f"{parent.name} has no shadowfree_imgs, so it teaches and scores masks alone."))
    elif layout.kind in _PAIR_FOLDERS:
        wanted = _PAIR_FOLDERS[layout.kind] | ({"shadow": "mask"} if "mask" in present else {})
        if "shadow" not in wanted:
            layout.notes.append(Note(f"{parent.name} has no masks, so they are derived from each pair's difference."))
    else:
        places = [parent, layout.root, outermost, *filter(None, [_inside(outermost).get(part.prefix)])]
        names = [f"{part.prefix}_c_fixed_{end}" for end in ("official", "ours")]
        fixed = [path for name in names for place in places if place.is_dir() and (path := _inside(place).get(name))]
        image, shadow = (_require(parent, f"{part.prefix}_{letter}") for letter in "AB")
        return {"image": image, "target": fixed[0] if fixed else _require(parent, f"{part.prefix}_C"), "shadow": shadow}
    return {role: _require(parent, name) for role, name in wanted.items()}


def _pair_up(layout: Layout, folders: dict[str, Path], split: str | None) -> list[Path]:
    """Add a pair for each name that every folder has, and a problem for each file without its partners.

    Returns what else the folders hold: subfolders, and pictures in other formats.
    """
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    strays = []
    for role, folder in folders.items():
        for path in entries(folder):
            if path.suffix.lower() not in SUFFIXES:
                strays += [path] if _holds_data(path) else []
                continue
            name = sample_name(path.name)
            if layout.kind in _PAIR_FOLDERS and role != "image" and "image" not in found.get(name, ()):
                name = sample_name(re.sub("_(no_shadow|free|gt)$", "", name))
                name += "_in" * ("image" in found.get(f"{name}_in", ()))
            if role in found[name]:
                layout.problems.append(f"{path} and {found[name][role].name} have one name. Remove one.")
            found[name][role] = path
    lone = [name for name, files in found.items() if len(files) < len(folders)]
    for name, files in sorted(found.items()):
        if missing := [str(folder) for role, folder in folders.items() if role not in files]:
            others = [each for each in lone if found[each].keys().isdisjoint(files)] if len(lone) < 200 else []
            hint = "".join(f" (is it {each}?)" for each in get_close_matches(name, others, 1, 0.8))
            layout.unpaired.append(f"{next(iter(files.values()))} has no partner in {', '.join(missing)}{hint}")
        else:
            layout.pairs.append(Pair(name, files, split))
    return strays


def _name_photos(layout: Layout) -> None:
    """Read each pair's photo off its name, unless the names are a mere numbering such as `img_1`, `img_2`."""
    pairs = layout.pairs
    if layout.kind in _PAIR_FOLDERS:
        for pair in pairs:
            pair.photo = f"{pair.split}/{pair.name}"
        return
    pattern, most_per_photo = (r"(.+)-\d+", 100) if layout.kind == "ISTD" else (r"(.+)_\d{1,2}", 8)
    photos = [match[1] if (match := re.fullmatch(pattern, pair.name)) else pair.name for pair in pairs]
    plausible = len(set(photos)) > 1 and len(pairs) <= most_per_photo * len(set(photos))
    for pair, photo in zip(pairs, photos, strict=True):
        pair.photo = photo if plausible else pair.name


def _use_lists(layout: Layout, parts: list[_Part], outermost: Path) -> list[Path]:
    """Lists give the splits that no folder gives, out of the training pairs. Returns those that were read."""
    places, by_folder = [layout.root, outermost], {part.split for part in parts}
    if layout.kind == "DESOBAv2" and len(parts) == 1 and find_lists(places, SPLITS):
        by_folder = {None}  # Its lists say more than its folder's name.
        for pair in layout.pairs:
            pair.split = None
    if not by_folder & {None, "train"}:
        if len(parts) == 1:
            layout.notes.append(Note(f"Every pair is in the {parts[0].split} split, as the folder's name says."))
        return []
    lists = find_lists(places, [split for split in SPLITS if split not in by_folder])
    layout.problems += apply_lists([pair for pair in layout.pairs if pair.split in (None, "train")], lists)
    unlisted = [pair for pair in layout.pairs if pair.split is None]
    if "train" in lists and unlisted:
        names = in_a_line([pair.name for pair in unlisted])
        layout.notes.append(Note(f"{len(unlisted)} pairs are in no list, and in no split: {names}."))
    return list(lists.values())


def _name_targets(layout: Layout, parts: list[_Part], targets: list[Path]) -> None:
    """ISTD+ has its training and its test targets corrected."""
    chosen = {part.split or part.prefix: path.name for part, path in zip(parts, targets, strict=True)}
    layout.notes += [Note(f"Targets of {split}: {name}.") for split, name in chosen.items()]
    corrected = [split for split, name in chosen.items() if "_fixed_" in name.lower()]
    if corrected and chosen.keys() - {"val"} <= set(corrected):
        layout.kind = "ISTD+"
    if corrected and (plain := [split for split in chosen if split not in corrected]):
        found = f"the targets of {' and '.join(corrected)} are colour-corrected, but not those of {' and '.join(plain)}"
        lacking = f"{plain[0]}_C_fixed_{'official' if plain[0] == 'test' else 'ours'}"
        layout.notes.append(Note(f"Warning: {found}. Add {lacking}.", "warning"))


def _unread_splits(layout: Layout, unused: list[Path]) -> list[str]:
    """A fault for each unused folder or list that may be a split which would otherwise be drawn at random."""
    present = {pair.split for pair in layout.pairs}
    missing = {"val", "test"} - present if present & {None, "train"} else set()
    return [
        f"{path} may be a split of yours, but cannot be read as one, and none is made up beside it. Put splits in "
        "folders named train, val and test, or in lists such as test.txt; or move it away."
        for path in unused
        if missing & _splits_perhaps_in(path)
    ]


def _splits_perhaps_in(path: Path) -> set[str]:
    named = splits_named(path.name)
    if path.is_dir():
        inner = _subfolders(path)
        return (named or {"test"}) if any(map(_kind_of, [path, *inner])) else named if len(inner) > 1 else set()
    if path.suffix.lower() in SUFFIXES:
        return set()
    return named or ({"test"} if {"split", "splits"} & set(words(path.name)) else set())


def _splits_beside(layout: Layout, folder: Path) -> list[Note]:
    """A warning if only a dataset's training folder was named, so that its own test split goes unused."""
    folder = folder.resolve()
    if split_of(folder.name) != "train" or any(pair.split == "test" for pair in layout.pairs):
        return []
    beside = [path.name for path in _subfolders(folder.parent) if split_of(path.name) == "test"]
    text = f"Warning: {in_a_line(beside)} lies beside {folder.name}, and is not used. Name their parent folder."
    return [Note(text, "warning")] if beside else []


def _holds_data(path: Path, depth: int = 6) -> bool:
    """Whether it is a picture or a list, or a folder with one. The depth ends a loop of links."""
    if path.is_dir():
        try:
            return depth > 0 and any(_holds_data(inner, depth - 1) for inner in entries(path))
        except PermissionError:
            return False
    return path.suffix.lower() in _PICTURES + _LISTS and not _ABOUT.match(path.name)


def _unused_in(folder: Path, used: Collection[Path]) -> Iterator[Path]:
    """The outermost files and folders that hold data, but none of `used`."""
    for path in entries(folder):
        if any(path in each.parents for each in used):
            yield from _unused_in(path, used)
        elif path not in used and _holds_data(path):
            yield path


def _inside(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in entries(folder)}


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def _kind_of(folder: Path) -> str | None:
    """The layout whose roles' folders lie right in `folder`."""
    names = _inside(folder).keys()
    if names & set(SUBJECT_FOLDERS.values()):
        return "DESOBAv2"
    plain = next((kind for kind, roles in _PAIR_FOLDERS.items() if names & set(roles.values())), None)
    return "ISTD" if _prefixes(folder) else plain


def _prefixes(folder: Path) -> list[str]:
    names = _inside(folder)
    return [split for split in SPLITS if f"{split}_a" in names]


def _part(folder: Path, split: str | None) -> _Part:
    prefixes = _prefixes(folder)
    return _Part(folder, split, split if split in prefixes else prefixes[0] if prefixes else split or "")


def _only_corrections(folder: Path) -> bool:
    """Whether it is one of ISTD+'s downloads, which get unpacked beside `ISTD_Dataset`."""
    held = [folder] if "_c_fixed_" in folder.name.lower() else _subfolders(folder)
    return bool(held) and all("_c_fixed_" in path.name.lower() for path in held)


def _unwrapped(folder: Path, split: str) -> Path | None:
    """The folder if it holds pairs, or else its only subfolder if that does and is not another split."""
    inner = [] if _kind_of(folder) else _subfolders(folder)
    if len(inner) == 1 and split_of(inner[0].name) in (None, split):
        folder = inner[0]
    return folder if _kind_of(folder) else None


def _split_folders(root: Path) -> dict[str, tuple[Path, Path]]:
    """Each split's folder, and where in it the pairs are."""
    found, usual = defaultdict(list), {}
    for path in _subfolders(root):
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


def _own_parts(root: Path, names: list[str]) -> list[_Part]:
    """The pairs right in `root`. Pairs that are all for training have no split yet."""
    prefixes = _prefixes(root) if _kind_of(root) == "ISTD" else []
    if len(prefixes) > 1:
        return [_Part(root, prefix, prefix) for prefix in prefixes]
    split = next(filter(None, map(split_of, [*names, *prefixes])), None)
    return [_part(root, None if split == "train" else split)]


def _find_parts(folder: Path, wrapper: Path | None = None) -> tuple[Path, list[_Part]]:
    """The dataset's root, which is `folder` or one inside it, and its parts. No parts if the layout is unknown."""
    names = [name for path in (folder, wrapper) if path for name in (path.absolute().name, path.resolve().name)]
    kind = _kind_of(folder)
    splits = {} if kind == "DESOBAv2" else _split_folders(folder)
    if len(splits) == 1 and not kind:
        [(split, (path, pairs))] = splits.items()
        if path.name.lower() != split or _kind_of(pairs) == "DESOBAv2":
            return pairs, _own_parts(pairs, [pairs.name, path.name])
    if splits:
        rest = [_part(folder, None)] if kind and "train" not in splits else []
        return folder, rest + [_part(pairs, split) for split, (_, pairs) in splits.items()]
    if kind:
        return folder, _own_parts(folder, names)
    wrapped = [path for path in _subfolders(folder) if not _only_corrections(path)]
    return _find_parts(wrapped[0], folder) if len(wrapped) == 1 and not wrapper else (folder, [])
