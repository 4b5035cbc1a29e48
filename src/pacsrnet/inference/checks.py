"""Checking a user's prompts against the photo and the weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pacsrnet.errors import InputError
from pacsrnet.inference.photo import read_bands
from pacsrnet.models.weights import Usage
from pacsrnet.prompts.kinds import AllShadows, Dot, Line, Prompt, ShadowDot, ShadowMask, SubjectMask
from pacsrnet.prompts.masks import binarise

_FLAGS = {
    "dot": "--dot",
    "line": "--line",
    "subject": "--subject",
    "shadow_dot": "--shadow-dot",
    "all_shadows": "--all",
    "shadow_mask": "--shadow-mask",
}


def check_kinds(kinds: Sequence[str], usage: Usage) -> None:
    if not kinds:
        raise InputError(f"Say which shadow should go, with one of: {', '.join(_FLAGS.values())}.")
    if len(kinds) > 1 and {AllShadows.kind, ShadowMask.kind} & set(kinds):
        raise InputError("--all and --shadow-mask each stand alone. They cannot be combined with another prompt.")
    known = [*usage.prompts, ShadowMask.kind]
    for kind in kinds:
        if kind not in known:
            flags = ", ".join(flag for name, flag in _FLAGS.items() if name in known)
            raise InputError(
                f"These weights were not trained on the '{kind}' prompt ({_FLAGS[kind]}). They take {flags}."
            )


def checked(prompt: Prompt, height: int, width: int) -> Prompt:
    """The prompt with its points inside the picture and its mask read as booleans."""
    match prompt:
        case Dot(x, y) | ShadowDot(x, y):
            _check_points([(x, y)], height, width)
        case Line(points):
            if len(points) < 2:
                raise InputError("A line needs two points or more.")
            return Line(_check_points(points, height, width))
        case SubjectMask(mask) | ShadowMask(mask):
            name = "The mask" if isinstance(mask, np.ndarray) else f"The mask {mask}"
            inside = binarise(read_bands(mask)[0])
            if inside.shape != (height, width):
                raise InputError(f"{name} is {inside.shape[1]}x{inside.shape[0]}, but the picture is {width}x{height}.")
            if not inside.any():
                raise InputError(f"{name} is empty. It must be white where it marks something, and black elsewhere.")
            return replace(prompt, mask=inside)
    return prompt


def _check_points(points: Sequence[tuple[float, float]], height: int, width: int) -> list[tuple[float, float]]:
    try:
        numbers = [(float(x), float(y)) for x, y in points]
    except (TypeError, ValueError) as error:
        raise InputError(f"Points must be pairs of numbers, (x, y), not {points}.") from error
    for x, y in numbers:
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(
                f"The point {x:g},{y:g} is outside the picture, which is {width} wide and {height} high. "
                "Points are X,Y in pixels from the top left."
            )
    return numbers
