"""Masks, for datasets and prompts alike."""

import cv2
import numpy as np


def binarise(pixels: np.ndarray) -> np.ndarray:
    """A mask's HxW or HxWxC pixels as booleans: at least half bright, or 1 in a mask of only 0 and 1.

    A colour counts by its brightest channel. Where transparency varies, it is the mask.
    """
    if pixels.ndim == 3:
        has_alpha = pixels.shape[2] in (2, 4)
        if has_alpha and pixels[..., -1].min() < pixels[..., -1].max():
            pixels = pixels[..., -1]
        else:
            pixels = np.maximum.reduce([pixels[..., band] for band in range(pixels.shape[2] - has_alpha)])
    top = pixels.max(initial=0)
    return pixels >= (0.5 if top <= 1 else 128 if top <= 255 else 32768)


def distance_to(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one in a boolean mask."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
