"""Masks as users and segmenters really give them."""

import cv2
import numpy as np

from pacsrnet.data.scenes.photographic.draws import smooth_field


def traced(shadow: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In [0, 1]: the mask with its border a pixel or two off, and often soft, as a predicted one is."""
    mask = _level_set(shadow, rng.uniform(0.6, 2.4), rng.uniform(0.25, 0.6), rng)
    return mask if rng.random() < 0.6 else mask >= 0.5


def brushed(shadow: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The mask as a wide brush leaves it: rounded, and up to about ten pixels too large."""
    return _level_set(shadow, rng.uniform(2, 6.5), rng.uniform(0.04, 0.2), rng) >= 0.5


def _level_set(mask: np.ndarray, blur: float, level: float, rng: np.random.Generator) -> np.ndarray:
    """Where the blurred mask passes a wavering level. A mask that would mostly vanish is left as it is."""
    spread = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), blur)
    levels = (level * (1 + 0.35 * smooth_field(rng, 8, len(mask)))).clip(0.02, 0.85)
    moved = (0.5 + 6 * (spread - levels)).clip(0, 1) * (spread > 0.01)
    return moved if np.count_nonzero(moved > 0.5) >= 0.4 * np.count_nonzero(mask) else mask.astype(np.float32)


def upper_part(subject: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A subject without its legs or wheels, as a segmenter may answer."""
    _, top, _, height = cv2.boundingRect(subject.view(np.uint8))
    cut = top + height * (rng.uniform(0.45, 0.9) + 0.05 * smooth_field(rng, 12, len(subject)))
    return subject & (np.arange(len(subject))[:, None] <= np.maximum(cut, top))
