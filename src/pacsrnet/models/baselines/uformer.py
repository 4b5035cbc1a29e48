"""The U-shaped transformer that HomoFormer and ShadowFormer both take from Uformer (Wang et al., CVPR 2022)."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import check_size
from pacsrnet.models.layers import Stage, channels_last, cropped, initialise, linear, padded


class Uformer(nn.Module):
    """Halves the picture `depth` times. Each stage, counted along the U, has two blocks.

    `block` takes its width, its stage, its position in that stage, and its rate of stochastic depth.
    With `late_mask`, the last stage and the head get the mask as one more channel.
    """

    side_multiple: int
    """It pads pictures to this itself, so that its objective does not count the padding."""

    def __init__(self, width: int, depth: int, block: Callable[..., nn.Module], late_mask: bool = False) -> None:
        super().__init__()
        check_size("model.removal.width", width, 1, 128)
        self.late_mask = late_mask
        widths = [width * 2**scale for scale in range(depth)]
        joined = [2 * fine for fine in reversed(widths)]
        joined[-1] += late_mask
        rates = [0.1 * n / 7 for n in range(2 * depth)]  # Stochastic depth grows towards the middle.
        rates = [*rates, 0.1, 0.1, *reversed(rates)]
        stages = [
            Stage(block(channels, stage, position, rates[2 * stage + position]) for position in range(2))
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
        features, skips = F.leaky_relu(self.stem(channels_last(whole, mask))), []
        for stage, down in zip(self.encoder, self.down, strict=True):
            features = self.through(stage, features, mask)
            skips.append((features, mask))
            features, mask = down(features), F.max_pool2d(mask, 2)
        features = self.through(self.middle, features, mask)
        for up, stage in zip(self.up, self.decoder, strict=True):
            skip, mask = skips.pop()
            extra = [mask.to(skip.dtype)] if self.late_mask and not skips else []
            features = self.through(stage, channels_last(up(features), skip, *extra), mask)
        return image + cropped(self.head(channels_last(features, *extra)), image.shape[2:])

    def through(self, stage: Any, features: Tensor, mask: Tensor) -> Tensor:
        """Run one `Stage`. The mask is at its scale."""
        return stage(features, mask)

    def objective(self, image: Tensor, mask: Tensor, target: Tensor) -> dict[str, Tensor]:
        error = self(image, mask) - target  # Not clipped: a channel that starts outside [0, 1] would never learn.
        return {"charbonnier": (error.square() + 1e-6).sqrt().mean()}


def projection(inputs: int, outputs: int) -> nn.Conv2d:
    """A linear layer that starts as a transformer's does."""
    layer = linear(inputs, outputs)
    initialise(layer, lambda _, weight: nn.init.normal_(weight, std=0.02))
    return layer


class DropPath(nn.Dropout):
    """Stochastic depth: in training, drops a branch for whole samples."""

    def forward(self, branch: Tensor) -> Tensor:
        return branch * super().forward(branch.new_ones(len(branch), 1, 1, 1)) if self.training and self.p else branch


class WindowAttention(nn.Module):
    """Attention within windows, on a map whose sides they divide."""

    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.query = projection(width, width)
        self.key_value = projection(width, 2 * width)
        self.project = projection(width, width)

    def windows(self, maps: Tensor, heads: int) -> Tensor:
        """B x C x H x W as (B * windows) x heads x window² x (C / heads)."""
        cut = maps.unflatten(3, (-1, self.window)).unflatten(2, (-1, self.window)).unflatten(1, (heads, -1))
        return cut.permute(0, 3, 5, 1, 4, 6, 2).reshape(-1, heads, self.window**2, cut.shape[2])

    def attend(self, features: Tensor, scores: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`scores` takes the queries and the keys. On CPUs, the fused kernel's backward pass is slow for windows."""
        (batch, _, rows, columns), side = features.shape, self.window
        maps = self.query(features), *self.key_value(features).chunk(2, dim=1)
        q, k, v = (self.windows(each, self.heads) for each in maps)
        cut = (scores(q, k).softmax(dim=-1) @ v).reshape(batch, rows // side, -1, self.heads, side, side, v.shape[-1])
        return self.project(cut.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch, rows, columns, -1).permute(0, 3, 1, 2))
