"""The prompt-aware module (section 3.2): which shadow does the prompt mean?"""

from functools import partial

from torch import Tensor, nn

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import UNet, channels_last, picture_features, stem
from pacsrnet.parts import build
from pacsrnet.prompts.encode import CHANNELS

MAPS = 3
"""The prompted shadow; then every shadow and the prompted subject, which only the auxiliary loss reads."""


class PromptAwareModule(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        widths = config.prompt_widths
        block = partial(build, "model.prompt_block", config.prompt_block, nn.Module, config=config)
        self.stride, self.size_multiple = config.stride, config.size_multiple
        self.stem = stem(6 + CHANNELS, widths[0], config.stride)
        self.body = UNet(widths, config.prompt_depths, block)
        self.head = nn.Conv2d(widths[0], MAPS * config.stride**2, 3, padding=1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -3.0)  # Most pixels are not shadow.

    def forward(self, image: Tensor, prompt: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns float32 logits (B x MAPS x H x W) and the features at each scale, from the finest."""
        features = self.body(self.stem(channels_last(picture_features(image), prompt)))
        return nn.functional.pixel_shuffle(self.head(features[0]).contiguous(), self.stride).float(), features
