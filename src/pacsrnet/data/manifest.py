"""The record of a built PCSRD: enough to repeat its split elsewhere, and to notice changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pacsrnet.errors import InputError, check_format
from pacsrnet.files import read_json

FORMAT = 1
UNFINISHED = ".pcsrd-unfinished"
"""Marks a folder from the start of its build to the end."""


@dataclass(frozen=True)
class Manifest:
    dataset: str
    format: int
    source: dict[str, Any]
    seed: int
    fingerprint: str
    topped_up: int
    """How many samples come from photos with a single subject."""
    splits: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        content = read_json(path)
        check_format(str(path), content.get("format"), FORMAT)
        try:
            return cls(**content)
        except TypeError as error:
            raise InputError(f"{path} is not a manifest from `pacsrnet data build`.") from error

    @classmethod
    def beside(cls, root: Path) -> "Manifest | None":
        """A dataset's manifest, if `data build` made the dataset."""
        path = root / "manifest.json"
        return cls.read(path) if path.is_file() and b'"PCSRD"' in path.read_bytes() else None
