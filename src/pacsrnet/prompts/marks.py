"""Prompts drawn on a picture, for people to look at."""

from collections.abc import Sequence

import cv2
import numpy as np

from pacsrnet.prompts.kinds import Dot, Line, Prompt, ShadowDot, ShadowMask, SubjectMask

_RED, _BLUE, _WHITE = (235, 30, 50), (30, 140, 255), (255, 255, 255)


def marked(picture: np.ndarray, prompts: Sequence[Prompt]) -> np.ndarray:
    """A copy of an 8-bit RGB picture, with prompts on subjects in red and those on shadows in blue."""
    canvas, pen = picture.copy(), max(2, max(picture.shape) // 160)
    for prompt in prompts:
        colour = _BLUE if isinstance(prompt, ShadowDot | ShadowMask) else _RED
        match prompt:
            case Dot(x, y) | ShadowDot(x, y):
                cv2.circle(canvas, (round(x), round(y)), 2 * pen + 1, _WHITE, cv2.FILLED, cv2.LINE_AA)
                cv2.circle(canvas, (round(x), round(y)), 2 * pen, colour, cv2.FILLED, cv2.LINE_AA)
            case Line(points):
                for ink, thickness in ((_WHITE, pen + 2), (colour, pen)):
                    cv2.polylines(canvas, [np.rint(points).astype(np.int32)], False, ink, thickness, cv2.LINE_AA)
            case SubjectMask(mask) | ShadowMask(mask):
                inside = np.asarray(mask)
                canvas[inside] = 0.4 * canvas[inside] + 0.6 * np.array(colour)
    return canvas
