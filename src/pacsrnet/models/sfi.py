"""Spatial-frequency interaction (section 3.2, Eqs. 2-4)."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import Named, PixelNorm, cropped, linear, padded

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    from pytorch_wavelets import DWTForward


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
        dwt, idwt, c2 = self.frequency.dwt, self.frequency.idwt, self.frequency.c2
        e, z = dwt(f), self.c1(f)  # Eq. 2
        g, h = e + c2(e), f + self.c3(z)  # Eq. 3
        t = self.aggregate(torch.cat([idwt(g, f.shape[2:]), h], dim=1))  # Eq. 4
        return t


class SFIBlock(nn.Module):
    """The interaction in a residual block, between a normalisation and a gate."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        named, frequency = Named(), config.sfi or config.sfi_control
        self.norm = PixelNorm(width)
        self.interaction = named("interaction", SpatialFrequencyInteraction, width, frequency, haar=config.sfi)
        self.gate = named("gate", linear, width, width)
        self.project = named("project", linear, width, width)

    def forward(self, features: Tensor) -> Tensor:
        f = self.norm(features)
        return features + self.project(F.silu(self.interaction(f)) * self.gate(f))


class FrequencyBranch(nn.Module):
    """What `model.sfi=false` leaves out: C2, and the Haar transform D with its inverse I.

    It applies pytorch-wavelets' filters as a matrix, because that library's layers fail under autocast, the compiler
    and ONNX export. Without `haar`, the four bands are a 2x2 patch's four pixels as they are.
    """

    basis: Tensor

    def __init__(self, width: int, haar: bool) -> None:
        super().__init__()
        with torch.device("cpu"), torch.autocast("cpu", enabled=False):  # The library's response to four impulses.
            low, (high,) = DWTForward(J=1, wave="haar", mode="zero")(torch.eye(4).view(4, 1, 2, 2))
        bands_by_pixels = torch.cat([low.view(4, 1), high.view(4, 3)], dim=1).T.tolist()
        self.register_buffer("basis", torch.tensor(bands_by_pixels) if haar else torch.eye(4), persistent=False)
        self.c2 = linear(4 * width, 4 * width)

    def dwt(self, f: Tensor) -> Tensor:
        """B x C x H x W to B x 4C x H/2 x W/2, in the order LL, LH, HL, HH. An odd side is padded with zeros."""
        patches = padded(f, 2, "constant").permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
        bands = torch.einsum("kyx,bhywxc->bhwkc", self.basis.view(4, 2, 2), patches)
        return bands.flatten(3).permute(0, 3, 1, 2)

    def idwt(self, g: Tensor, size: torch.Size) -> Tensor:
        bands = g.permute(0, 2, 3, 1).unflatten(3, (4, -1))
        patches = torch.einsum("kyx,bhwkc->bhywxc", self.basis.view(4, 2, 2), bands)
        return cropped(patches.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2), size)
