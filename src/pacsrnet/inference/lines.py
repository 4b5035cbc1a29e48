"""Keeping the dark lines that run through a shadow, such as joints and cracks, which the network fades."""

from dataclasses import replace

import cv2
import numpy as np

from pacsrnet.inference.regions import local_mean, ramp
from pacsrnet.inference.relight import FLOOR, Relit

_WIDER_THAN_A_LINE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
_CONTRAST = 0.1, 0.2
"""How much darker than its surroundings, in log light, a line must be to count at all and in full."""
_STANDS_OUT = 3.0, 5.0
"""The same, in multiples of how much the ground around it varies."""
_LEAST_LENGTH = 16
_MOST_DEEPER = 1.8


def with_lines(relit: Relit) -> Relit:
    """A line gets the gain of the shaded ground beside it, and the depth that lines have in the light nearby.

    A thin shadow is no such line, as the ground beside it is lit. At the photo's own size, the network does better.
    """
    if relit.view.width < 1.2 * relit.view.columns:
        return relit
    light = np.log(relit.before.mean(axis=2) + FLOOR)
    darkness = cv2.morphologyEx(light, cv2.MORPH_BLACKHAT, _WIDER_THAN_A_LINE)
    beside = cv2.morphologyEx(relit.gain, cv2.MORPH_OPEN, _WIDER_THAN_A_LINE)
    usual = local_mean(np.sqrt(darkness.clip(0)), relit.amount, 6) ** 2 + 0.01
    line = ramp(darkness, *_CONTRAST) * ramp(darkness / usual, *_STANDS_OUT)
    line *= cv2.dilate(relit.subject, _WIDER_THAN_A_LINE) == 0
    in_light = darkness[(line > 0.9) & (relit.support > 0) & (relit.amount == 0)]
    ground = cv2.morphologyEx(np.log(relit.after.mean(axis=2) + FLOOR), cv2.MORPH_CLOSE, _WIDER_THAN_A_LINE)
    line *= ramp(
        np.minimum(beside.mean(axis=2), ground - light - darkness), 0.15 + 0.25 * relit.depth, 0.2 + 0.45 * relit.depth
    )
    line *= ramp(np.exp(light + darkness), 0.1, 0.16)  # In a nearly black shadow, it may be noise.
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats((line > 0.3).view(np.uint8))
    is_long = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) >= _LEAST_LENGTH
    line *= np.isin(pieces, 1 + np.flatnonzero(is_long[1:]))
    in_shade = darkness[line > 0.9]
    if min(in_light.size, in_shade.size) >= 20:  # A camera's tone curve flattens what is dark.
        deeper = np.clip(np.percentile(in_light, 75) / np.percentile(in_shade, 75), 1, _MOST_DEEPER)
        beside = beside - (deeper - 1) * darkness[..., None]
    gain = relit.gain + line[..., None] * (beside - relit.gain)
    return replace(relit, after=((relit.before + FLOOR) * np.exp(gain) - FLOOR).astype(np.float32).clip(0, 1))
