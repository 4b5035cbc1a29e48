"""The whole network (Figure 2)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pacsrnet.errors import InputError
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import cropped, padded
from pacsrnet.models.prompt_aware import PromptAwareModule
from pacsrnet.models.removal import RemovalModule
from pacsrnet.parts import build


class Located(NamedTuple):
    """What the prompt-aware module finds."""

    logits: Tensor
    """B x 3 x H x W, float32: the prompted shadow, every shadow, and the prompted subject."""
    features: list[Tensor]
    """At each scale, from the finest. They cover the padded picture."""

    @property
    def mask(self) -> Tensor:
        """B x 1 x H x W: the probability of the prompted shadow."""
        return self.logits[:, :1].sigmoid()


class Output(NamedTuple):
    image: Tensor
    """B x 3 x H x W, float32, not clipped to [0, 1]."""
    mask: Tensor
    """B x 1 x H x W in [0, 1]: the mask that the removal module worked from."""
    features: list[Tensor]
    """As in `Located`. Empty without a prompt-aware module."""


class PACSRNet(nn.Module):
    """Pictures are B x 3 x H x W, RGB in [0, 1], of any size. Masks are B x 1 x H x W in [0, 1]."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        config.check()
        self.config = config
        self.prompt_aware = PromptAwareModule(config) if config.prompt_aware else None
        self.removal = build("model.removal", config.removal, nn.Module, config=config)
        for part in self.children():
            if isinstance(part, PromptAwareModule | RemovalModule):  # Another network may rely on its own layout.
                part.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, image: Tensor, prompt: Tensor | None, mask: Tensor | None = None, seeds: Tensor | None = None
    ) -> Output:
        """Eq. 1: remove the prompted shadow.

        Args:
            image: The picture.
            prompt: B x 8 x H x W, from `prompts.encode.encode`. The removal module alone ignores it.
            mask: The shadow, to be used in place of the predicted one.
            seeds: B integers below 2**31 that choose each sample's shuffles. Inference leaves them fixed.
        """
        if self.prompt_aware is None or prompt is None:
            if mask is None:
                raise ValueError("The removal module alone needs `mask`.")
            return Output(self.remove(image, mask, (), seeds), mask, [])
        size, image = image.shape[2:], padded(image, self.config.size_multiple)
        located = self.locate(image, prompt)
        mask = located.mask if mask is None else padded(mask, self.config.size_multiple)
        result = self.remove(image, mask, located.features, seeds)
        return Output(cropped(result, size), cropped(mask, size), located.features)

    def locate(self, image: Tensor, prompt: Tensor) -> Located:
        """The prompt-aware module (section 3.2)."""
        assert self.prompt_aware is not None
        logits, features = self.prompt_aware(*(padded(maps, self.config.size_multiple) for maps in (image, prompt)))
        return Located(cropped(logits, image.shape[2:]), features)

    def remove(
        self, image: Tensor, mask: Tensor, features: Sequence[Tensor] = (), seeds: Tensor | None = None
    ) -> Tensor:
        """The removal module (section 3.3). Only ours takes guidance from `features`, and `seeds`."""
        inputs = self.for_removal(image, mask)
        result = self.removal(*inputs, *((features, seeds) if isinstance(self.removal, RemovalModule) else ()))
        if not isinstance(result, Tensor) or result.shape != inputs[0].shape:
            found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise InputError(
                f"model.removal must return a picture like its input, {tuple(inputs[0].shape)}, but returned {found}. "
                "If it needs sides that some number divides, give it that `size_multiple`."
            )
        return cropped(result, image.shape[2:]).float()

    def for_removal(self, *maps: Tensor) -> list[Tensor]:
        """The maps, padded to a size that the removal module takes."""
        return [padded(each, getattr(self.removal, "size_multiple", 1)) for each in maps]
