"""The one place that turns prompts into the network's input."""

from collections.abc import Sequence

import cv2
import numpy as np

from pacsrnet.prompts.base import Prompt

STROKE, SUBJECT, SHADOW_DOT, SHADOW, EVERYTHING, NEARNESS, OFFSET_X, OFFSET_Y = range(8)
CHANNELS = 8


def encode(prompts: Sequence[Prompt], height: int, width: int) -> np.ndarray:
    """Draw prompts as a float32 array of 8 x height x width. Masks must be arrays of that size, in [0, 1].

    Five channels hold the marks. Three tell every pixel how near the nearest mark is and which way it lies,
    because a few marked pixels alone teach slowly. Distances are in pixels, so they mean the same at any size.
    """
    planes = np.zeros((CHANNELS, height, width), np.float32)
    for prompt in prompts:
        prompt.encode(planes)

    unmarked = planes[:EVERYTHING].max(axis=0) < 0.5
    if not unmarked.all():
        distance = cv2.distanceTransform(unmarked.view(np.uint8), cv2.DIST_L2, 5)
        reach = np.log1p(distance / 4) / 3
        planes[NEARNESS] = np.exp(distance / -8)
        planes[OFFSET_X] = cv2.Sobel(distance, -1, 1, 0, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) * reach
        planes[OFFSET_Y] = cv2.Sobel(distance, -1, 0, 1, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) * reach
    return planes
