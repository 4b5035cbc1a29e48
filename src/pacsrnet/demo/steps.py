"""The page's steps, as the prompts that they mean and as the command that repeats them."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from pacsrnet.errors import InputError
from pacsrnet.prompts.base import MaskPrompt, PointPrompt, Prompt
from pacsrnet.prompts.kinds import AllShadows, Dot, Keep, Line, ShadowDot, ShadowMask

MOST_STEPS = 500
_MOST_MASK_BYTES = 2 * 10**9
_NEW_SHARE = 0.25
"""A stroke with less new area than this goes over the last one again, rather than extending it."""

Step = dict[str, Any]
"""A `tool`, and for most tools `points` in the photo's pixels; for the two brushes also a `radius`."""


def as_prompts(steps: Sequence[Step], height: int, width: int) -> list[Prompt]:
    """One prompt for each step, except that strokes which paint one area together make one mask."""
    if len(steps) > MOST_STEPS:
        raise InputError(f"A photo takes at most {MOST_STEPS} steps. Download the result, and open that to go on.")
    prompts: list[Prompt] = []
    for step in steps:
        try:
            prompt = _prompt(step, height, width)
        except (KeyError, IndexError, TypeError, ValueError, OverflowError, cv2.error) as error:
            raise InputError("The page sent a step that this server does not know. Reload it.") from error
        if prompts and (joined := _joined(prompts[-1], prompt)):
            prompts[-1] = joined
        else:
            prompts.append(prompt)
        if sum(isinstance(each, MaskPrompt) for each in prompts) * height * width > _MOST_MASK_BYTES:
            raise InputError("That is too many strokes for so large a photo. Download the result, and open that.")
    return prompts


def as_words(prompts: Sequence[Prompt], stem: str) -> tuple[list[str], dict[str, np.ndarray]]:
    """The prompts as options of `pacsrnet remove`, and the masks that those name."""
    words, masks = [], dict[str, np.ndarray]()
    for prompt in prompts:
        words.append(prompt.flag)
        if isinstance(prompt, MaskPrompt):
            words.append(f"{stem}-brush-{len(masks) + 1}.png")
            masks[words[-1]] = np.asarray(prompt.mask)
        elif isinstance(prompt, PointPrompt):
            words.append(f"{prompt.x},{prompt.y}")
        elif isinstance(prompt, Line):
            words.append(",".join(f"{x},{y}" for x, y in prompt.points))
    return words, masks


def _prompt(step: Step, height: int, width: int) -> Prompt:
    if step["tool"] == "all":
        return AllShadows()
    points = [(int(x), int(y)) for x, y in step["points"]]
    if step["tool"] == "subject":
        return Line(points) if len(points) > 1 else Dot(*points[0])
    if step["tool"] == "shadow":
        return ShadowDot(*points[0])
    mask = np.zeros((height, width), np.uint8)
    cv2.polylines(mask, [np.array([points[0], *points], np.int32)], False, 1, max(1, math.ceil(2 * step["radius"])))
    return {"brush": ShadowMask, "keep": Keep}[step["tool"]](mask.view(bool))


def _joined(last: Prompt, stroke: Prompt) -> Prompt | None:
    """A shadow that is brushed in several strokes is relit as a whole, which leaves no seams."""
    if not isinstance(last, MaskPrompt) or not isinstance(stroke, MaskPrompt) or last.kind != stroke.kind:
        return None
    old, new = np.asarray(last.mask), np.asarray(stroke.mask)
    extends = 0 < np.count_nonzero(old & new) <= (1 - _NEW_SHARE) * np.count_nonzero(new)
    return type(stroke)(old | new) if extends or isinstance(stroke, Keep) else None
