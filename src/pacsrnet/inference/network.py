"""The network as the pipeline calls it, on arrays and prompts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.pictures.view import whole
from pacsrnet.prompts.encode import OFFSET_X, encode
from pacsrnet.prompts.kinds import Prompt

_DIM, _USUAL = 0.5, 0.8
"""The level of the highlights under which a photo is dim, and that of a usual one."""


class Maps(NamedTuple):
    """Probabilities, each H x W. Only weights trained with the auxiliary loss know the last two."""

    shadow: np.ndarray
    every_shadow: np.ndarray
    subject: np.ndarray


@dataclass(frozen=True)
class Network:
    """A picture is H x W x 3 in [0, 1]. `mirrored` asks by way of the mirror image, where the mistakes differ."""

    module: PACSRNet
    device: torch.device
    gain: float = 1

    def exposed_for(self, pixels: np.ndarray) -> "Network":
        """It sees a dim photo at a usual exposure, or it would take all of it for shade."""
        highlights = float(np.percentile(whole(pixels.shape, 128).picture(pixels).max(axis=2), 99))
        return replace(self, gain=_USUAL / max(highlights, 0.05) if highlights < _DIM else 1)

    @torch.inference_mode()
    def locate(self, picture: np.ndarray, prompts: Sequence[Prompt], mirrored: bool = False) -> Maps:
        logits = self.module.locate(*self._inputs(picture, prompts, mirrored)).logits
        return Maps(*_mirror(logits[0].sigmoid().cpu().numpy(), mirrored, axis=2))

    @torch.inference_mode()
    def remove(
        self, picture: np.ndarray, prompts: Sequence[Prompt], mask: np.ndarray, mirrored: bool = False
    ) -> np.ndarray:
        output = self.module(*self._inputs(picture, prompts, mirrored), self._batch(_mirror(mask, mirrored)[None]))
        after = _mirror(output.image[0].clamp(0, 1).permute(1, 2, 0).cpu().numpy(), mirrored)
        return after if self.gain == 1 else (picture + (after - self._exposed(picture)) / self.gain).clip(0, 1)

    def _exposed(self, picture: np.ndarray) -> np.ndarray:
        return picture if self.gain == 1 else (picture * self.gain).clip(0, 1)

    def _inputs(self, picture: np.ndarray, prompts: Sequence[Prompt], mirrored: bool) -> tuple[Tensor, Tensor]:
        planes = _mirror(encode(prompts, *picture.shape[:2]), mirrored, axis=2)
        planes[OFFSET_X] *= -1 if mirrored else 1
        return self._batch(_mirror(self._exposed(picture), mirrored).transpose(2, 0, 1)), self._batch(planes)

    def _batch(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)[None].to(self.device, torch.float32)


def _mirror(array: np.ndarray, mirrored: bool, axis: int = 1) -> np.ndarray:
    return (np.flip(array, axis) if mirrored else array).copy()
