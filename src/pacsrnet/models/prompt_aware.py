"""The prompt-aware module (section 3.2): which shadow does the prompt mean?"""

from functools import partial

from torch import Tensor, nn

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import Named, UNet, channels_last, conv3, picture_features, stem
from pacsrnet.parts import build
from pacsrnet.prompts.encode import CHANNELS, NEARNESS

MAPS = 3
"""The prompted shadow; then every shadow and the prompted subject, which only the auxiliary loss reads."""


class PromptAwareModule(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        widths, named = config.prompt_widths, Named()
        block = partial(build, "model.prompt_block", config.prompt_block, nn.Module, config=config)
        self.stride, self.size_multiple = config.stride, config.size_multiple
        self.log_light, self.planes = config.log_light, CHANNELS if config.prompt_distances else NEARNESS
        self.from_encoder = config.encoder_guidance
        self.stem = named("stem", stem, 3 + 3 * self.log_light + self.planes, widths[0], config.stride)
        self.body = named("body", UNet, widths, config.prompt_depths, block)
        self.head = named("head", conv3, widths[0], MAPS * config.stride**2)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -3.0)  # Most pixels are not shadow.

    def forward(self, image: Tensor, prompt: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns float32 logits (B x MAPS x H x W) and the features at each scale, from the finest."""
        inputs = channels_last(picture_features(image, self.log_light), prompt[:, : self.planes])
        encoded, decoded = self.body(self.stem(inputs))
        logits = nn.functional.pixel_shuffle(self.head(decoded[0]).contiguous(), self.stride).float()
        return logits, encoded if self.from_encoder else decoded
