"""Prompts drawn on a picture, for people to look at."""

from collections.abc import Sequence

import numpy as np

from pacsrnet.prompts.base import Prompt

_COLOURS = {"subject": (235, 30, 50), "shadow": (30, 140, 255), "kept": (40, 190, 90)}


def marked(picture: np.ndarray, prompts: Sequence[Prompt]) -> np.ndarray:
    """A copy of an 8-bit RGB picture, with prompts on subjects in red, on shadows in blue, and kept areas in green."""
    canvas, pen = picture.copy(), max(2, max(picture.shape) // 160)
    for prompt in prompts:
        prompt.mark(canvas, _COLOURS[prompt.on], pen)
    return canvas
