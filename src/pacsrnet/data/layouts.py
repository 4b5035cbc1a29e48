"""Recognising a dataset's folder as it was unpacked, and pairing its files by name."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pacsrnet.data.decode import SUFFIXES
from pacsrnet.errors import InputError
from pacsrnet.files import entries, files_in, read_text

SPLITS = ("train", "val", "test")
SUBJECT_FOLDERS = {
    "image": "shadow_imgs",
    "target": "shadowfree_imgs",
    "subject": "object_masks",
    "shadow": "shadow_masks",
    "other_subjects": "background_object_masks",
    "other_shadows": "background_shadow_masks",
}
"""DESOBAv2's folder for each role. The first four are required."""
_LISTS = {"train": ("train.txt", "trainlabel.txt"), "val": ("val.txt",), "test": ("test.txt", "testlabel.txt")}
_EXTENSIONS = re.compile(r"(\.(png|jpe?g))+$", re.IGNORECASE)
_LAYOUTS = (
    "The layouts are DESOBAv2 (shadow_imgs, shadowfree_imgs, object_masks, shadow_masks), "
    "ISTD (train/train_A, train_B, train_C) and SRD (train/shadow, shadow_free, optional mask)."
)


@dataclass
class Pair:
    """One sample's files, by role."""

    name: str
    files: dict[str, Path]
    split: str | None = None
    photo: str = ""
    """The photo or scene, where the name tells it."""


@dataclass
class Layout:
    kind: str
    root: Path
    pairs: list[Pair] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def sample_name(filename: str) -> str:
    """A file's name without its picture extensions: `x.JPG.jpg` is `x`."""
    return _EXTENSIONS.sub("", filename)


def _inside(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in entries(folder)}


def read_layout(folder: Path) -> Layout:
    if not folder.is_dir():
        raise InputError(f"The data folder {folder} does not exist. {_LAYOUTS}")
    wrapped = [path for path in entries(folder) if path.is_dir()]
    for root in [folder, *wrapped] if len(wrapped) == 1 else [folder]:
        if layout := _desoba(root) or _by_split(root):
            if not layout.pairs and not layout.problems:
                raise InputError(f"{root} has the {layout.kind} layout, but no PNG or JPEG pictures.")
            return layout
    found = ", ".join(path.name for path in entries(folder)[:8])
    raise InputError(f"{folder} {f'has no known layout: it holds {found}' if found else 'is empty'}. {_LAYOUTS}")


def _require(parent: Path, name: str) -> Path:
    inside = _inside(parent)
    if name.lower() in inside and inside[name.lower()].is_dir():
        return inside[name.lower()]
    present = ", ".join(path.name for path in inside.values() if path.is_dir())
    raise InputError(f"{parent} has no folder '{name}'. It holds: {present}. {_LAYOUTS}")


def _pair_up(layout: Layout, folders: dict[str, Path], split: str | None) -> None:
    """Add a pair for each name that every folder has, and a problem for each file without its partners."""
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    inputs = {sample_name(path.name) for path in files_in(folders["image"], SUFFIXES)}
    for role, folder in folders.items():
        for path in files_in(folder, SUFFIXES):
            name = sample_name(path.name)
            if layout.kind == "SRD" and name not in inputs:
                name = sample_name(re.sub("_(no_shadow|free)$", "", name))
            if role in found[name]:
                layout.problems.append(f"{path} and {found[name][role].name} have one name. Remove one.")
            found[name][role] = path
    for name, files in sorted(found.items()):
        if missing := [str(folder) for role, folder in folders.items() if role not in files]:
            layout.problems.append(f"{next(iter(files.values()))} has no partner in {', '.join(missing)}")
        else:
            layout.pairs.append(Pair(name, files, split))


def _desoba(root: Path) -> Layout | None:
    inside = _inside(root)
    if not inside.keys() & set(SUBJECT_FOLDERS.values()):
        return None
    layout = Layout("DESOBAv2", root)
    wanted = {role: name for role, name in SUBJECT_FOLDERS.items() if name in inside or not role.startswith("other")}
    _pair_up(layout, {role: _require(root, name) for role, name in wanted.items()}, None)
    _name_photos(layout.pairs, r"(.+)_\d{1,2}", most_per_photo=8)
    lists = {split: inside[name] for split, names in _LISTS.items() for name in names[::-1] if name in inside}
    _apply_lists(layout, lists)
    return layout


def _name_photos(pairs: list[Pair], pattern: str, most_per_photo: int) -> None:
    """Read each pair's photo off its name, unless the names are a mere numbering such as `img_1`, `img_2`."""
    photos = [match[1] if (match := re.fullmatch(pattern, pair.name)) else pair.name for pair in pairs]
    plausible = len(set(photos)) > 1 and len(pairs) <= most_per_photo * len(set(photos))
    for pair, photo in zip(pairs, photos, strict=True):
        pair.photo = photo if plausible else pair.name


def _apply_lists(layout: Layout, lists: dict[str, Path]) -> None:
    named: dict[str, list[Pair]] = defaultdict(list)
    for pair in layout.pairs:
        named[pair.photo].append(pair)
    named.update({pair.name: [pair] for pair in layout.pairs})
    for split, path in lists.items():
        lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
        if not lines:
            layout.problems.append(f"{path} lists nothing. Fill it or remove it.")
        for line in lines:
            name = sample_name(re.split(r"[/\\]", line.strip('"'))[-1])
            if name not in named:
                layout.problems.append(f"{path} lists {line!r}, which has no complete pair")
            for pair in named.get(name, ()):
                if pair.split not in (None, split):
                    layout.problems.append(f"{pair.name} is in both {lists[pair.split].name} and {path.name}")
                pair.split = split
    if "train" in lists and (unlisted := Counter(pair.split for pair in layout.pairs)[None]):
        layout.notes.append(f"{unlisted} pairs are in no list, and in no split.")


def _by_split(root: Path) -> Layout | None:
    """ISTD and SRD: a folder per split, or one split's own folder."""
    inside = _inside(root)
    parents: dict[str | None, Path] = {s: inside[s] for s in SPLITS if s in inside and inside[s].is_dir()}
    parents = parents or {root.name.lower() if root.name.lower() == "test" else None: root}
    names = {name for parent in parents.values() for name in _inside(parent)}
    prefix = next((split for split in SPLITS if f"{split}_a" in names), None)
    if prefix is None and not names & {"shadow", "shadow_free"}:
        return None
    layout = Layout("ISTD" if prefix else "SRD", root)
    for split, parent in parents.items():
        folders = _istd_folders(layout, parent, split or prefix) if prefix else _srd_folders(layout, parent)
        _pair_up(layout, folders, split)
    if prefix:
        _name_photos(layout.pairs, r"(.+)-\d+", most_per_photo=100)
    else:
        for pair in layout.pairs:
            pair.photo = f"{pair.split}/{pair.name}"
    return layout


def _istd_folders(layout: Layout, parent: Path, split: str) -> dict[str, Path]:
    beside = _inside(layout.root) | _inside(parent)
    fixed = [beside[name] for end in ("official", "ours") if (name := f"{split}_c_fixed_{end}") in beside]
    target = fixed[0] if fixed else _require(parent, f"{split}_C")
    layout.kind = "ISTD+" if fixed else layout.kind
    layout.notes.append(f"Targets of {split}: {target.name}.")
    return {"image": _require(parent, f"{split}_A"), "target": target, "shadow": _require(parent, f"{split}_B")}


def _srd_folders(layout: Layout, parent: Path) -> dict[str, Path]:
    folders = {"image": _require(parent, "shadow"), "target": _require(parent, "shadow_free")}
    if "mask" in _inside(parent):
        return folders | {"shadow": _require(parent, "mask")}
    layout.notes.append(f"{parent.name} has no masks, so they are derived from each pair's difference.")
    return folders
