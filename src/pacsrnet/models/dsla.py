"""Dense-sparse local attention (section 3.3, Eqs. 5-7)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import PixelNorm, linear
from pacsrnet.models.shuffle import Shuffle


class DenseSparseAttention(nn.Module):
    """Eqs. 5-7 over the last two axes, tokens x width."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, omega: Tensor) -> Tensor:
        scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
        d = scores.softmax(dim=-1)  # Eq. 5
        masked = scores <= 0
        s = scores.masked_fill(masked, torch.finfo(scores.dtype).min).softmax(dim=-1)  # Eq. 6
        s = s.masked_fill(masked, 0)  # Eq. 6 is undefined for a row with no positive score. Here it is zero.
        return (omega[0] * d + omega[1] * s).to(v.dtype) @ v  # Eq. 7


class DenseSparseLocalAttention(nn.Module):
    """Shuffle rows and columns, attend within windows, and restore the order."""

    def __init__(self, width: int, heads: int, sparse: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = linear(width, 3 * width)
        self.project = linear(width, width)
        self.omega = nn.Parameter(torch.full((2,), 0.5)) if sparse else None
        self.attend = DenseSparseAttention()

    def forward(self, features: Tensor, shuffle: Shuffle) -> Tensor:
        qkv = self.qkv(shuffle.apply(features)).permute(0, 2, 3, 1)
        windows = qkv.reshape(*shuffle.there.shape, 3, self.heads, -1)
        q, k, v = (each.transpose(1, 2) for each in windows.unbind(2))  # Windows x heads x tokens x width
        dense_only = self.omega is None  # Eq. 5 alone is ordinary attention.
        attended = F.scaled_dot_product_attention(q, k, v) if dense_only else self.attend(q, k, v, self.omega)
        attended = attended.transpose(1, 2).reshape(*qkv.shape[:3], -1).permute(0, 3, 1, 2)
        return shuffle.undo(self.project(attended), features.shape[2:])


class GatedFeedForward(nn.Module):
    """Restores the neighbourhoods that the shuffle hides from attention, with a depthwise convolution."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = linear(width, hidden)
        self.local = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.gate = linear(width, hidden)
        self.project = linear(hidden, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.project(F.silu(self.local(self.expand(features))) * self.gate(features))


class DSLABlock(nn.Module):
    takes_shuffle = True
    """Asks the removal module for a `Shuffle` beside the features."""

    def __init__(self, width: int, config: ModelConfig, scale: int) -> None:
        super().__init__()
        self.attention_norm = PixelNorm(width)
        self.attention = DenseSparseLocalAttention(width, config.heads[scale], config.sparse_attention)
        self.feed_forward_norm = PixelNorm(width)
        self.feed_forward = GatedFeedForward(width, config.expansion * width)

    def forward(self, features: Tensor, shuffle: Shuffle) -> Tensor:
        features = features + self.attention(self.attention_norm(features), shuffle)
        return features + self.feed_forward(self.feed_forward_norm(features))
