"""Augmentation, applied alike to the photo, the target and the masks."""

import random
from dataclasses import replace
from typing import Any

import albumentations as A
import cv2
import numpy as np

from pacsrnet.data.framing import around_shadow, around_subject
from pacsrnet.data.sample import Sample


def _pipeline(*transforms: Any) -> A.Compose:
    return A.Compose(list(transforms), additional_targets={"target": "image"}, strict=True)


class Augmentation:
    """Makes size x size training samples.

    A crop can cut off a subject, so samples with subjects are resized whole, or with `zoom` framed so that the
    subject spans about that many pixels, and only mirrored. The others are cropped and turned freely.

    Colour changes are fixed curves: one that depended on the picture's own mean, as
    `ColorJitter` does, would treat the photo and the target differently.
    """

    def __init__(self, size: int, camera: float, zoom: int = 0) -> None:
        """`camera` is the chance of each of a tone curve, blur or sharpening, sensor noise and JPEG."""
        self.size, self.zoom = size, zoom
        linear = {"interpolation": cv2.INTER_LINEAR, "area_for_downscale": "image_mask"}
        masks = {"mask_interpolation": cv2.INTER_LINEAR}
        colour = [
            A.RandomGamma(gamma_limit=(75, 135), p=0.4),
            A.MultiplicativeNoise(multiplier=(0.9, 1.1), per_channel=True, p=0.3),
        ]
        if camera:
            focus = [
                A.GaussianBlur(sigma_limit=(0.3, 0.9), blur_limit=(5, 5)),
                # Not `Sharpen`, whose Gaussian form wraps around on 8-bit pictures.
                A.UnsharpMask(blur_limit=(5, 5), sigma_limit=(0.6, 1.2), alpha=(0.2, 1.0), threshold=0, p=1),
            ]
            colour += [
                A.RandomToneCurve(scale=0.12, p=camera),
                A.OneOf(focus, p=camera),
                A.GaussNoise(std_range=(0.004, 0.025), p=camera),
                A.ImageCompression(quality_range=(55, 95), p=camera),
            ]
        self.whole = _pipeline(A.Resize(size, size, **linear, **masks), A.HorizontalFlip(), *colour)
        crop = A.RandomResizedCrop((size, size), scale=(0.12, 1.0), ratio=(0.75, 1.33), **linear, **masks)
        self.cropped = _pipeline(crop, A.SquareSymmetry(), *colour[:2])

    def framed(self, sample: Sample, kind: str, rng: np.random.Generator) -> Sample:
        """The view that a prompt of this kind gets. Only a mask tells the subject's size; dots see all sizes."""
        if not self.zoom or not sample.subjects or kind in ("all_shadows", "several"):
            return sample
        if kind in ("rough_shadow", "shadow_dot"):
            return around_shadow(sample, min(sample.shadow.shape) * rng.uniform(0.58, 0.9), rng)
        spread = 0.18 if kind == "subject" else 0.4
        field = max(1.2, self.size / self.zoom * np.exp(rng.normal(0, spread)))
        return around_subject(sample, field, 0.8 * self.size, rng)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        pipeline = self.whole if sample.subjects else self.cropped
        # Left alone it repeats itself across workers. `set_random_seed` would give all transforms the same draws.
        pipeline.set_random_state(rng, random.Random(int(rng.integers(2**31))))
        others = np.zeros_like(sample.shadow) if sample.other_shadows is None else sample.other_shadows
        stacked = cv2.merge([mask.view(np.uint8) * 255 for mask in (sample.shadow, others, *sample.subjects)])
        out = pipeline(image=sample.image, target=sample.target, mask=stacked)
        shadow, others, *subjects = cv2.split(out["mask"])
        return replace(
            sample,
            image=out["image"],
            target=out["target"],
            shadow=shadow >= 128,
            # A subject too small to survive the resize keeps its strongest pixels, so that it can be prompted.
            subjects=tuple(subject >= np.clip(subject.max(), 1, 128) for subject in subjects),
            other_shadows=None if sample.other_shadows is None else others >= 128,
        )
