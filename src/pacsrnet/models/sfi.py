"""Spatial-frequency interaction (section 3.2, Eqs. 2-4)."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.layers import PixelNorm, linear

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    from pytorch_wavelets import DWTForward

Kernel = tuple[Tensor, Tensor]
"""A convolution's weight and bias."""


def haar_basis() -> Tensor:
    """The Haar DWT of one 2x2 patch as an orthogonal matrix, bands by pixels: its response to four impulses."""
    low, (high,) = DWTForward(J=1, wave="haar", mode="zero")(torch.eye(4).view(4, 1, 2, 2))
    return torch.cat([low.view(4, 1), high.view(4, 3)], dim=1).T.contiguous()


class FrequencyBranch(nn.Module):
    """I(C2(D(f))), for Haar D and its inverse I. C2's channels are band-major: LL, LH, HL, HH.

    D, C2 and I are linear maps of one 2x2 patch, so the transforms are applied to C2's weights in place of the
    feature map. The result is the same, at one convolution's cost, and it compiles and exports.
    """

    basis: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.c2 = linear(4 * width, 4 * width)
        self.register_buffer("basis", haar_basis(), persistent=False)

    def kernel(self, then: Tensor) -> Kernel:
        """Of the branch, followed at each pixel by the matrix `then`."""
        width = len(then)
        assert self.c2.bias is not None
        to_pixels = self.basis.T
        weight = then @ (to_pixels @ self.c2.weight.reshape(4, -1)).view(4, width, -1)  # I after C2
        weight = (to_pixels @ weight.view(4 * width, 4, width)).view(-1, 2, 2, width).permute(0, 3, 1, 2)  # D before
        return weight, (to_pixels @ self.c2.bias.view(4, width) @ then.T).flatten()

    def forward(self, f: Tensor, kernel: Kernel) -> Tensor:
        batch, width, rows, columns = f.shape
        even = F.pad(f, (0, columns % 2, 0, rows % 2)) if rows % 2 or columns % 2 else f
        patches = F.conv2d(even, *kernel, stride=2).permute(0, 2, 3, 1).unflatten(3, (2, 2 * width))
        mixed = patches.transpose(2, 3).reshape(batch, *even.shape[2:], width).permute(0, 3, 1, 2)
        return mixed[:, :, :rows, :columns] if rows % 2 or columns % 2 else mixed


class SpatialFrequencyInteraction(nn.Module):
    """A([I(e + C2(e)), f + C3(C1(f))]) with e = D(f): Eqs. 2-4. Without `frequency`, the spatial branch alone.

    All of it is linear, so C3, A and both residuals are multiplied into the weights of two convolutions.
    """

    def __init__(self, width: int, frequency: bool) -> None:
        super().__init__()
        self.c1 = nn.Conv2d(width, width, 3, padding=1)
        self.c3 = linear(width, width)
        self.frequency = FrequencyBranch(width) if frequency else None
        self.aggregate = linear(2 * width if frequency else width, width)
        self.kept: list[Kernel] = []

    def kernels(self) -> list[Kernel]:
        """Of the spatial branch, then of the frequency branch if there is one."""
        width = self.c1.in_channels
        assert self.c1.bias is not None and self.c3.bias is not None and self.aggregate.bias is not None
        shares = self.aggregate.weight.flatten(1).split(width, dim=1)  # A's columns for each branch
        after_c1 = shares[-1] @ self.c3.weight.flatten(1)
        weight = (after_c1 @ self.c1.weight.permute(0, 2, 3, 1).flatten(1)).view(width, 3, 3, width)
        residuals = F.pad(torch.stack(shares).sum(dim=0)[:, None, None], (0, 0, 1, 1, 1, 1))  # I(D(f)) is f
        bias = after_c1 @ self.c1.bias + shares[-1] @ self.c3.bias + self.aggregate.bias
        spatial = (weight + residuals).permute(0, 3, 1, 2), bias
        return [spatial] if self.frequency is None else [spatial, self.frequency.kernel(shares[0])]

    def forward(self, f: Tensor) -> Tensor:
        kernels = self.kept or self.kernels()
        spatial = F.conv2d(f, *kernels[0], padding=1)
        return spatial if self.frequency is None else spatial + self.frequency(f, kernels[1])


@contextmanager
def kept_kernels(network: nn.Module) -> Iterator[None]:
    """For several passes of inference: multiply the weights out once, which on a small view is a third of a pass."""
    interactions = [module for module in network.modules() if isinstance(module, SpatialFrequencyInteraction)]
    try:
        with torch.no_grad():
            for each in interactions:
                each.kept = each.kernels()
        yield
    finally:
        for each in interactions:
            each.kept = []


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
