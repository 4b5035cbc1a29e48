"""Spatial-frequency interaction (section 3.2, Eqs. 2-4)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import PixelNorm, linear
from pacsrnet.models.wavelet import Wavelet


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
