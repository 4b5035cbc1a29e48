"""Parts that a YAML file names by `_target_`: ours, or the user's own. And the settings beside them."""

import inspect
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeVar

from pacsrnet.errors import InputError

TARGET = "_target_"
Part = dict[str, Any]
"""`{_target_: module.Class, **arguments}`."""
T = TypeVar("T")


def module_of(part: Mapping[str, Any], key: str = "A part") -> str:
    target = part.get(TARGET)
    if not isinstance(target, str) or "." not in target or not all(map(str.isidentifier, target.split("."))):
        raise InputError(f"{key} needs a `{TARGET}` of the form module.Class, as in my_ideas.TinyNet, not {target!r}.")
    return target.rpartition(".")[0]


def is_within(module: str, packages: Iterable[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def require_trust(parts: Mapping[str, Part], trust: Sequence[str], source: object) -> None:
    """Refuse parts that a file names, but for our networks, torch's optimisers and the modules in `trust`."""
    allowed = ["pacsrnet.models", "torch.optim", *([trust] if isinstance(trust, str) else trust)]
    for key, part in parts.items():
        if not is_within(module := module_of(part, key), allowed):
            raise InputError(
                f"{source} needs the module {module} for {key}, and importing a module runs its code. "
                f"If you trust it, add --trust {module} (in Python, trust=[{module!r}])."
            )


def find_class(key: str, part: Mapping[str, Any], kind: type[T]) -> type[T]:
    """Import a part's class. Modules in the working directory come first, as under `python -m`."""
    module, here = module_of(part, key), str(Path.cwd())
    top = module.partition(".")[0]
    if top not in sys.modules and here not in sys.path and PathFinder.find_spec(top, [here]):
        sys.path.insert(len(sys.path) if sys.flags.safe_path else 0, here)  # A job's frozen copies come first.
    try:
        found = getattr(import_module(module), part[TARGET].rpartition(".")[2], None)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"{key}: cannot import {module} from {here} or the installed packages: {error}") from error
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise InputError(f"{key}: {part[TARGET]} is not a class that derives from {kind.__name__}.")
    return found


def takes_config(key: str, part: Mapping[str, Any]) -> bool:
    """Whether a part is built with the network's settings, and so may read any of them."""
    return "config" in inspect.signature(find_class(key, part, object)).parameters


def build(key: str, part: Mapping[str, Any], kind: type[T], *leading: Any, **offered: Any) -> T:
    """Make a part from `leading` and its own arguments. A required argument that it leaves out comes from `offered`."""
    cls, arguments = find_class(key, part, kind), {name: value for name, value in part.items() if name != TARGET}
    signature = inspect.signature(cls)
    for name, parameter in list(signature.parameters.items())[len(leading) :]:
        if name in offered and parameter.default is parameter.empty:
            arguments.setdefault(name, offered[name])
    try:
        signature.bind(*leading, **arguments)
    except TypeError as error:
        raise InputError(f"{key}: {part[TARGET]}{signature} does not fit its settings: {error}.") from error
    try:
        return cls(*leading, **arguments)
    except ValueError as error:
        raise InputError(str(error) if isinstance(error, InputError) else f"{key}: {error}") from error


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def setting(default: T, least: float = 0, most: float = math.inf, among: Sequence[str] = (), free: bool = False) -> T:
    """A field of the configuration, with its range or its choices. A `free` one does not affect results."""
    return field(default=default, metadata={"range": (least, most), "among": among, "free": free})
