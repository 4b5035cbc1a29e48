"""The shadow removal module (section 3.3): relight what the mask covers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, int64, nn

from pacsrnet.models.border import MAPS, light_ratio, mend
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import UNet, channels_last, linear, picture_features, stem
from pacsrnet.models.shuffle import Shuffle, shuffles
from pacsrnet.parts import build


class RemovalModule(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        widths = config.removal_widths
        block = partial(build, "model.removal_block", config.removal_block, nn.Module, config=config)
        self.stride, self.window, self.size_multiple = config.stride, config.window, config.size_multiple
        self.stem = stem(6 + 1, widths[0], config.stride)
        self.ratio = linear(3, widths[0]) if config.light_ratio else None
        guided = zip(config.prompt_widths, widths, strict=True) if config.prompt_aware and config.guidance else ()
        self.guidance = nn.ModuleList(linear(source, width) for source, width in guided)
        self.body = UNet(widths, config.removal_depths, block)
        self.maps = [3, 3, 3, int(config.light_ratio), MAPS * config.mending]
        self.head = nn.Conv2d(widths[0], sum(self.maps) * config.stride**2, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)  # The module starts as the identity.

    def forward(
        self, image: Tensor, mask: Tensor, prompt_features: Sequence[Tensor] = (), seeds: Tensor | None = None
    ) -> Tensor:
        """Returns the picture without the shadow under `mask` (B x 1 x H x W, in [0, 1]). It is not clipped."""
        features = self.stem(channels_last(picture_features(image), 2 * mask - 1))
        if self.ratio is not None:
            ratio = light_ratio(image, mask)
            features = features + self.ratio(ratio)
        guidance = [layer(prompt_features[scale]) for scale, layer in enumerate(self.guidance)]
        features = self.body(features, guidance, self._shuffles(features, seeds))[0]

        # A shadow multiplies light, so the head gives a log gain. Its masked part has sharp edges for free.
        maps = nn.functional.pixel_shuffle(self.head(features).contiguous(), self.stride).float()
        masked, anywhere, offset, trust, seam = maps.split(self.maps, dim=1)
        if self.ratio is not None:
            masked = masked + trust * ratio
        log_gain = mask * masked + 0.25 * anywhere
        relit = image * log_gain.clamp(-4, 4).exp() + (0.1 * mask + 0.01) * offset
        return mend(relit, mask.detach(), seam) if self.maps[-1] else relit

    def _shuffles(self, finest: Tensor, seeds: Tensor | None) -> list[list[Shuffle]]:
        """Each stage's shuffles, if its blocks take them. They are made here, so that no compiled block sorts."""
        stages: list[tuple[int, Any]] = [*enumerate(self.body.encoder), *enumerate(self.body.decoder)]
        if not any(getattr(block, "takes_shuffle", False) for _, stage in stages for block in stage):
            return []
        plan = [((finest.shape[2] >> scale, finest.shape[3] >> scale), len(stage)) for scale, stage in stages]
        return shuffles(finest.new_zeros(len(finest), dtype=int64) if seeds is None else seeds, plan, self.window)
