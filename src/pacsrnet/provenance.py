"""Which code made a result: the commit, the libraries' versions, and the files that some modules are made of."""

import ast
import hashlib
import pkgutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from pacsrnet.errors import InputError
from pacsrnet.parts import is_within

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


Code = dict[str, str]
"""The `syntax_hash` of each file, by its path from the top of its package."""
_OUR_LIBRARIES = ("torch", "torchmetrics", "lightning", "kornia", "pytorch_optimizer", "transformers")
_BY_NAME = {"import_module", "__import__", "spec_from_file_location"}


def source_files(modules: Collection[str], without: Collection[str] = ()) -> dict[str, Path]:
    """The files of `modules` and of all that they import, by their path from the top of their package.

    Libraries are left out, unless one of `modules` is in them. So are the modules and packages in `without`.
    """
    named = {module.partition(".")[0] for module in modules} - set(_OUR_LIBRARIES)
    files, seen, waiting = {}, set(), list(modules)
    while waiting:
        name = waiting.pop()
        if name in seen or is_within(name, without) or (top := name.partition(".")[0]) in sys.stdlib_module_names:
            continue
        seen.add(name)
        waiting += filter(None, [name.rpartition(".")[0]])
        path = Path((spec.origin or "") if (spec := _find(name)) else "")
        if path.suffix == ".py" and (top in {*named, "pacsrnet"} or not is_installed(path)):
            files[name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")] = path
            waiting += _imports(path, name if path.stem == "__init__" else name.rpartition(".")[0])
    return dict(sorted(files.items()))


def hashed(files: Mapping[str, Path]) -> Code:
    return {name: _read(path.read_bytes(), path)[0] for name, path in files.items()}


def differing(before: Code, now: Code) -> list[str]:
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def _find(name: str) -> ModuleSpec | None:
    """As `find_spec`, which would import a module's packages."""
    parent, _, last = name.rpartition(".")
    if not parent:
        return getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    places = (package := _find(parent)) and package.submodule_search_locations
    return PathFinder.find_spec(last, list(places)) if places else None


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _imports(path: Path, package: str) -> Iterator[str]:
    """A file of the user's that imports by name, as a registry does, may import any module beside it."""
    _, names, by_name = _read(path.read_bytes(), path)
    yield from (resolve_name(name, package) for name in names if package or not name.startswith("."))
    if by_name and not is_within(package, ["pacsrnet"]):
        yield from (module.name for module in pkgutil.iter_modules([path.parent], package and f"{package}."))


@cache
def _read(source: bytes, path: Path) -> tuple[str, list[str], bool]:
    """A file's hash, the names that it imports anywhere but under `TYPE_CHECKING`, and whether it imports by name."""
    try:
        nodes: list[ast.AST] = [ast.parse(source, path)]
    except SyntaxError as error:
        raise InputError(f"{path} is not valid Python: {error}") from error
    names, by_name = [], False
    while nodes:
        match node := nodes.pop():
            case ast.If(test=ast.Name("TYPE_CHECKING")):
                nodes += node.orelse
                continue
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                home = "." * node.level + (f"{node.module}." if node.module else "")
                names += [home + alias.name for alias in node.names]
            case ast.Name(id=word) | ast.Attribute(attr=word):
                by_name |= word in _BY_NAME
        nodes += ast.iter_child_nodes(node)
    return syntax_hash(source), names, by_name
