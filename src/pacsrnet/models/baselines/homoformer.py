"""HomoFormer (Xiao et al., CVPR 2024): window attention on shuffled pixels, which spreads a shadow over all windows."""

from typing import Any

import torch
from torch import Tensor, nn

from pacsrnet.models.baselines.uformer import DropPath, Uformer, WindowAttention, projection
from pacsrnet.models.layers import PixelNorm
from pacsrnet.models.shuffle import Shuffle

HEADS = (1, 2, 4, 8, 16, 16, 8, 4, 1)
WINDOW = 8


class HomoFormer(Uformer):
    side_multiple = 16 * WINDOW

    def __init__(self, width: int = 32) -> None:
        super().__init__(width, 4, HomoFormerBlock, late_mask=True)

    def through(self, stage: Any, features: Tensor, mask: Tensor) -> Tensor:
        """The shuffles are made outside the blocks, which keeps their sorts away from the compiler."""
        return stage(features, each=[block.shuffle(features) for block in stage])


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


class HomoFormerBlock(nn.Module):
    def __init__(self, width: int, stage: int, position: int, drop_rate: float) -> None:
        super().__init__()
        self.seed = 2 * stage + position
        self.attention_norm = PixelNorm(width)
        self.attention = WindowAttention(width, HEADS[stage], WINDOW)
        self.feed_forward_norm = PixelNorm(width)
        self.feed_forward = StructureFeedForward(width)
        self.drop = DropPath(drop_rate)

    def shuffle(self, features: Tensor) -> Shuffle:
        """Of the rows and of the columns: drawn for each sample in training, and otherwise fixed."""
        (batch, _, *sides), device = features.shape, features.device
        if self.training:
            rows, columns = (torch.rand(batch, side, device=device).argsort(dim=1) for side in sides)
        else:
            fixed = torch.Generator().manual_seed(self.seed)
            rows, columns = (torch.randperm(side, generator=fixed).to(device).expand(batch, side) for side in sides)
        there = (sides[0] * torch.arange(batch, device=device)[:, None] + rows)[..., None] * sides[1] + columns[:, None]
        back = there.flatten().scatter(0, there.flatten(), torch.arange(there.numel(), device=device))
        return Shuffle(there, back.view_as(there))

    def forward(self, features: Tensor, shuffle: Shuffle) -> Tensor:
        shuffled = shuffle.apply(self.attention_norm(features))
        attended = self.attention.attend(shuffled, lambda q, k: (q * q.shape[-1] ** -0.5) @ k.mT)
        features = features + self.drop(shuffle.undo(attended, features.shape[2:]))
        return features + self.drop(self.feed_forward(self.feed_forward_norm(features)))
