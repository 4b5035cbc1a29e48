"""Writing files whole or not at all, listing them without the litter that archives bring, and hashing them."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from pacsrnet.errors import InputError


def real(path: Path) -> Path:
    """Where a path leads, through links and through `..` after a folder that does not exist yet."""
    return Path(os.path.realpath(path))


def identity(path: Path) -> object:
    """Equal for two paths to one file, whether or not it exists, and whatever the file system does about case."""
    target = real(path)
    return (target.stat().st_dev, target.stat().st_ino) if target.exists() else str(target).casefold()


def refuse_overwrite(
    path: Path, way_out: str, is_own: Callable[[Path], object] = lambda _: False, inputs: Collection[object] = ()
) -> None:
    """The one overwrite rule: unless the user says otherwise, a command replaces only its own earlier output.

    It never replaces one of its `inputs`, which are given by their `identity`.
    """
    if inputs and identity(path) in inputs:
        raise InputError(f"{path} is an input, and inputs are never overwritten. Write somewhere else.")
    with suppress(InputError, OSError):
        if not real(path).exists() or is_own(real(path)):
            return
    raise InputError(f"{path} already exists, and this command would overwrite it. {way_out}")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds, and is deleted if not.

    A replaced file keeps its permissions and owner, and a symbolic link to it leads to the new content.
    """
    target = real(path)
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write to {path}, which is a folder or a device. Name a file.")
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(0o600 if target.exists() else 0o666)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        cause = "permission is denied" if isinstance(error, PermissionError) else "part of that path is a file"
        raise InputError(f"Cannot write to {path}: {cause}.") from error
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        _replace(target, scratch)
    finally:
        scratch.unlink(missing_ok=True)


def _replace(target: Path, scratch: Path) -> None:
    if target.exists():
        old = target.stat()
        with suppress(OSError, AttributeError):  # Not every user may, and not every file system or platform can.
            os.chown(scratch, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        with suppress(OSError):
            shutil.copymode(target, scratch)
    scratch.replace(target)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"[+-]?[\d.]*", cell)
        return f"'{cell}" if risky else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} is not a file that pacsrnet wrote.")
    return value


def entries(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without hidden files and `__MACOSX`."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() in suffixes]


def require_new_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or entries(folder)):
        raise InputError(f"{folder} already holds files, and nothing is overwritten. Name a new or empty folder.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose content moves into `folder`, which must be new or empty, if the block succeeds."""
    require_new_folder(folder)
    scratch = folder / f".partial-{uuid.uuid4().hex[:12]}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for path in entries(scratch):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(scratch)


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(json.dumps(list(parts), sort_keys=True).encode()).hexdigest()[:16]


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    return bytes_digest(path.read_bytes())


def unique_name() -> str:
    """For a folder. Such names sort by time."""
    return f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
