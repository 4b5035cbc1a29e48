"""The random shuffle before window attention (section 3.3), worked out for all blocks at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pacsrnet.models.layers import cropped

_LOW_31 = 2**31 - 1
Size = tuple[int, int]


class Shuffle(NamedTuple):
    """One block's shuffle and windows, as one gather of a batch's pixels."""

    there: Tensor
    """Windows x tokens: where each token is among the B x rows x columns pixels."""
    back: Tensor
    """B x rows x columns: where each pixel is among the tokens. Whole windows may need more rows than a map has."""

    def apply(self, features: Tensor) -> Tensor:
        """B x C x H x W to the tokens of its shuffled windows, one window after another, as a map of the same kind."""
        for axis, wanted in ((2, self.back.shape[1]), (3, self.back.shape[2])):
            if missing := wanted - features.shape[axis]:  # Fill the last windows by repeating pixels.
                features = torch.cat([features, features.narrow(axis, -missing, missing)], dim=axis)
        return _reorder(features, self.there, self.back)

    def undo(self, tokens: Tensor, size: torch.Size) -> Tensor:
        return cropped(_reorder(tokens, self.back, self.there), size)


def permutations(seeds: Tensor, salts: Tensor, lengths: Tensor, longest: int) -> Tensor:
    """Salts x seeds x `longest`. Each row begins with a permutation of its salt's length.

    It is the order of an integer hash of (seed, salt, position). No generator is involved, so the result is the same
    on any device, in any batch, and when exported.
    """
    position = torch.arange(longest, device=seeds.device)
    key = (seeds[:, None] + salts[:, None, None] * 0x3C6EF372 + position * 0x1E3779B9) & _LOW_31
    for multiplier in (0x7FEB352D, 0x46CA68B, 0x2C1B3C6D):
        key = ((key ^ (key // 2**15)) * multiplier) & _LOW_31
    key = key.masked_fill(position >= lengths[:, None, None], 2**31)
    return (key * longest + position).argsort(dim=2)  # The position breaks ties.


def window_side(length: int, window: int) -> Size:
    """Cover `length` with the fewest windows of at most `window`. Returns their number and their side."""
    count = -(-length // window)
    return count, -(-length // count)


def shuffles(seeds: Tensor, stages: Sequence[tuple[Size, int]], window: int) -> list[list[Shuffle]]:
    """For stages given as (size of the map, blocks), each block's shuffle of rows and of columns, from B seeds."""
    grids = [(*window_side(height, window), *window_side(width, window)) for (height, width), _ in stages]
    counts, batch = [2 * blocks for _, blocks in stages], len(seeds)
    sides = [(down * tall, across * wide) for down, tall, across, wide in grids]
    salts = torch.arange(sum(counts), device=seeds.device)  # Even for a block's rows, and odd for its columns.
    lengths = torch.empty_like(salts)
    for part, (height, width) in zip(lengths.split(counts), sides, strict=True):
        part[0::2], part[1::2] = height, width
    orders = permutations(seeds, salts, lengths, max(map(max, sides))).split(counts)

    result = []
    for order, (down, tall, across, wide), (height, width) in zip(orders, grids, sides, strict=True):
        blocks, pixels = len(order) // 2, torch.arange(batch * height * width, device=seeds.device)
        rows = torch.add(pixels[:: height * width, None], order[0::2, :, :height], alpha=width)
        columns = order[1::2, :, :width].unflatten(2, (1, across, 1, wide))
        there = (rows.unflatten(2, (down, 1, tall, 1)) + columns).reshape(blocks, len(pixels))
        back = there.scatter(1, there, pixels.expand_as(there))
        pairs = zip(there.unbind(), back.unbind(), strict=True)
        result.append([Shuffle(to.view(-1, tall * wide), fro.view(batch, height, width)) for to, fro in pairs])
    return result


class _Permute(torch.autograd.Function):
    """A gather whose gradient is the inverse gather. Autograd's own is a slower scatter-add."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return pixels.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.saved_tensors[0]), None, None


def _reorder(features: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    """Rearrange the pixels of a B x C x H x W map, keeping its shape."""
    pixels = features.permute(0, 2, 3, 1)
    moved = _Permute.apply(pixels.reshape(-1, pixels.shape[-1]), order.flatten(), inverse.flatten())
    return moved.view(pixels.shape).permute(0, 3, 1, 2)
