"""Augmentation of finished pictures, applied alike to the photo, the target and the masks."""

import random
from dataclasses import replace

import albumentations as A
import cv2
import numpy as np

from pacsrnet.data.config import DataConfig
from pacsrnet.data.framing import Frame, subject_mask
from pacsrnet.data.sample import Sample
from pacsrnet.parts import build
from pacsrnet.pictures.regions import distance_to


class Augmentation:
    """Makes size x size training samples.

    A crop can cut off a subject, so samples with subjects are resized whole, or with `zoom` framed, and only mirrored.
    The others are cropped and turned freely. Colour changes are fixed curves: one that depended on the picture's own
    mean, as `ColorJitter` does, would treat the photo and the target differently.
    """

    def __init__(self, config: DataConfig) -> None:
        self.config, size = config, config.size
        linear = {"area_for_downscale": "image_mask", "mask_interpolation": cv2.INTER_LINEAR}
        colour = [
            A.RandomGamma(gamma_limit=(75, 135), p=0.4),
            A.MultiplicativeNoise(multiplier=(0.9, 1.1), per_channel=True, p=0.3),
        ]
        crop = A.RandomResizedCrop((size, size), scale=(0.12, 1.0), ratio=(0.75, 1.33), **linear)
        if config.crop == "native":
            crop = A.RandomCrop(size, size, pad_if_needed=True, border_mode=cv2.BORDER_REFLECT)
        own = [build(f"data.transforms.{name}", part, A.BasicTransform) for name, part in config.transforms.items()]
        mirror, turn = ([flip] * config.flips for flip in (A.HorizontalFlip(), A.SquareSymmetry()))
        self.whole, self.cropped = (
            A.Compose([*own, *geometry, *colour * config.colour], additional_targets={"target": "image"}, strict=True)
            for geometry in ([A.Resize(size, size, **linear), *mirror], [crop, *turn])
        )

    def __call__(self, sample: Sample, kind: str, rng: np.random.Generator) -> Sample:
        others = np.zeros_like(sample.shadow) if sample.other_shadows is None else sample.other_shadows
        masks = cv2.merge([mask.view(np.uint8) * 255 for mask in (sample.shadow, others, *sample.subjects)])
        layers = {"image": sample.image, "target": sample.target, "mask": masks}
        if self.config.zoom and sample.subjects:
            frame = Frame.zoomed(kind, sample.shadow, np.max(sample.subjects, axis=0), self.config, rng)
            side = round(max(np.multiply(frame.sides, masks.shape[1::-1])))  # Its own size, for `Resize` to average.
            layers = {name: frame.cut(layer, side) for name, layer in layers.items()}
        pipeline = self.whole if sample.subjects else self.cropped
        # Left alone it repeats itself across workers. `set_random_seed` would give all transforms the same draws.
        pipeline.set_random_state(rng, random.Random(int(rng.integers(2**31))))
        out = pipeline(**layers)
        shadow, others, *subjects = cv2.split(out["mask"])
        marked = None if sample.other_shadows is None else others >= 128
        return Sample("", out["image"], out["target"], shadow >= 128, tuple(map(subject_mask, subjects)), marked)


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
