"""The random shuffle before window attention (section 3.3), done with the windowing in one gather."""

from typing import Any

import torch
from torch import Tensor

_LOW_31 = 2**31 - 1


def permutations(seeds: Tensor, salt: Tensor, length: int) -> Tensor:
    """One permutation of `length` per seed, as B x length: the order of an integer hash of (seed, salt, position).

    No generator is involved, so the result is the same on any device, in any batch, and when compiled or exported.
    """
    position = torch.arange(length, device=seeds.device)
    key = (seeds[:, None] + salt * 0x3C6EF372 + position * 0x1E3779B9) & _LOW_31
    for multiplier in (0x7FEB352D, 0x46CA68B, 0x2C1B3C6D):
        key = ((key ^ (key // 2**15)) * multiplier) & _LOW_31
    return (key * length + position).argsort(dim=1)  # The position breaks ties.


def window_side(length: int, window: int) -> tuple[int, int]:
    """Cover `length` with the fewest windows of at most `window`. Returns their number and their side."""
    count = -(-length // window)
    return count, -(-length // count)


def window_order(rows: Tensor, columns: Tensor, down: int, across: int) -> tuple[Tensor, Tensor]:
    """Indices that take a batch's flattened pixels to shuffled windows, and indices that take them back.

    `rows` (B x H) and `columns` (B x W) are permutations, cut into `down` x `across` windows.
    """
    (batch, height), width = rows.shape, columns.shape[1]
    tall, wide = height // down, width // across
    first = torch.arange(batch, device=rows.device)[:, None] * (height * width)
    there = (first + rows * width).view(batch, down, 1, tall, 1) + columns.view(batch, 1, across, 1, wide)

    row_at, column_at = rows.argsort(dim=1), columns.argsort(dim=1)
    row_start = first + row_at // tall * (width * tall) + row_at % tall * wide
    column_start = column_at // wide * (tall * wide) + column_at % wide
    return there.flatten(), (row_start[:, :, None] + column_start[:, None, :]).flatten()


class _Permute(torch.autograd.Function):
    """A gather whose gradient is the inverse gather. Autograd's own is a slower scatter-add."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return pixels.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.saved_tensors[0]), None, None


def reorder(features: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    """Rearrange the pixels of a B x C x H x W map, keeping its shape."""
    pixels = features.permute(0, 2, 3, 1)
    moved = _Permute.apply(pixels.reshape(-1, pixels.shape[-1]), order, inverse)
    return moved.view(pixels.shape).permute(0, 3, 1, 2)
