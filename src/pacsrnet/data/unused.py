"""Naming the pictures and lists in a dataset's folder that nothing reads."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pacsrnet.data import lists
from pacsrnet.files import entries
from pacsrnet.pictures.plain import SUFFIXES

NOT_USED = "Not used: "
_PICTURES = (*SUFFIXES, ".bmp", ".tif", ".tiff", ".webp", ".jfif", ".gif", ".heic", ".avif", ".ppm", ".pgm")
_LISTS = (*lists.SUFFIXES, ".json", ".flist", ".xlsx", ".yaml")
_ABOUT = re.compile(r"read.?me|licen[cs]e|manifest\.json$", re.IGNORECASE)


def in_a_line(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def unused_note(names: Sequence[str]) -> list[str]:
    return [f"{NOT_USED}{in_a_line(names)}."] if names else []


def holds_data(path: Path, depth: int = 6) -> bool:
    """Whether it is a picture or a list, or a folder with one. The depth ends a loop of links."""
    if path.is_dir():
        try:
            return depth > 0 and any(holds_data(inner, depth - 1) for inner in entries(path))
        except PermissionError:
            return False
    return path.suffix.lower() in _PICTURES + _LISTS and not _ABOUT.match(path.name)


def unused_in(folder: Path, used: Collection[Path]) -> Iterator[Path]:
    """The outermost files and folders that hold data, but none of `used`."""
    for path in entries(folder):
        if any(path in each.parents for each in used):
            yield from unused_in(path, used)
        elif path not in used and holds_data(path):
            yield path
