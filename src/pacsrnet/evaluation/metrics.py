"""The steps of the field's MATLAB scoring script, and its metrics.

Each metric gives every picture a value and a weight, so batches and ranks cannot change a mean. Pictures are
B x 3 x H x W floats in [0, 1], and masks B x 1 x H x W.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.errors import InputError
from pacsrnet.parts import Part, build

SIZE = 256
REGIONS = ("shadow", "non_shadow", "all")
PSNR_CAP = 100.0

_SRGB_TO_XYZ_D50 = (
    (0.4360747, 0.3850649, 0.1430804),
    (0.2225045, 0.7168786, 0.0606169),
    (0.0139322, 0.0971045, 0.7141733),
)
_D50 = (0.96422, 1.0, 0.82521)
_TAPS = (torch.arange(-5, 6).square() / (-2 * 1.5**2)).softmax(dim=0).tolist()
"""A Gaussian of sigma 1.5."""


@lru_cache(maxsize=64)
def _bicubic(source: int, result: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The result x source matrix of MATLAB's `imresize`: antialiased bicubic (a = -0.5) with mirrored borders."""
    stretch = max(1.0, source / result)
    centres = (torch.arange(result, dtype=torch.float64)[:, None] + 0.5) * source / result - 0.5
    taps = (centres - 2 * stretch).floor() + torch.arange(int(4 * stretch) + 3)
    x = ((centres - taps) / stretch).abs()
    weights = torch.where(x <= 1, (1.5 * x - 2.5) * x**2 + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2))
    folded = taps.long() % (2 * source)
    mirrored = torch.minimum(folded, 2 * source - 1 - folded)
    matrix = weights.new_zeros(result, source).scatter_add_(1, mirrored, weights / weights.sum(dim=1, keepdim=True))
    return matrix.to(device, dtype)


@cache
def _colour_constants(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """sRGB to XYZ, the white point, and the Gaussian across the colours. A copy in every call would stall a GPU."""
    neighbours = (torch.arange(3)[:, None] + torch.arange(-5, 6)).clamp(0, 2)
    blur = torch.zeros(3, 3).scatter_add_(1, neighbours, torch.tensor(_TAPS).expand(3, -1))
    return torch.tensor(_SRGB_TO_XYZ_D50, device=device), torch.tensor(_D50, device=device), blur.to(device)


def resize(pictures: Tensor, height: int, width: int) -> Tensor:
    """Not clipped."""
    if pictures.shape[-2:] == (height, width):
        return pictures
    down, across = (
        _bicubic(source, result, pictures.device, pictures.dtype)
        for source, result in zip(pictures.shape[-2:], (height, width), strict=True)
    )
    with torch.autocast(pictures.device.type, enabled=False):
        return down @ pictures @ across.T


def resize_mask(mask: Tensor, height: int, width: int) -> Tensor:
    """Resize a boolean mask as an 8-bit picture, and take every pixel that does not round to zero."""
    return resize(mask.double() * 255, height, width) >= 0.5


def xyz(pictures: Tensor) -> Tensor:
    light = torch.where(pictures > 0.04045, ((pictures.clamp_min(0) + 0.055) / 1.055) ** 2.4, pictures / 12.92)
    return torch.einsum("oc,bchw->bohw", _colour_constants(pictures.device)[0], light)


def lab(pictures: Tensor) -> Tensor:
    """CIELAB under D50, as MATLAB's `makecform('srgb2lab')`. Libraries, kornia among them, use D65."""
    relative = xyz(pictures) / _colour_constants(pictures.device)[1].view(3, 1, 1)
    root, line = relative.clamp_min(0) ** (1 / 3), relative * 841 / 108 + 4 / 29
    x, y, z = torch.where(relative > 216 / 24389, root, line).unbind(1)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], dim=1)


def _blur_volume(volumes: Tensor) -> Tensor:
    """A Gaussian along the last three axes, with replicated borders. Shifted sums beat a convolution here."""
    mixed = (_colour_constants(volumes.device)[2] @ volumes.flatten(2)).view(volumes.shape)
    blurred, (first, *taps) = F.pad(mixed, (5, 5, 5, 5), mode="replicate"), _TAPS
    for axis in (2, 3):
        padded, length = blurred, volumes.shape[axis]
        blurred = first * padded.narrow(axis, 0, length)
        for shift, tap in enumerate(taps, start=1):
            blurred.add_(padded.narrow(axis, shift, length), alpha=tap)
    return blurred


def _moments(first: Tensor, second: Tensor) -> list[Tensor]:
    """The local means that SSIM needs, with each picture as one H x W x 3 volume."""
    return [_blur_volume(x) for x in (first, second, first.square().addcmul_(second, second), first * second)]


def _ssim(mean_1: Tensor, mean_2: Tensor, squares: Tensor, cross: Tensor) -> Tensor:
    """Each picture's SSIM, from `_moments`."""
    both, mean_squares = mean_1 * mean_2, mean_1.square().addcmul_(mean_2, mean_2)
    contrast = (cross - both).mul_(2).add_(9e-4) / (squares - mean_squares).add_(9e-4)
    return contrast.mul_(both.mul_(2).add_(1e-4)).div_(mean_squares.add_(1e-4)).mean(dim=(1, 2, 3))


class Weighted(NamedTuple):
    """B x 3 for a metric of `REGIONS`, or else B x 1."""

    values: Tensor
    weights: Tensor
    """1 or 0 for a mean of pictures, or the pixels for a pooled one. Where it is 0, the value means nothing."""


def _sum(maps: Tensor) -> Tensor:
    return maps.sum(dim=(2, 3))


def _regions(shadow: Tensor) -> Tensor:
    return torch.cat([shadow, ~shadow, torch.ones_like(shadow)], dim=1).float()


def psnr(result: Tensor, target: Tensor, shadow: Tensor) -> Weighted:
    """Of the masked pictures over the whole frame, so a small region scores high."""
    regions = _regions(shadow)
    error = ((result - target).square().mean(dim=1, keepdim=True) * regions).mean(dim=(2, 3))
    return Weighted((-10 * error.log10()).clamp_max(PSNR_CAP), _sum(regions) > 0)


def ssim(result: Tensor, target: Tensor, shadow: Tensor) -> Weighted:
    regions = _regions(shadow)
    inside, outside = (_moments(result * part, target * part) for part in regions[:, :2].split(1, dim=1))
    whole = [first + second for first, second in zip(inside, outside, strict=True)]  # The blur is linear.
    return Weighted(torch.stack([_ssim(*each) for each in (inside, outside, whole)], dim=1), _sum(regions) > 0)


def lab_mae(result: Tensor, target: Tensor, shadow: Tensor) -> Weighted:
    """|dL| + |da| + |db|, pooled over pixels. Papers print it as RMSE."""
    regions = _regions(shadow)
    error, pixels = (lab(result) - lab(target)).abs().sum(dim=1, keepdim=True), _sum(regions)
    return Weighted(_sum(error * regions) / pixels, pixels)


def iou(probability: Tensor, shadow: Tensor) -> Weighted:
    found = probability >= 0.5
    union = _sum(found | shadow)
    return Weighted(_sum(found & shadow) / union, union > 0)


def bce(probability: Tensor, shadow: Tensor) -> Weighted:
    losses = -torch.where(shadow, probability, 1 - probability).clamp_min(1e-7).log().mean(dim=(2, 3))
    return Weighted(losses, torch.ones_like(losses))


def collateral(probability: Tensor, shadow: Tensor, other_shadows: Tensor) -> Weighted:
    """The share of other subjects' shadow, outside the true mask, that the prediction covers. Pooled over pixels."""
    others = other_shadows & ~shadow
    return Weighted(_sum((probability >= 0.5) & others) / _sum(others), _sum(others))


class Added:
    """The user's torchmetrics, by name. Each is taken for one picture at a time."""

    def __init__(self, parts: Mapping[str, Part]) -> None:
        self.metrics: dict[str, Any] = {n: build(f"metrics.{n}", p, torch.nn.Module).eval() for n, p in parts.items()}
        arrows = {True: "↑", False: "↓", None: ""}
        self.arrows = {name: arrows[getattr(each, "higher_is_better", None)] for name, each in self.metrics.items()}
        if parts:
            self(*torch.rand(2, 1, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0)))  # Fail before training.

    @torch.no_grad()
    def __call__(self, result: Tensor, target: Tensor) -> dict[str, Weighted]:
        """A picture for which a metric is not finite is left out of its mean."""
        measured = {}
        for name, metric in self.metrics.items():
            values, metric.sync_on_compute = [], False
            try:
                for pair in torch.stack([result, target], dim=1).clamp(0, 1).contiguous():
                    metric.to(result.device).reset()
                    metric.update(*pair.split(1))
                    values.append(metric.compute().reshape(1))
            except (TypeError, ValueError, RuntimeError, AttributeError) as error:
                raise InputError(f"metrics.{name} must give one number for a result and its target: {error}") from error
            measured[f"all.{name}"] = Weighted(torch.stack(values), torch.stack(values).isfinite())
        return measured
