"""Real pairs, made fit to train beside rendered ones."""

from dataclasses import replace

import cv2
import numpy as np

from pacsrnet.data.sample import Sample
from pacsrnet.pictures.regions import distance_to


def exposure_matched(pair: Sample) -> Sample:
    """The pair with its target scaled to agree with the photo away from the shadow.

    A real target is a second exposure. Left alone, it teaches that a relit patch need not match its surroundings.
    """
    step = max(1, max(pair.shadow.shape) // 96)  # Some thousands of pixels settle a median.
    shadow, image, target = (x[::step, ::step] for x in (pair.shadow, pair.image, pair.target))
    far = distance_to(shadow) > 0.04 * max(shadow.shape)
    if far.mean() < 0.03:
        return pair
    gain = np.median((image[far] + 1.0) / (target[far] + 1.0), axis=0)
    return replace(pair, target=cv2.transform(pair.target, np.diag(gain)))


def varied(pair: Sample, rng: np.random.Generator) -> Sample:
    """Half of the targets become the photo away from the shadow, and half of the shadows change depth and hue."""
    image, target = pair.image, pair.target
    if rng.random() < 0.5:
        near = np.minimum(12 * cv2.GaussianBlur(pair.shadow.astype(np.float32), (13, 13), 2.5), 1)
        target = cv2.blendLinear(target, image, near, 1 - near)
    if rng.random() < 0.5:
        depth = (rng.uniform(0.6, 1.4) + rng.normal(0, 0.07, 3)).astype(np.float32)
        shaded, lit = image + np.float32(5), target + np.float32(5)  # The offset keeps noise in the darks small.
        image = (lit * (shaded / lit) ** depth - 5).clip(0, 255).round().astype(np.uint8)
    return replace(pair, image=image, target=target)
