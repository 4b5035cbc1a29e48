"""Point at a subject in a photo, and its shadow goes while every other shadow stays."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# These libraries call home unless told otherwise, some of them on import.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from pacsrnet.errors import InputError

if TYPE_CHECKING:
    from pacsrnet.inference.remover import ShadowRemover
    from pacsrnet.inference.result import Result
    from pacsrnet.inference.settings import Settings
    from pacsrnet.prompts.kinds import Add, AllShadows, Dot, Keep, Line, ShadowDot, ShadowMask, SubjectMask, Subtract

__all__ = [
    "Add",
    "AllShadows",
    "Dot",
    "InputError",
    "Keep",
    "Line",
    "Result",
    "Settings",
    "ShadowDot",
    "ShadowMask",
    "ShadowRemover",
    "SubjectMask",
    "Subtract",
]
_MODULES = {"Result": "inference.result", "Settings": "inference.settings", "ShadowRemover": "inference.remover"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `pacsrnet --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'pacsrnet' has no attribute {name!r}")
    module = _MODULES.get(name, "prompts.kinds")
    return getattr(import_module(f"pacsrnet.{module}"), name)
