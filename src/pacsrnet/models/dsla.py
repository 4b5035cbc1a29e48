"""Dense-sparse local attention (section 3.3, Eqs. 5-7)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.layers import PixelNorm, linear
from pacsrnet.models.shuffle import permutations, reorder, window_order, window_side


def dense_sparse_attention(q: Tensor, k: Tensor, v: Tensor, omega: Tensor) -> Tensor:
    """Eqs. 5-7 over the last two axes (tokens x width), with one softmax. `omega` holds the two weights of Eq. 7."""
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-2, -1)
    dense = scores.softmax(dim=-1)  # Eq. 5
    kept = torch.ops.aten.threshold_backward(dense, scores.detach(), 0)  # dense where the score is positive, else 0
    # Eq. 6 is `kept`, renormalised. A row's largest weight is at least 1 / tokens and is kept if any is, so the
    # floor touches only rows without a positive score, whose sparse term it leaves at zero.
    sparse_share = omega[1] / kept.sum(dim=-1, keepdim=True).clamp_min(0.5 / scores.shape[-1])
    return torch.addcmul(omega[0] * dense, sparse_share, kept).to(v.dtype) @ v  # Eq. 7


class DenseSparseLocalAttention(nn.Module):
    """Shuffle rows and columns, attend within windows, and restore the order. `index` tells blocks' shuffles apart."""

    salt: Tensor

    def __init__(self, width: int, heads: int, window: int, sparse: bool, index: int) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.qkv = linear(width, 3 * width)
        self.project = linear(width, width)
        self.omega = nn.Parameter(torch.full((2,), 0.5)) if sparse else None
        self.register_buffer("salt", torch.tensor(2 * index), persistent=False)

    def shuffle(self, seeds: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
        """This block's permutations of rows (B x height) and columns (B x width)."""
        return permutations(seeds, self.salt, height), permutations(seeds, self.salt + 1, width)

    def forward(self, features: Tensor, seeds: Tensor) -> Tensor:
        _, width, rows, columns = features.shape
        (down, tall), (across, wide) = window_side(rows, self.window), window_side(columns, self.window)
        for axis, size, missing in ((2, rows, down * tall - rows), (3, columns, across * wide - columns)):
            if missing:  # Fill the last windows by repeating pixels.
                features = torch.cat([features, features.narrow(axis, size - missing, missing)], dim=axis)
        there, back = window_order(*self.shuffle(seeds, down * tall, across * wide), down, across)

        qkv = self.qkv(reorder(features, there, back)).permute(0, 2, 3, 1)
        q, k, v = (
            t.transpose(1, 2) for t in qkv.reshape(-1, tall * wide, 3, self.heads, width // self.heads).unbind(2)
        )
        if self.omega is None:
            attended = F.scaled_dot_product_attention(q, k, v)  # Eq. 5 alone
        else:
            attended = dense_sparse_attention(q, k, v, self.omega)
        attended = attended.transpose(1, 2).reshape(*qkv.shape[:3], width).permute(0, 3, 1, 2)
        return reorder(self.project(attended), back, there)[:, :, :rows, :columns]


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
    def __init__(self, width: int, heads: int, window: int, expansion: int, sparse: bool, index: int) -> None:
        super().__init__()
        self.attention_norm = PixelNorm(width)
        self.attention = DenseSparseLocalAttention(width, heads, window, sparse, index)
        self.feed_forward_norm = PixelNorm(width)
        self.feed_forward = GatedFeedForward(width, expansion * width)

    def forward(self, features: Tensor, seeds: Tensor) -> Tensor:
        features = features + self.attention(self.attention_norm(features), seeds)
        return features + self.feed_forward(self.feed_forward_norm(features))
