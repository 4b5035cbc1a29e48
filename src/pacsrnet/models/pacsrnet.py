"""The whole network (Figure 2)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pacsrnet.errors import InputError
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.frozen import saved_without_frozen
from pacsrnet.models.layers import Named, cropped, padded
from pacsrnet.models.prompt_aware import MAPS, PromptAwareModule
from pacsrnet.models.removal import RemovalModule
from pacsrnet.parts import build
from pacsrnet.prompts.encode import CHANNELS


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
        self.config = config = replace(config, prompt_aware=config.locates)
        named = Named()
        self.prompt_aware = named("locator", _part, "locator", config) if config.prompt_aware else None
        self.size_multiple: int = getattr(self.prompt_aware, "size_multiple", 1)
        self.maps, widths = MAPS, config.prompt_widths
        if self.prompt_aware is not None and type(self.prompt_aware) is not PromptAwareModule:
            self.maps, widths = self._try_locator()
        self.takes = config.removal_takes
        """What the removal network takes beside the image. Nothing, if it is mask-free."""
        self.guided = config.prompt_aware and config.guidance and bool(widths)
        self.removal = named("removal", _part, "removal", replace(config, prompt_widths=widths, guidance=self.guided))
        self.test_size: int | None = getattr(self.removal, "test_size", None)
        self.guided &= isinstance(self.removal, RemovalModule) or "features" in self.takes
        if self.guided:  # The features must cover what the removal module sees.
            self.size_multiple = math.lcm(self.size_multiple, getattr(self.removal, "size_multiple", 1))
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
            mask = mask if self.takes else torch.ones_like(image[:, :1])
            if mask is None:
                raise ValueError("The removal module alone needs `mask`.")
            return Output(self.remove(image, mask, (), seeds), mask, [])
        size, image = image.shape[2:], padded(image, self.size_multiple)
        located = self.locate(image, prompt)
        mask = located.mask if mask is None else padded(mask, self.size_multiple)
        result = self.remove(image, mask, located.features, seeds)
        return Output(cropped(result, size), cropped(mask, size), located.features)

    def locate(self, image: Tensor, prompt: Tensor) -> Located:
        """The prompt-aware module (section 3.2)."""
        logits, features = self._locator(*(padded(maps, self.size_multiple) for maps in (image, prompt)))
        if self.maps == 1:  # It knows of no other shadow, and of no subject.
            logits = torch.cat([logits, logits, torch.full_like(logits, -20)], dim=1)
        return Located(cropped(logits, image.shape[2:]), features)

    def remove(
        self, image: Tensor, mask: Tensor, features: Sequence[Tensor] = (), seeds: Tensor | None = None
    ) -> Tensor:
        """The removal module (section 3.3). Another network gets what its `forward` takes."""
        mask = (mask >= 0.5).to(mask.dtype) if self.config.hard_mask and self.config.prompt_aware else mask
        inputs, features = self.for_removal(image, mask), list(features) if self.guided else []
        if isinstance(self.removal, RemovalModule):
            result = self.removal(*inputs, features, seeds)
        else:
            guidance = {"features": features} if "features" in self.takes else {}
            result = self.removal(*inputs[: 1 + len(self.takes) - len(guidance)], **guidance)
        if not isinstance(result, Tensor) or result.shape != inputs[0].shape:
            found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise InputError(
                f"model.removal must return a picture like its input, {tuple(inputs[0].shape)}, but returned {found}. "
                "If it needs sides that some number divides, give it that `size_multiple`."
            )
        return cropped(result, image.shape[2:]).float()

    def for_removal(self, *maps: Tensor) -> list[Tensor]:
        """The maps, padded to a size that the removal module takes."""
        multiple = self.size_multiple if self.guided else getattr(self.removal, "size_multiple", 1)
        return [padded(each, multiple) for each in maps]

    def _locator(self, image: Tensor, prompt: Tensor) -> tuple[Tensor, list[Tensor]]:
        assert self.prompt_aware is not None
        found = self.prompt_aware(image, prompt)
        logits, features = found if isinstance(found, tuple | list) and len(found) == 2 else (found, [])
        features = [features] if isinstance(features, Tensor) else list(features)
        fits = isinstance(logits, Tensor) and logits.shape[2:] == image.shape[2:] and logits.shape[1] in (1, MAPS)
        if not fits or any(maps.ndim != 4 for maps in features):
            raise InputError(
                f"For a picture of {tuple(image.shape)}, model.locator must return B x 1 x H x W logits of that size, "
                "or those and a list of B x C x h x w features. If it needs sides that some number divides, give it "
                "that `size_multiple`."
            )
        return logits.float(), features

    @torch.no_grad()
    def _try_locator(self) -> tuple[int, list[int]]:
        """How many maps it gives, and its features' widths."""
        modes = {module: module.training for module in self.modules()}
        blank = (padded(torch.zeros(1, depth, 128, 128), self.size_multiple) for depth in (3, CHANNELS))
        logits, features = self.eval()._locator(*blank)
        for module, mode in modes.items():
            module.training = mode
        return logits.shape[1], [maps.shape[1] for maps in features]


def _part(name: str, config: ModelConfig) -> nn.Module:
    return saved_without_frozen(partial(build, f"model.{name}", getattr(config, name), nn.Module, config=config))
