"""What the device does: sun and sky light the ground, and a lens, a sensor, tone curves, sharpening and JPEG follow.

A halo or a curve is the same in a photo and its target, so the network learns to take a shadow's halo away too.
Pictures are ... x B x C x H x W, and settings B x 3 x 1 x 1.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from kornia.color import rgb_to_grayscale
from kornia.enhance import jpeg_codec_differentiable
from kornia.filters import gaussian_blur2d
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes.surfaces import log_uniform, sometimes

GAMMA = 2.2
_NOISE_LENGTH = 1_048_573
"""A prime, so that no two rows of a picture get the same numbers."""
_CHANNELS = 3, 3, 1, 2, 2
"""Ground, subjects, their cover, and the hidden sun and sky in the photo and in the target."""
_SHARP = 0.1
"""The sigma of a blur that does nothing."""
T = TypeVar("T")


class Light(NamedTuple, Generic[T]):
    """An example's numbers or RGB triples. On the device, each is a B x 3 x 1 x 1 tensor."""

    sky_share: T
    """Of the light on open ground, and so how bright a full shadow is."""
    sky_tint: T
    sky_drift: T
    """How much the sky's light varies across the picture."""
    sky_flatness: T
    """How far ground in the shade loses its contrast and its own colour."""
    contact: T
    """The strength of contact shadows."""
    bounce: T
    """The light that a subject throws back into its contact shadow."""
    falloff: T
    """The exponent of a penumbra's profile."""
    ground_drift: T
    """How much the ground's brightness varies across the picture."""
    bump_size: T
    """In pixels. The ground's detail up to this size is taken for its relief."""
    relief: T
    """How strongly the sun models those bumps, which the sky does not."""
    raggedness: T
    """How far they fray a shadow's edge."""


def random_light(rng: np.random.Generator, soft: bool) -> Light[ArrayLike]:
    """Under the sun, shadows range from nearly black to faint and tend to blue. Soft ones are lighter, and neutral."""
    share = log_uniform(rng, 0.15, 0.8) if soft else np.exp(rng.uniform(np.log(0.018), np.log(0.65), 2).mean())
    blue = np.array([-1, 0, 1])
    return Light(
        sky_share=share,
        sky_tint=np.exp(rng.normal(0 if soft else 0.22, 0.3) * blue + rng.normal(0, 0.06, 3)),
        sky_drift=rng.uniform(0, 0.18),
        sky_flatness=0.35 * rng.random() ** 2,
        contact=rng.uniform(0.15, 1),
        bounce=np.exp(rng.normal(-0.25 * blue, 0.5)) * 0.5 * rng.random() ** 2,
        falloff=log_uniform(rng, 0.6, 1.3),
        ground_drift=0.12 * rng.random() ** 2,
        bump_size=rng.uniform(1, 3),
        relief=sometimes(rng, 0.5, 0, 2.5),
        raggedness=sometimes(rng, 0.4, 0, 2),
    )


def brightness(light: Light, hidden_sun: np.ndarray, hidden_sky: np.ndarray) -> np.ndarray:
    """What `lit` makes of plain white ground, leaving colour aside. The maps are in [0, 1]."""
    share = float(light.sky_share)
    return (1 - share) * (1 - hidden_sun**light.falloff) + share * (1 - light.contact * hidden_sky)


def lit(ground: Tensor, hidden_sun: Tensor, hidden_sky: Tensor, light: Light[Tensor], seeds: Tensor) -> Tensor:
    """The ground's linear light, 2 x B x 3 x H x W, under two sets of shadows (2 x B x 1 x H x W).

    `ground` is its colour where nothing shades it.
    """
    drifts = F.interpolate(white_noise(seeds, 5, 4), ground.shape[-2:], mode="bicubic")
    ground_drift, sky_drift, colour_drift = drifts.split([1, 1, 3], dim=1)
    grey = ground.mean(dim=1, keepdim=True)
    bumps = (grey - blurred(grey, light.bump_size, 6)) / (grey + 0.1)
    albedo = ground**GAMMA * (1 + light.ground_drift * ground_drift)

    frayed = hidden_sun - light.raggedness[:, :1] * bumps * 4 * hidden_sun * (1 - hidden_sun)
    sun = (1 - frayed.clamp(0, 1) ** light.falloff[:, :1]) * (1 - light.sky_share)
    under_sun = albedo * (1 + light.relief * bumps).clamp_min(0.1)

    hidden = light.contact * hidden_sky
    sky = (1 - hidden) * (light.sky_tint + light.bounce * hidden) * light.sky_share
    under_sky = torch.lerp(albedo, albedo.mean(dim=(1, 2, 3), keepdim=True), light.sky_flatness)
    under_sky = under_sky * (1 + light.sky_drift * sky_drift + 0.03 * colour_drift).clamp_min(0.3)

    white = 1 - light.sky_share + light.sky_share * light.sky_tint
    return (under_sun * sun + under_sky * sky) / white


def blurred(pictures: Tensor, sigma: Tensor, reach: int) -> Tensor:
    """Each example under a Gaussian of its own."""
    sigmas = sigma[:, :2, 0, 0].expand(*pictures.shape[:-3], 2).reshape(-1, 2)
    return gaussian_blur2d(pictures.flatten(0, -4), 2 * reach + 1, sigmas, "replicate").view_as(pictures)


@lru_cache
def _noise_table(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(_NOISE_LENGTH, np.float32)).to(device)


def white_noise(seeds: Tensor, channels: int, side: int) -> Tensor:
    """B x channels x side x side normal values. Each example's seed picks a stretch of one fixed table.

    A device's own generator would tie an example to its batch, and to the kind of device.
    """
    places = (seeds[:, None] + torch.arange(channels * side * side, device=seeds.device)) % _NOISE_LENGTH
    return _noise_table(seeds.device)[places].view(-1, channels, side, side)


class Imaging(NamedTuple, Generic[T]):
    """An example's numbers or RGB triples, in the order in which they act. Sizes are sigmas in pixels."""

    defocus: T
    gain: T
    """Exposure and white balance."""
    flare: T
    grain: T
    saturation: T
    knee: T
    """How far highlights are compressed."""
    gamma: T
    contrast: T
    """The strength of an S curve."""
    black: T
    toning: T
    """Tints the darks one way and the lights the other."""
    sharpening: T
    sharpening_size: T
    clarity: T
    """Local contrast, which is a wider sharpening."""
    clarity_size: T
    colour_smear: T
    """The size of a denoiser's blur of colour."""
    jpeg_step: T
    """The finest of JPEG's quantisation steps, or 0 for no compression. 1 is about quality 95, and 6 about 70."""


UNCHANGED: Imaging[ArrayLike] = Imaging(_SHARP, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 1, _SHARP, 0)
"""Gives back the photo that the linear light was taken from."""


def random_imaging(rng: np.random.Generator) -> Imaging[ArrayLike]:
    compressed = rng.random() < 0.4
    return Imaging(
        defocus=sometimes(rng, 0.35, 0.35, 1) or _SHARP,
        gain=log_uniform(rng, 0.65, 1.5) * np.exp(rng.normal(0, 0.06, 3)),
        flare=sometimes(rng, 0.3, 0, 0.012),
        grain=log_uniform(rng, 0.001, 0.025) * (rng.random() < 0.6),
        saturation=log_uniform(rng, 0.8, 1.4) * (rng.random() < 0.98),
        knee=sometimes(rng, 0.6, 0, 1.5),
        gamma=rng.uniform(0.85, 1.2),
        contrast=sometimes(rng, 0.7, -0.15, 0.75),
        black=sometimes(rng, 0.5, -0.07, 0.08) + rng.normal(0, 0.02, 3) * (rng.random() < 0.35),
        toning=rng.normal(0, 0.12, 3) * (rng.random() < 0.3),
        sharpening=sometimes(rng, 0.5, 0.1, 1.1),
        sharpening_size=rng.uniform(0.5, 1.3),
        clarity=sometimes(rng, 0.2, 0.03, 0.22),
        clarity_size=rng.uniform(1.5, 3.5),
        colour_smear=_SHARP if compressed else sometimes(rng, 0.2, 0.4, 1.2) or _SHARP,
        jpeg_step=log_uniform(rng, 0.7, 6) * compressed,
    )


def developed(light: Tensor, imaging: Imaging[Tensor], seeds: Tensor) -> Tensor:
    """The 8-bit photos, in [0, 1], for 2 x B x 3 x H x W of linear light. Both of a pair get the same grain."""
    pictures = _toned(_sensed(light, imaging, seeds), imaging)
    return (_stored(_retouched(pictures, imaging), imaging) * 255).round() / 255


def _sensed(light: Tensor, imaging: Imaging[Tensor], seeds: Tensor) -> Tensor:
    light = blurred(light, imaging.defocus, 3) * imaging.gain + imaging.flare
    in_brightness, in_colour = white_noise(seeds + 1000, 4, light.shape[-1]).split([1, 3], dim=1)
    return light + imaging.grain * (in_brightness + 0.5 * in_colour) * (light + 0.02).sqrt()


def _toned(light: Tensor, imaging: Imaging[Tensor]) -> Tensor:
    light = torch.lerp(rgb_to_grayscale(light), light, imaging.saturation).clamp_min(0)
    x = (light * (1 + imaging.knee) / (1 + imaging.knee * light)).clamp_max(1) ** (imaging.gamma / GAMMA)
    wave = x * (1 - x) * (2 * x - 1)  # Below zero in the darks, above in the lights.
    return imaging.black + (1 - imaging.black) * (x + imaging.contrast * wave) + imaging.toning * wave


def _retouched(x: Tensor, imaging: Imaging[Tensor]) -> Tensor:
    x = x + imaging.sharpening * (x - blurred(x, imaging.sharpening_size, 3))
    grey = rgb_to_grayscale(x)
    clear = grey + imaging.clarity * (grey - blurred(grey, imaging.clarity_size, 7))
    return (clear + blurred(x - grey, imaging.colour_smear, 3)).clamp(0, 1)


def _stored(x: Tensor, imaging: Imaging[Tensor]) -> Tensor:
    frequency = torch.arange(8, device=x.device)
    tables = (imaging.jpeg_step[:, 0] * (1 + 0.6 * (frequency + frequency[:, None]))).repeat(len(x), 1, 1)
    # kornia reads a quality back to check it, so that stays on the host, at the 50 that takes tables as they are.
    jpeg = jpeg_codec_differentiable(x.flatten(0, 1), torch.tensor([50.0]), tables, 1.5 * tables)
    return torch.where(imaging.jpeg_step > 0, jpeg.view_as(x).clamp(0, 1), x)


@dataclass(frozen=True)
class Shot:
    """All that the device needs to make a photo and its target."""

    layers: np.ndarray
    """H x W x 11 uint8."""
    settings: np.ndarray
    """N x 3 float32: whether it is a real pair, then a `Light`, then an `Imaging`."""

    @classmethod
    def of_scene(
        cls, ground: np.ndarray, foreground: np.ndarray, shade: np.ndarray, light: Light, imaging: Imaging
    ) -> "Shot":
        return cls(cv2.merge([ground, foreground, shade]), _table(0, *light, *imaging))

    @classmethod
    def of_pair(cls, pair: Sample, imaging: Imaging) -> "Shot":
        """A real photo and its target travel in the place of the ground and the subjects, and are not lit."""
        unused = np.zeros((*pair.shadow.shape, sum(_CHANNELS[2:])), np.uint8)
        return cls(cv2.merge([pair.image, pair.target, unused]), _table(1, *[1] * len(Light._fields), *imaging))


def _table(*rows: ArrayLike) -> np.ndarray:
    table = np.empty((len(rows), 3), np.float32)
    for index, row in enumerate(rows):
        table[index] = row
    return table


def expose(planes: Tensor, settings: Tensor, seeds: Tensor) -> tuple[Tensor, Tensor]:
    """The photos and targets of B shots, whose layers are given as B x 11 x H x W in [0, 1]."""
    is_real, *rows = settings[..., None, None].unbind(dim=1)
    light, imaging = Light(*rows[: len(Light._fields)]), Imaging(*rows[len(Light._fields) :])
    ground, subjects, cover, *shade = planes.split(_CHANNELS, dim=1)
    hidden_sun, hidden_sky = (maps.transpose(0, 1)[:, :, None] for maps in shade)
    foreground = (subjects / cover.clamp_min(0.02)).clamp_max(1) ** GAMMA
    scene = torch.lerp(lit(ground, hidden_sun, hidden_sky, light, seeds), foreground, cover)
    image, target = developed(torch.where(is_real > 0, torch.stack([ground, subjects]) ** GAMMA, scene), imaging, seeds)
    return image, target
