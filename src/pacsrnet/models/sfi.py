"""Spatial-frequency interaction (section 3.2, Eqs. 2-4)."""

import warnings
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import PixelNorm, cropped, linear, padded

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    from pytorch_wavelets import DWTForward


class FrequencyBranch(nn.Module):
    """The layers that `model.sfi=false` leaves out."""

    def __init__(self, width: int, haar: bool) -> None:
        super().__init__()
        self.dwt = Wavelet(haar)
        self.c2 = linear(4 * width, 4 * width)


class SpatialFrequencyInteraction(nn.Module):
    """Features f in, features t out, both B x C x H x W. Without `frequency`, the spatial branch alone."""

    def __init__(self, width: int, frequency: bool, haar: bool = True) -> None:
        super().__init__()
        self.c1 = nn.Conv2d(width, width, 3, padding=1)
        self.c3 = linear(width, width)
        self.frequency = FrequencyBranch(width, haar) if frequency else None
        self.aggregate = linear(2 * width if frequency else width, width)

    def forward(self, f: Tensor) -> Tensor:
        if self.frequency is None:
            return self.aggregate(f + self.c3(self.c1(f)))
        dwt, c2 = self.frequency.dwt, self.frequency.c2
        e, z = dwt(f), self.c1(f)  # Eq. 2
        g, h = e + c2(e), f + self.c3(z)  # Eq. 3
        t = self.aggregate(torch.cat([dwt.inverse(g, f.shape[2:]), h], dim=1))  # Eq. 4
        return t


class SFIBlock(nn.Module):
    """The interaction in a residual block, between a normalisation and a gate."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.norm = PixelNorm(width)
        self.interaction = SpatialFrequencyInteraction(width, config.sfi or config.sfi_control, haar=config.sfi)
        self.gate = linear(width, width)
        self.project = linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        f = self.norm(features)
        return features + self.project(F.silu(self.interaction(f)) * self.gate(f))


@cache
def haar_basis() -> list[list[float]]:
    """The DWT of one 2x2 patch as an orthogonal matrix, bands by pixels: the library's response to four impulses."""
    with torch.device("cpu"), torch.autocast("cpu", enabled=False):
        low, (high,) = DWTForward(J=1, wave="haar", mode="zero")(torch.eye(4).view(4, 1, 2, 2))
    return torch.cat([low.view(4, 1), high.view(4, 3)], dim=1).T.tolist()


class Wavelet(nn.Module):
    """D and I of Eqs. 2 and 4: B x C x H x W to B x 4C x H/2 x W/2, in the order LL, LH, HL, HH.

    It applies pytorch-wavelets' filters as a matrix, because that library's layers fail under autocast, the compiler
    and ONNX export. Without `haar`, the four bands are the patch's four pixels as they are. An odd side is padded
    with zeros.
    """

    basis: Tensor

    def __init__(self, haar: bool = True) -> None:
        super().__init__()
        self.register_buffer("basis", torch.tensor(haar_basis()) if haar else torch.eye(4), persistent=False)

    def forward(self, f: Tensor) -> Tensor:
        patches = padded(f, 2, "constant").permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
        bands = torch.einsum("kyx,bhywxc->bhwkc", self.basis.view(4, 2, 2), patches)
        return bands.flatten(3).permute(0, 3, 1, 2)

    def inverse(self, g: Tensor, size: torch.Size) -> Tensor:
        bands = g.permute(0, 2, 3, 1).unflatten(3, (4, -1))
        patches = torch.einsum("kyx,bhwkc->bhywxc", self.basis.view(4, 2, 2), bands)
        return cropped(patches.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2), size)
