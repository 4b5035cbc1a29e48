"""Which code made a result."""

import ast
import hashlib
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).parent
FROZEN_COMMIT = "COMMIT"
"""A file in a frozen copy of the package, which has no repository to ask."""
_LIBRARIES = (
    *("torch", "lightning", "torchmetrics", "kornia", "pytorch-wavelets", "pytorch-optimizer", "albumentations"),
    *("opencv-python-headless", "pillow", "numpy", "wandb", "omegaconf"),
)


def syntax_hash(source: str | bytes) -> str:
    """Of what Python runs. Comments, docstrings, layout and Python's own version do not change it."""

    def is_docstring(node: object) -> bool:
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)

    def plain(node: object) -> object:
        if isinstance(node, ast.JoinedStr):  # Python 3.12.1 leaves empty strings in a format specification.
            node.values = [part for part in node.values if getattr(part, "value", None) != ""]
        if isinstance(node, list):
            return [plain(each) for each in node if not is_docstring(each)]
        if isinstance(node, ast.AST):  # Later versions of Python add fields, which older code leaves empty.
            fields = {name: plain(value) for name, value in ast.iter_fields(node)}
            return type(node).__name__, sorted((name, each) for name, each in fields.items() if each not in (None, []))
        return node

    return hashlib.sha256(ascii(plain(ast.parse(source))).encode()).hexdigest()[:12]


def _commit() -> str | None:
    if (PACKAGE / FROZEN_COMMIT).is_file():
        return (PACKAGE / FROZEN_COMMIT).read_text() or None
    if PACKAGE.parent.name == "src" and (PACKAGE.parents[1] / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(describe, cwd=PACKAGE, text=True, stderr=subprocess.DEVNULL).strip()
    return None


@cache
def code_version() -> dict[str, str | None]:
    """The commit, where there is one, and a hash of the package's source, which also sees uncommitted edits."""
    source = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        source.update(path.relative_to(PACKAGE).as_posix().encode() + path.read_bytes())
    return {"commit": _commit(), "source_hash": source.hexdigest()[:12]}


def package_versions() -> dict[str, str]:
    versions = {}
    for name in ("pacsrnet", *_LIBRARIES):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
