"""For data without subjects: masks derived from a pair, and one shadow picked out of several."""

from dataclasses import replace

import cv2
import numpy as np

from pacsrnet.data.sample import Sample
from pacsrnet.pictures.regions import distance_to


def derive_mask(image: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Where the target is brighter: Otsu's threshold on the smoothed log ratio, but at least 10%."""
    before, after = (np.log(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8) for x in (image, target))
    ratio = cv2.GaussianBlur(after - before, (0, 0), max(image.shape) / 256)
    levels = np.clip(ratio * 160, 0, 255).astype(np.uint8)
    threshold, _ = cv2.threshold(levels, 0, 255, cv2.THRESH_OTSU)
    return levels > max(threshold, 15)


def one_shadow(sample: Sample, rng: np.random.Generator | None = None) -> Sample:
    """The sample with only one connected shadow to remove: the largest, or with `rng` one drawn by size."""
    count, labels = cv2.connectedComponents(sample.shadow.astype(np.uint8))
    if count <= 2:
        return sample
    areas = np.bincount(labels.ravel())[1:].astype(float)
    chosen = labels == 1 + (areas.argmax() if rng is None else rng.choice(count - 1, p=areas / areas.sum()))
    others = sample.shadow & ~chosen
    to_chosen, to_others = distance_to(chosen), distance_to(others)
    # Around the shadows that stay, the target is the input. That fades out past their penumbrae.
    fade = np.clip(2 - to_others * 64 / max(labels.shape), 0, 1)
    stay = np.minimum(fade, np.clip((to_chosen - to_others) / 2 + 0.5, 0, 1)).astype(np.float32)
    target = cv2.blendLinear(sample.image, sample.target, stay, 1 - stay)
    return replace(sample, target=target, shadow=chosen, other_shadows=others)
