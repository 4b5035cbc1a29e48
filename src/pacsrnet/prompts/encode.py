"""The one place that draws prompts: as the network's input, and on a picture for people to look at."""

from collections.abc import Sequence

import cv2
import numpy as np

from pacsrnet.errors import InputError
from pacsrnet.prompts.kinds import EVERYTHING, MaskPrompt, Prompt, Stroke

CHANNELS = 8
NEARNESS, OFFSET_X, OFFSET_Y = range(EVERYTHING + 1, CHANNELS)
_COLOURS = {"subject": (235, 30, 50), "shadow": (30, 140, 255), "kept": (40, 190, 90), "selection": (235, 30, 50)}


def encode(prompts: Sequence[Prompt], height: int, width: int) -> np.ndarray:
    """Draw prompts as a float32 array of 8 x height x width. Masks must be arrays of that size, in [0, 1].

    Five channels hold the marks. Three tell every pixel how near the nearest mark is and which way it lies,
    because a few marked pixels alone teach slowly. Distances are in pixels, so they mean the same at any size.
    """
    planes = np.zeros((CHANNELS, height, width), np.float32)
    for prompt in prompts:
        if prompt.on in ("kept", "selection"):
            raise InputError(f"The network takes no {type(prompt).__name__}. ShadowRemover applies it.")
        plane = planes[prompt.plane]
        if isinstance(prompt, Stroke):
            _draw(plane, prompt, 1.0, 2 if len(prompt.points) > 1 else 4, cv2.LINE_8)
        else:
            np.maximum(plane, np.asarray(prompt.mask) if isinstance(prompt, MaskPrompt) else 1, out=plane)

    unmarked = planes[:EVERYTHING].max(axis=0) < 0.5
    if not unmarked.all():
        distance = cv2.distanceTransform(unmarked.view(np.uint8), cv2.DIST_L2, 5)
        reach = np.log1p(distance / 4) / 3
        planes[NEARNESS] = np.exp(distance / -8)
        planes[OFFSET_X] = cv2.Sobel(distance, -1, 1, 0, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) * reach
        planes[OFFSET_Y] = cv2.Sobel(distance, -1, 0, 1, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) * reach
    return planes


def marked(picture: np.ndarray, prompts: Sequence[Prompt]) -> np.ndarray:
    """A copy of an 8-bit RGB picture, with prompts on subjects in red, on shadows in blue, and kept areas in green."""
    canvas, pen = picture.copy(), max(2, max(picture.shape) // 160)
    for prompt in prompts:
        if isinstance(prompt, Stroke):
            width = pen if len(prompt.points) > 1 else 4 * pen
            _draw(canvas, prompt, (255, 255, 255), width + 2, cv2.LINE_AA)
            _draw(canvas, prompt, _COLOURS[prompt.on], width, cv2.LINE_AA)
        elif isinstance(prompt, MaskPrompt):
            inside = np.asarray(prompt.mask)
            canvas[inside] = 0.4 * canvas[inside] + 0.6 * np.array(_COLOURS[prompt.on])
    return canvas


def _draw(canvas: np.ndarray, stroke: Stroke, ink: float | Sequence[float], width: int, style: int) -> None:
    path = np.rint(stroke.points).astype(np.int32)
    cv2.polylines(canvas, [path], len(path) == 1, ink, width, style)  # Closed, one point is a disc.
