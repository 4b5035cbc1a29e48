"""Spatial-frequency interaction (section 3.2, Eqs. 2-4)."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.layers import PixelNorm, linear

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    from pytorch_wavelets import DWTForward


def haar_basis() -> Tensor:
    """The Haar DWT of one 2x2 patch as an orthogonal matrix, bands by pixels: its response to four impulses."""
    low, (high,) = DWTForward(J=1, wave="haar", mode="zero")(torch.eye(4).view(4, 1, 2, 2))
    return torch.cat([low.view(4, 1), high.view(4, 3)], dim=1).T.contiguous()


class FrequencyBranch(nn.Module):
    """I(e + C2(e)) with e = D(f), for Haar D and its inverse I. C2's channels are band-major: LL, LH, HL, HH.

    D, C2 and I are linear maps of one 2x2 patch, so the transforms are applied to C2's weights in place of the
    feature map. The result is the same, at one convolution's cost, and it compiles and exports.
    """

    basis: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.c2 = linear(4 * width, 4 * width)
        self.register_buffer("basis", haar_basis(), persistent=False)

    def forward(self, f: Tensor) -> Tensor:
        batch, width, rows, columns = f.shape
        assert self.c2.bias is not None
        to_pixels = self.basis.T
        weight = (to_pixels @ self.c2.weight.reshape(4, -1)).view(4 * width, 4, width)  # I after C2
        weight = (to_pixels @ weight).view(4 * width, 2, 2, width).permute(0, 3, 1, 2)  # D before it
        bias = (to_pixels @ self.c2.bias.view(4, width)).flatten()

        even = F.pad(f, (0, columns % 2, 0, rows % 2)) if rows % 2 or columns % 2 else f
        patches = F.conv2d(even, weight, bias, stride=2).permute(0, 2, 3, 1).unflatten(3, (2, 2 * width))
        mixed = patches.transpose(2, 3).reshape(batch, *even.shape[2:], width).permute(0, 3, 1, 2)
        return f + mixed[:, :, :rows, :columns]  # I(D(f)) is f


class SpatialFrequencyInteraction(nn.Module):
    """Eqs. 2-4, which are linear. Without `frequency`, the spatial branch alone."""

    def __init__(self, width: int, frequency: bool) -> None:
        super().__init__()
        self.c1 = nn.Conv2d(width, width, 3, padding=1)
        self.c3 = linear(width, width)
        self.frequency = FrequencyBranch(width) if frequency else None
        self.aggregate = linear(2 * width if frequency else width, width)

    def forward(self, f: Tensor) -> Tensor:
        h = f + self.c3(self.c1(f))  # Eqs. 2 and 3, spatial branch
        if self.frequency is None:
            return self.aggregate(h)
        return self.aggregate(torch.cat([self.frequency(f), h], dim=1))  # Eq. 4


class SFIBlock(nn.Module):
    """The interaction in a residual block, between a normalisation and a gate."""

    def __init__(self, width: int, frequency: bool) -> None:
        super().__init__()
        self.norm = PixelNorm(width)
        self.interaction = SpatialFrequencyInteraction(width, frequency)
        self.gate = linear(width, width)
        self.project = linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        f = self.norm(features)
        return features + self.project(F.silu(self.interaction(f)) * self.gate(f))
