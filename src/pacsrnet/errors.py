"""What users are told: errors that the command line prints without a traceback, and notes."""

import difflib
import math
from collections.abc import Iterable, Sequence
from typing import Literal, Self

NoteKind = Literal["fact", "warning", "remark"]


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


class Note(str):
    """A sentence for people. Programs go by its kind.

    A `fact` or a `warning` is for whoever reads a result, and a `remark` for its author alone.
    """

    kind: NoteKind

    def __new__(cls, text: str, kind: NoteKind = "fact") -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def in_a_line(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
