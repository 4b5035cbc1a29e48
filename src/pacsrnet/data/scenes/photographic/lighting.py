"""Sun and sky on the ground, in linear light. Pictures are ... x B x C x H x W, and settings B x 3 x 1 x 1."""

from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from kornia.filters import gaussian_blur2d
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.data.scenes.surfaces import log_uniform, sometimes

GAMMA = 2.2
_NOISE_LENGTH = 1_048_573
"""A prime, so that no two rows of a picture get the same numbers."""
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
