"""The U-shaped transformer that HomoFormer and ShadowFormer both take from Uformer (Wang et al., CVPR 2022)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import check_size
from pacsrnet.models.layers import Stage, linear
from pacsrnet.models.pacsrnet import padded


class Place(NamedTuple):
    """Where a block stands."""

    stage: int
    """Counted along the U, from the first encoder stage to the last decoder stage."""
    position: int
    """0 or 1, within the stage."""
    width: int
    drop_rate: float


class Uformer(nn.Module):
    """Halves the picture `depth` times. Each stage has two blocks.

    With `late_mask`, the last stage and the head get the mask as one more channel.
    """

    side_multiple: int
    """It pads pictures to this itself, so that its objective does not count the padding."""

    def __init__(self, width: int, depth: int, block: Callable[[Place], nn.Module], late_mask: bool = False) -> None:
        super().__init__()
        check_size("model.removal.width", width, 1, 128)
        self.late_mask = late_mask
        widths = [width * 2**scale for scale in range(depth)]
        joined = [2 * fine for fine in reversed(widths)]
        joined[-1] += late_mask
        rates = [0.1 * n / 7 for n in range(2 * depth)]  # Stochastic depth grows towards the middle.
        rates = [*rates, 0.1, 0.1, *reversed(rates)]
        stages = [
            Stage(block(Place(stage, position, channels, rates[2 * stage + position])) for position in range(2))
            for stage, channels in enumerate([*widths, 2 * widths[-1], *joined])
        ]
        self.stem = nn.Conv2d(4, width, 3, padding=1)
        self.encoder = nn.ModuleList(stages[:depth])
        self.down = nn.ModuleList(nn.Conv2d(fine, 2 * fine, 4, 2, padding=1) for fine in widths)
        self.middle = stages[depth]
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, 2, 2)
            for coarse, fine in zip([2 * widths[-1], *joined[:-1]], reversed(widths), strict=True)
        )
        self.decoder = nn.ModuleList(stages[depth + 1 :])
        self.head = nn.Conv2d(joined[-1] + late_mask, 3, 3, padding=1)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        whole, mask = (padded(maps, self.side_multiple) for maps in (image, mask))
        features, skips = F.leaky_relu(self.stem(_join(whole, mask))), []
        for stage, down in zip(self.encoder, self.down, strict=True):
            features = self.through(stage, features, mask)
            skips.append((features, mask))
            features, mask = down(features), F.max_pool2d(mask, 2)
        features = self.through(self.middle, features, mask)
        for up, stage in zip(self.up, self.decoder, strict=True):
            skip, mask = skips.pop()
            extra = [mask.to(skip.dtype)] if self.late_mask and not skips else []
            features = self.through(stage, _join(up(features), skip, *extra), mask)
        return image + self.head(_join(features, *extra))[:, :, : image.shape[2], : image.shape[3]]

    def through(self, stage: Any, features: Tensor, mask: Tensor) -> Tensor:
        """Run one `Stage`. The mask is at its scale."""
        return stage(features, mask)

    def objective(self, image: Tensor, mask: Tensor, target: Tensor) -> dict[str, Tensor]:
        error = self(image, mask) - target  # Not clipped: a channel that starts outside [0, 1] would never learn.
        return {"charbonnier": (error.square() + 1e-6).sqrt().mean()}


def _join(*maps: Tensor) -> Tensor:
    """Concatenate channels, and store the result channels-last whatever the parts were."""
    return torch.cat([part.permute(0, 2, 3, 1) for part in maps], dim=3).permute(0, 3, 1, 2)


def projection(inputs: int, outputs: int) -> nn.Conv2d:
    """A linear layer that starts as a transformer's does."""
    layer = linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class DropPath(nn.Dropout):
    """Stochastic depth: in training, drops a branch for whole samples."""

    def forward(self, branch: Tensor) -> Tensor:
        return branch * super().forward(branch.new_ones(len(branch), 1, 1, 1)) if self.training and self.p else branch


def to_windows(maps: Tensor, window: int, heads: int) -> Tensor:
    """B x C x H x W as (B * windows) x heads x window² x (C / heads)."""
    batch, channels, rows, columns = maps.shape
    cut = maps.reshape(batch, heads, channels // heads, rows // window, window, columns // window, window)
    return cut.permute(0, 3, 5, 1, 4, 6, 2).reshape(-1, heads, window**2, channels // heads)


def from_windows(tokens: Tensor, window: int, shape: torch.Size) -> Tensor:
    """The inverse of `to_windows`, for maps of this shape."""
    batch, channels, rows, columns = shape
    cut = tokens.reshape(batch, rows // window, columns // window, tokens.shape[1], window, window, -1)
    return cut.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch, rows, columns, channels).permute(0, 3, 1, 2)
