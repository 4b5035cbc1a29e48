"""ShadowFormer (Guo et al., AAAI 2023): channel attention, and coarse attention across the shadow's edge."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.baselines.uformer import DropPath, Uformer, WindowAttention, projection
from pacsrnet.models.config import LARGEST_WINDOW, check_size
from pacsrnet.models.layers import PixelNorm

HEADS = {2: 4, 3: 16, 4: 8}
"""By stage. The other stages have no shadow-interaction attention."""


class ShadowFormer(Uformer):
    def __init__(self, width: int = 32, window: int = 8) -> None:
        check_size("model.removal.width", width, 4, 128, step=2)
        check_size("model.removal.window", window, 1, LARGEST_WINDOW)
        super().__init__(width, 3, partial(ShadowFormerBlock, window=window))
        self.side_multiple = 8 * window


class ShadowInteraction(WindowAttention):
    """Swin's window attention, with the scores of pixels on the same side of the shadow's edge scaled down."""

    offsets: Tensor

    def __init__(self, width: int, heads: int, window: int, shift: int) -> None:
        super().__init__(width, heads, window)
        self.shift = shift
        self.position_bias = nn.Parameter(0.02 * torch.randn((2 * window - 1) ** 2, heads))
        places = (torch.arange(window)[:, None] * (2 * window - 1) + torch.arange(window)).flatten()
        self.register_buffer("offsets", places[:, None] - places + places[-1], persistent=False)

    def _differ(self, labels: Tensor) -> Tensor:
        """For each pair of pixels in each window, whether their labels differ."""
        tokens = self.windows(labels, 1)
        return tokens != tokens.transpose(2, 3)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        batch, width, rows, columns = features.shape
        bias = self.position_bias[self.offsets].permute(2, 0, 1)
        if self.shift:
            features, mask = _rolled(features, -self.shift), _rolled(mask, -self.shift)
            down, across = (torch.arange(side, device=mask.device) >= side - self.shift for side in (rows, columns))
            wrapped = (2 * down[:, None] + across).expand(batch, 1, rows, columns)
            bias = bias - 100.0 * self._differ(wrapped)  # Opposite borders meet in a window, but are not neighbours.
        scale = torch.where(self._differ(mask >= 0.1), 1.0, 0.2) * (width // self.heads) ** -0.5
        features = self.attend(features, lambda q, k: torch.addcmul(bias, q @ k.mT, scale))
        return _rolled(features, self.shift) if self.shift else features


def _rolled(maps: Tensor, shift: int) -> Tensor:
    return maps.permute(0, 2, 3, 1).roll((shift, shift), (1, 2)).permute(0, 3, 1, 2)


class ChannelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        convolution = partial(nn.Conv2d, bias=False, padding="same")
        self.body = nn.Sequential(convolution(width, width, 3), nn.PReLU(), convolution(width, width, 3))
        self.gate = nn.Sequential(
            convolution(width, width // 4, 1), nn.ReLU(), convolution(width // 4, width, 1), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        change = self.body(features)
        return features + change * self.gate(F.adaptive_avg_pool2d(change, 1))


class ShadowFormerBlock(nn.Module):
    def __init__(self, width: int, stage: int, position: int, drop_rate: float, window: int) -> None:
        super().__init__()
        heads, shift = HEADS.get(stage), position * (window // 2)
        self.attention_norm = PixelNorm(width)
        self.attention = ShadowInteraction(width, heads, window, shift) if heads else None
        self.channel_attention = ChannelAttention(width)
        self.feed_forward_norm = PixelNorm(width)
        self.expand = projection(width, 4 * width)
        self.local = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.project = projection(4 * width, width)
        self.drop = DropPath(drop_rate)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        attended = self.attention_norm(features)
        if self.attention is not None:
            attended = self.attention(attended, mask)
        features = features + self.drop(self.channel_attention(attended))
        hidden = F.gelu(self.local(F.gelu(self.expand(self.feed_forward_norm(features)))))
        return features + self.drop(self.project(hidden))
