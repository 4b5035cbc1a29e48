"""The shadow removal module (section 3.3): relight what the mask covers.

`light_ratio` and `mend` are not the paper's. The small recipes add them, and both read the mask's border.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import Named, UNet, channels_last, linear, log_light, picture_features, resized, stem
from pacsrnet.models.shuffle import Shuffle, shuffles
from pacsrnet.parts import build


class RemovalModule(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        widths, named = config.removal_widths, Named()
        block = partial(build, "model.removal_block", config.removal_block, nn.Module, config=config)
        self.stride, self.window, self.size_multiple = config.stride, config.window, config.size_multiple
        self.log_light, self.log_gain = config.log_light, config.log_gain
        self.stem = named("stem", stem, 3 + 3 * self.log_light + 1, widths[0], config.stride)
        self.ratio = named("ratio", linear, 3, widths[0]) if config.light_ratio else None
        guided = range(len(widths)) if config.prompt_aware and config.guidance else ()
        self.guided_by = [min(scale, len(config.prompt_widths) - 1) for scale in guided]  # A locator may have fewer.
        sources = [config.prompt_widths[scale] for scale in self.guided_by]
        self.guidance = nn.ModuleList(named(f"guidance {n}", linear, sources[n], widths[n]) for n in guided)
        self.body = named("body", UNet, widths, config.removal_depths, block)
        self.maps = [3 * self.log_gain, 3 * self.log_gain, 3, self.log_gain * config.light_ratio, 4 * config.mending]
        self.head = nn.Conv2d(widths[0], sum(self.maps) * config.stride**2, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)  # The module starts as the identity.

    def forward(
        self, image: Tensor, mask: Tensor, features: Sequence[Tensor] = (), seeds: Tensor | None = None
    ) -> Tensor:
        """Returns the picture without the shadow under `mask` (B x 1 x H x W, in [0, 1]). It is not clipped."""
        stream = self.stem(channels_last(picture_features(image, self.log_light), 2 * mask - 1))
        if self.ratio is not None:
            ratio = light_ratio(image, mask)
            stream = stream + self.ratio(ratio)
        guidance = [layer(features[scale]) for scale, layer in zip(self.guided_by, self.guidance, strict=True)]
        for scale, each in enumerate(guidance):
            size = stream.shape[2] // 2**scale, stream.shape[3] // 2**scale
            guidance[scale] = each if each.shape[2:] == size else F.interpolate(each, size, mode="bilinear")
        stream = self.body(stream, guidance, self._shuffles(stream, seeds))[1][0]

        maps = F.pixel_shuffle(self.head(stream).contiguous(), self.stride).float()
        masked, anywhere, offset, trust, seam = maps.split(self.maps, dim=1)
        if self.log_gain:  # A shadow multiplies light. The gain's masked part has sharp edges for free.
            log_gain = mask * (masked if self.ratio is None else masked + trust * ratio) + 0.25 * anywhere
            relit = image * log_gain.clamp(-4, 4).exp() + (0.1 * mask + 0.01) * offset
        else:
            relit = image + offset
        return mend(relit, mask.detach(), seam) if self.maps[-1] else relit

    def _shuffles(self, finest: Tensor, seeds: Tensor | None) -> list[list[Shuffle]]:
        """Each stage's shuffles, if its blocks take them. They are made here, so that no compiled block sorts."""
        stages: list[tuple[int, Any]] = [*enumerate(self.body.encoder), *enumerate(self.body.decoder)]
        if not any(getattr(block, "takes_shuffle", False) for _, stage in stages for block in stage):
            return []
        plan = [((finest.shape[2] >> scale, finest.shape[3] >> scale), len(stage)) for scale, stage in stages]
        return shuffles(finest.new_zeros(len(finest)).long() if seeds is None else seeds, plan, self.window)


def light_ratio(image: Tensor, mask: Tensor) -> Tensor:
    """Per colour, the mean log light just outside the mask minus that just inside it, as B x 3 x 1 x 1.

    The border itself is left out, being half lit. An empty or full mask gives zero.
    """
    light, mask = F.avg_pool2d(log_light(image), 2), F.avg_pool2d(mask.detach(), 2)
    edge = _blurred(mask, (1, 3), (3, 1))
    near = _blurred(mask, (1, 7), (7, 1), (1, 7), (7, 1))
    border = near * (1 - near)
    inside, outside = border * (mask * edge) ** 3, border * (1 - edge) ** 8
    sums = [weights.sum(dim=(2, 3), keepdim=True) for weights in (inside, outside)]
    dark = (light * inside).sum(dim=(2, 3), keepdim=True) / (sums[0] + 1e-6)
    lit = (light * outside).sum(dim=(2, 3), keepdim=True) / (sums[1] + 1e-6)
    evidence = torch.minimum(*sums)
    return (lit - dark) * evidence / (evidence + 0.01)


def spread(values: Tensor, weights: Tensor, floor: float = 0.02) -> Tensor:
    """Push-pull interpolation: `values` where the weights are well over `floor`, and elsewhere their surroundings'."""
    levels = [torch.cat([values * weights, weights], dim=1)]
    while min(levels[-1].shape[2:]) > 2:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    total = levels[-1].mean(dim=(2, 3), keepdim=True)
    estimate = total[:, :-1] / (total[:, -1:] + 1e-6)
    for depth, level in reversed(list(enumerate(levels))):
        prior = floor / 2**depth
        estimate = (level[:, :-1] + prior * resized(estimate, level)) / (level[:, -1:] + prior)
    return estimate


def mend(relit: Tensor, mask: Tensor, logits: Tensor) -> Tensor:
    """Match the shadow's colour to the ground around it, and fill in its outline.

    `logits` (B x 4 x H x W) say, for each pixel, in this order:
    whether it shows the ground's own colour; whether the ground is the same on both sides of the border there;
    how much of the step across the border to take out; and whether to replace it with the ground around it.
    """
    usable, same_ground, matched, filled = logits.split(1, dim=1)
    small, inside = F.avg_pool2d(relit, 2), F.avg_pool2d(mask, 2)
    near, weight = _blurred(inside, (3, 3)), (3 * F.avg_pool2d(usable, 2)).sigmoid() ** 2
    around = spread(small, (1 - near) ** 4 * (1 - inside) * weight)
    step = around - spread(small, (inside * near) ** 2 * weight)
    step = spread(step, 4 * near * (1 - near) * (2 * F.avg_pool2d(same_ground, 2)).sigmoid(), floor=0.01)
    relit = relit + mask * resized(step, relit) * (2 * matched).sigmoid()

    border = _blurred(mask, (5, 5))
    return torch.lerp(relit, resized(around, relit), (3 * filled - 3 + 8 * border * (1 - border)).sigmoid())


def _blurred(mask: Tensor, *boxes: tuple[int, int]) -> Tensor:
    for rows, columns in boxes:
        mask = F.avg_pool2d(mask, (rows, columns), 1, (rows // 2, columns // 2), count_include_pad=False)
    return mask
