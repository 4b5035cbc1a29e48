"""HomoFormer (Xiao et al., CVPR 2024): window attention on shuffled pixels, which spreads a shadow over all windows."""

from typing import Any

import torch
from torch import Tensor, nn

from pacsrnet.models.baselines.uformer import DropPath, Place, Uformer, from_windows, projection, to_windows
from pacsrnet.models.layers import PixelNorm
from pacsrnet.models.shuffle import Shuffle

HEADS = (1, 2, 4, 8, 16, 16, 8, 4, 1)
WINDOW = 8


class HomoFormer(Uformer):
    side_multiple = 16 * WINDOW

    def __init__(self, width: int = 32) -> None:
        super().__init__(width, 4, Block, late_mask=True)

    def through(self, stage: Any, features: Tensor, mask: Tensor) -> Tensor:
        """The shuffles are made outside the blocks, which keeps their sorts away from the compiler."""
        return stage(features, each=[_shuffle(*block.orders(features)) for block in stage])


def _shuffle(rows: Tensor, columns: Tensor) -> Shuffle:
    """From each sample's order of rows (B x H) and of columns (B x W)."""
    first_rows = torch.arange(len(rows), device=rows.device)[:, None] * rows.shape[1]

    def pixels(down: Tensor, across: Tensor) -> Tensor:
        return (first_rows + down)[:, :, None] * across.shape[1] + across[:, None, :]

    return Shuffle(pixels(rows, columns), pixels(rows.argsort(dim=1), columns.argsort(dim=1)))


class ShuffledAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = projection(width, width)
        self.key_value = projection(width, 2 * width)
        self.project = projection(width, width)

    def forward(self, features: Tensor, shuffle: Shuffle) -> Tensor:
        shuffled = shuffle.apply(features)
        keys, values = self.key_value(shuffled).chunk(2, dim=1)
        q, k, v = (to_windows(maps, WINDOW, self.heads) for maps in (self.query(shuffled), keys, values))
        # Written out: on CPUs, the fused kernel's backward pass is slow for such small windows.
        attended = ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(dim=-1) @ v
        return shuffle.undo(self.project(from_windows(attended, WINDOW, features.shape)), features.shape[2:])


class StructureFeedForward(nn.Module):
    """Sees each pixel's neighbours, which the shuffle hides from attention. One half gates the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = projection(width, 4 * width)
        self.local = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.project = projection(2 * width, width)

    def forward(self, features: Tensor) -> Tensor:
        values, gates = self.local(self.expand(features)).permute(0, 2, 3, 1).chunk(2, dim=3)
        return self.project((values * gates).permute(0, 3, 1, 2))


class Block(nn.Module):
    def __init__(self, place: Place) -> None:
        super().__init__()
        self.seed = 2 * place.stage + place.position
        self.attention_norm = PixelNorm(place.width)
        self.attention = ShuffledAttention(place.width, HEADS[place.stage])
        self.feed_forward_norm = PixelNorm(place.width)
        self.feed_forward = StructureFeedForward(place.width)
        self.drop = DropPath(place.drop_rate)

    def orders(self, features: Tensor) -> list[Tensor]:
        """Orders of the rows and of the columns: drawn for each sample in training, and otherwise fixed."""
        batch, _, *sides = features.shape
        if self.training:
            return [torch.rand(batch, side, device=features.device).argsort(dim=1) for side in sides]
        fixed = torch.Generator().manual_seed(self.seed)
        return [torch.randperm(side, generator=fixed).to(features.device).expand(batch, side) for side in sides]

    def forward(self, features: Tensor, shuffle: Shuffle) -> Tensor:
        features = features + self.drop(self.attention(self.attention_norm(features), shuffle))
        return features + self.drop(self.feed_forward(self.feed_forward_norm(features)))
