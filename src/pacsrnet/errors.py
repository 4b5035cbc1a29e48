"""The errors that the command line prints without a traceback."""

import difflib
import math
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Bad usage or input. The message names the cause and the way out. Exit status 2."""


class RunError(RuntimeError):
    """Work that started and could not finish."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """An error for a name that does not exist, with the nearest one that does."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 12 else ""
    return InputError(f"Unknown {what} '{name}'.{hint}{choices}")


def listed(lines: Sequence[str], most: int = 10) -> str:
    """An indented list for an error message, cut after `most` lines."""
    rest = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in [*lines[:most], *rest])


def check_range(key: str, value: float | None, least: float = 0, most: float = math.inf) -> None:
    """Refuse a setting outside its range. None is a setting left to its default."""
    if value is not None and not (least <= value <= most and math.isfinite(value)):
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{key} must be {allowed}, not {value}.")


def check_format(what: str, found: object, known: int) -> None:
    """Refuse a file whose format version this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what} has no valid format version, so pacsrnet did not write it.")
    if found > known:
        raise InputError(f"{what} has format version {found}, but this pacsrnet reads up to {known}. Upgrade pacsrnet.")
