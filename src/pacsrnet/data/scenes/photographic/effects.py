"""What lighting and imaging share on the device. Pictures are ... x B x C x H x W, and settings B x 3 x 1 x 1."""

from functools import lru_cache

import numpy as np
import torch
from kornia.filters import gaussian_blur2d
from torch import Tensor

_NOISE_LENGTH = 1_048_573
"""A prime, so that no two rows of a picture get the same numbers."""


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
