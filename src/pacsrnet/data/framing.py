"""Training views like those that `ShadowRemover` takes of a photo: around a subject, or close to its shadow."""

from dataclasses import replace

import cv2
import numpy as np

from pacsrnet.data.sample import Sample


def around_subject(sample: Sample, field: float, least: float, rng: np.random.Generator) -> Sample:
    """A crop whose side is `field` times the subjects' size, but at least `least` pixels.

    Its place says nothing of where their shadow lies.
    """
    x, y, width, height = cv2.boundingRect(np.max(sample.subjects, axis=0).view(np.uint8))
    side = max(least, field * max(width, height))
    centre = np.array([x + width / 2, y + 0.7 * height]) + rng.normal(0, 0.1 * side, 2)
    return _cropped(sample, centre, side, (x, y, width, height), rng)


def around_shadow(sample: Sample, side: float, rng: np.random.Generator) -> Sample:
    """A crop of about `side` pixels that holds the shadow. It may cut the subjects, or miss them."""
    x, y, width, height = box = cv2.boundingRect(sample.shadow.view(np.uint8))
    return _cropped(sample, np.array([x + width / 2, y + height / 2]) + rng.normal(0, 0.15 * side, 2), side, box, rng)


def _cropped(
    sample: Sample, centre: np.ndarray, side: float, keep: tuple[int, ...] | cv2.typing.Rect, rng: np.random.Generator
) -> Sample:
    """The crop is a little out of square, and is moved to hold the box `keep` and to stay inside the picture."""
    whole, corner, extent = np.array(sample.shadow.shape[::-1]), np.array(keep[:2]), np.array(keep[2:])
    sides = np.clip(side * np.exp(rng.normal(0, 0.09) * np.array([1, -1])), np.maximum(extent, 1), whole).astype(int)
    start = np.clip(np.clip(centre - sides / 2, corner + extent - sides, corner), 0, whole - sides).astype(int)
    box = slice(start[1], start[1] + sides[1]), slice(start[0], start[0] + sides[0])
    return replace(
        sample,
        image=sample.image[box],
        target=sample.target[box],
        shadow=sample.shadow[box],
        subjects=tuple(subject[box] for subject in sample.subjects),
        other_shadows=None if sample.other_shadows is None else sample.other_shadows[box],
    )
