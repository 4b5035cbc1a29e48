"""The shadow removal module (section 3.3): relight what the mask covers."""

from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor, nn

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.dsla import DSLABlock
from pacsrnet.models.layers import UNet, linear, picture_features, stem
from pacsrnet.models.light_ratio import light_ratio
from pacsrnet.models.mending import MAPS, mend


class RemovalModule(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        widths, blocks = config.removal_widths, count()

        def block(scale: int) -> nn.Module:
            heads, sparse = config.heads[scale], config.sparse_attention
            return DSLABlock(widths[scale], heads, config.window, config.expansion, sparse, next(blocks))

        self.stride = config.stride
        self.stem = stem(6 + 1, widths[0], config.stride)
        self.ratio = linear(3, widths[0]) if config.light_ratio else None
        guided = zip(config.prompt_widths, widths, strict=True) if config.prompt_aware and config.guidance else ()
        self.guidance = nn.ModuleList(linear(source, width) for source, width in guided)
        self.body = UNet(widths, config.removal_depths, block)
        self.maps = [3, 3, 3, int(config.light_ratio), MAPS * config.mending]
        self.head = nn.Conv2d(widths[0], sum(self.maps) * config.stride**2, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)  # The module starts as the identity.

    def forward(self, image: Tensor, mask: Tensor, seeds: Tensor, prompt_features: Sequence[Tensor] = ()) -> Tensor:
        """Returns the picture without the shadow under `mask` (B x 1 x H x W, in [0, 1]). It is not clipped."""
        inputs = torch.cat([picture_features(image), 2 * mask - 1], dim=1)
        features = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        if self.ratio is not None:
            ratio = light_ratio(image, mask)
            features = features + self.ratio(ratio)
        guidance = [layer(prompt_features[scale]) for scale, layer in enumerate(self.guidance)]
        features = self.body(features, seeds, guidance=guidance)[0]

        # A shadow multiplies light, so the head gives a log gain. Its masked part has sharp edges for free.
        maps = nn.functional.pixel_shuffle(self.head(features).contiguous(), self.stride).float()
        masked, anywhere, offset, trust, seam = maps.split(self.maps, dim=1)
        if self.ratio is not None:
            masked = masked + trust * ratio
        log_gain = mask * masked + 0.25 * anywhere
        relit = image * log_gain.clamp(-4, 4).exp() + (0.1 * mask + 0.01) * offset
        return mend(relit, mask.detach(), seam) if self.maps[-1] else relit
