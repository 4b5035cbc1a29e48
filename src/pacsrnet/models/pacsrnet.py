"""The whole network (Figure 2)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import ModelConfig
from pacsrnet.models.layers import Stage
from pacsrnet.models.prompt_aware import PromptAwareModule
from pacsrnet.models.removal import RemovalModule


class Output(NamedTuple):
    image: Tensor
    """B x 3 x H x W, float32, not clipped to [0, 1]."""
    mask: Tensor
    """B x 1 x H x W in [0, 1]: the mask that the removal module worked from."""
    logits: Tensor | None
    """B x 3 x H x W, as `prompt_aware.MAPS` describes. None without a prompt-aware module."""
    features: list[Tensor]
    """The prompt-aware features at each scale, from the finest. They cover the padded picture."""


class PACSRNet(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        config.check()
        self.config = config
        self.prompt_aware = PromptAwareModule(config) if config.prompt_aware else None
        self.removal = RemovalModule(config)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def recompute_activations(self) -> None:
        """Trade time for memory in training (activation checkpointing)."""
        for module in self.modules():
            if isinstance(module, Stage):
                module.recompute = True

    def compile_blocks(self) -> None:
        """Compile block by block. Blocks of one shape share their code, so this is quicker than compiling all."""
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
        for stage in self.modules():
            for block in stage if isinstance(stage, Stage) else ():
                block.compile(dynamic=False, fullgraph=True)

    def _pad(self, maps: Tensor) -> Tensor:
        multiple = self.config.stride * 2 ** (len(self.config.heads) - 1)
        margins = (0, -maps.shape[3] % multiple, 0, -maps.shape[2] % multiple)
        return F.pad(maps, margins, mode="replicate") if any(margins) else maps

    def find(self, image: Tensor, prompt: Tensor) -> Tensor:
        """Run the prompt-aware module alone. Returns the probability of the prompted shadow, B x H x W."""
        assert self.prompt_aware is not None
        logits, _ = self.prompt_aware(self._pad(image), self._pad(prompt))
        return logits[:, 0, : image.shape[2], : image.shape[3]].sigmoid()

    def forward(
        self,
        image: Tensor,
        prompt: Tensor,
        true_mask: Tensor | None = None,
        use_true_mask: Tensor | None = None,
        seeds: Tensor | None = None,
        only: Tensor | None = None,
    ) -> Output:
        """Remove the prompted shadow from pictures of any size.

        Args:
            image: B x 3 x H x W, RGB in [0, 1].
            prompt: B x 8 x H x W, from `prompts.encode.encode`.
            true_mask: B x 1 x H x W in [0, 1], fed to the removal module in place of the predicted mask.
            use_true_mask: B booleans that limit `true_mask` to some of the samples.
            seeds: B integers below 2**31 that choose each sample's shuffles. Inference leaves them fixed.
            only: The indices of the samples that the removal module runs on. The others' pictures come back unchanged.
        """
        batch, _, height, width = image.shape
        image = self._pad(image)
        mask = None if true_mask is None else self._pad(true_mask)
        logits, features = None, []
        if self.prompt_aware is not None:
            logits, features = self.prompt_aware(image, self._pad(prompt))
            if mask is None:
                mask = logits[:, :1].sigmoid()
            elif use_true_mask is not None:
                mask = torch.where(use_true_mask.view(-1, 1, 1, 1), mask, logits[:, :1].sigmoid())
            logits = logits[:, :, :height, :width]
        if mask is None:
            raise ValueError("The removal module alone needs `true_mask`.")
        if seeds is None:
            seeds = torch.zeros(batch, dtype=torch.int64, device=image.device)
        if only is None:
            result = self.removal(image, mask, seeds, features)
        else:
            # Indexed as B x H x W x C, so that the gradients stay channels-last.
            guidance = [maps.permute(0, 2, 3, 1).index_select(0, only).permute(0, 3, 1, 2) for maps in features]
            some = self.removal(image[only], mask[only], seeds[only], guidance)
            result = image.index_copy(0, only, some)
        return Output(result[:, :, :height, :width], mask[:, :, :height, :width], logits, features)
