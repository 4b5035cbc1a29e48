"""Writing a report into a folder that may hold the user's files, and replacing only what a report wrote."""

import base64
import csv
import html
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from pacsrnet.errors import InputError, check_format, listed
from pacsrnet.files import bytes_digest, file_digest, read_json, write_bytes, write_json

FORMAT = 1
RECORD = ".pacsrnet-report.json"
"""For each file that a report wrote, the digests that it may have."""


def _recorded(folder: Path) -> dict[str, list[str]]:
    if not (folder / RECORD).is_file():
        return _told_by_page(folder)
    record = read_json(folder / RECORD)
    check_format(str(folder / RECORD), record.get("format"), FORMAT)
    files = record.get("files", {})
    return {name: digests for name, digests in files.items() if re.fullmatch(r"(figures/)?\w[\w.-]*", name)}


def _told_by_page(folder: Path) -> dict[str, list[str]]:
    """A report without a record: its page holds every figure and every cell, which tells its files from others."""
    page_file = folder / "report.html"
    page = page_file.read_text(errors="replace") if page_file.is_file() else ""
    if " - pacsrnet</title>" not in page:
        return {}
    cells = {html.unescape(cell) for cell in re.findall(r"<t[hd]\b[^>]*>([^<]*)</t[hd]>", page)}
    text = html.unescape(page)

    def is_ours(path: Path) -> bool:
        if path.suffix == ".png":
            return f'base64,{base64.b64encode(path.read_bytes()).decode()}"' in page
        content = path.read_text(errors="replace")
        if path.suffix == ".csv":
            rows = list(csv.reader(io.StringIO(content)))
            return len(rows) > 1 and all(cell in cells or cell[1:] in cells for row in rows for cell in row)
        start, end = ("## Removal: ", "reconstruction.") if path.suffix == ".md" else ("\\documentclass", "{document}")
        numbers_agree = all(number in text for number in re.findall(r"\d+\.\d+", content))
        return (
            content.startswith(start) and content.rstrip().endswith(end) and "Chen et al." in content and numbers_agree
        )

    names = ("tables.md", "tables.tex", "*removal.csv", "*masks.csv", "*clicks.csv", "published-*.csv", "figures/*.png")
    ours = [page_file, *(path for name in names for path in folder.glob(name) if path.is_file() and is_ours(path))]
    return {path.relative_to(folder).as_posix(): [file_digest(path)] for path in ours}


def require_replaceable(folder: Path, names: Iterable[str]) -> dict[str, list[str]]:
    """Refuse if any of the files exists and is not as a report left it. Returns the earlier report's record."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the report.")
    recorded = _recorded(folder)
    if taken := [name for name in names if (folder / name).exists() and not _intact(folder / name, recorded.get(name))]:
        raise InputError(
            f"The report would overwrite files in {folder} that it did not write, or that were edited since:"
            f"{listed(taken)}\nMove them, or name another folder with -o."
        )
    return recorded


def _intact(path: Path, digests: list[str] | None) -> bool:
    return digests is not None and path.is_file() and file_digest(path) in digests


def write_in_own_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write and record `files`, whose names are known to be ours, as in a run's folder."""
    for name, content in files.items():
        write_bytes(folder / name, content)
    write_json(
        folder / RECORD, {"format": FORMAT, "files": {name: [bytes_digest(data)] for name, data in files.items()}}
    )


def replace_report(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, and delete the earlier report's others unless they were edited."""
    earlier, now = require_replaceable(folder, files), {name: [bytes_digest(data)] for name, data in files.items()}
    both = {name: earlier.get(name, []) + now.get(name, []) for name in earlier | now}
    write_json(folder / RECORD, {"format": FORMAT, "files": both})  # An interruption leaves some of each.
    for name in earlier.keys() - now.keys():
        if _intact(folder / name, earlier[name]):
            (folder / name).unlink()
    write_in_own_folder(folder, files)
