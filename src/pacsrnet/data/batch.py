"""What a training step is given, and the same content in few bytes, as it travels from a loader worker."""

from typing import NamedTuple

import torch
from torch import Tensor

from pacsrnet.data.scenes.photographic.imaging import expose
from pacsrnet.prompts.encode import NEARNESS


class Batch(NamedTuple):
    """B examples of one size."""

    image: Tensor
    """B x 3 x H x W, float32 in [0, 1]."""
    target: Tensor
    prompt: Tensor
    """B x 8 x H x W float32, as `prompts.encode` draws it."""
    shadow: Tensor
    """B x 1 x H x W booleans: the prompted shadow."""
    all_shadows: Tensor
    """B x 1 x H x W booleans: every shadow, the prompted one included."""
    subjects: Tensor
    """B x 1 x H x W booleans: the prompted subjects."""
    given_mask: Tensor
    """B x 1 x H x W, float32 in [0, 1]: the prompted shadow as a user would mark it."""
    knows_all_shadows: Tensor
    """B booleans: whether the data marks every shadow."""
    knows_subjects: Tensor
    """B booleans: whether the prompt points at subjects."""
    use_true_mask: Tensor
    """B booleans: whether the removal module gets `given_mask` in place of the predicted mask."""
    relit: Tensor
    """B booleans: whether the removal module learns from the example."""
    seed: Tensor
    """B integers, which choose the examples' shuffles in the removal module."""


class Loaded(NamedTuple):
    """One example, or a batch of them with a leading axis. Its last fields are those of `Batch`."""

    layers: Tensor
    """H x W x C uint8: the photo and the target, or the layers of a `Shot`."""
    settings: Tensor
    """The shot's, or none."""
    bits: Tensor
    """H x W uint8. From the lowest bit: the prompt's planes of marks, `shadow`, `all_shadows` and `subjects`."""
    fields: Tensor
    """The prompt's other planes."""
    given_mask: Tensor
    """H x W uint8."""
    knows_all_shadows: Tensor
    knows_subjects: Tensor
    use_true_mask: Tensor
    relit: Tensor
    seed: Tensor

    def unpacked(self) -> Batch:
        """The batch, made on the device that holds this. Nothing is read back to the host."""
        places = torch.arange(NEARNESS + 3, dtype=torch.uint8, device=self.bits.device)
        marks, *masks = (self.bits[:, None] >> places[:, None, None] & 1).split([NEARNESS, 1, 1, 1], dim=1)
        planes = self.layers.permute(0, 3, 1, 2).contiguous() / 255
        with torch.autocast("cpu" if planes.is_meta else planes.device.type, enabled=False):
            image, target = expose(planes, self.settings, self.seed) if self.settings.numel() else planes.chunk(2, 1)
        shadow, all_shadows, subjects = (mask.bool() for mask in masks)
        prompt, given_mask = torch.cat([marks.float(), self.fields.float()], dim=1), self.given_mask[:, None] / 255
        pictures = image.contiguous(), target.contiguous()
        return Batch(*pictures, prompt, shadow, all_shadows, subjects, given_mask, *self[5:])
