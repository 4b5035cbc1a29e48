"""The network as the pipeline calls it, on arrays, and the test-time tricks that wrap it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pacsrnet.inference.regions import blurred, local_mean, ramp
from pacsrnet.models.folding import folded
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.pictures.view import resize
from pacsrnet.prompts.encode import OFFSET_X, encode
from pacsrnet.prompts.kinds import ShadowMask

_COARSE_SHARE = 0.8
_DIM, _USUAL = 0.5, 0.8
"""The level of the highlights under which a photo is dim, and that of a usual one."""


class Maps(NamedTuple):
    """Probabilities, each H x W. Only weights trained with the auxiliary loss know the last two."""

    shadow: np.ndarray
    every_shadow: np.ndarray
    subject: np.ndarray


class Network(Protocol):
    """A picture is H x W x 3 in [0, 1], `planes` are encoded prompts, and a mask is H x W in [0, 1]."""

    def locate(self, picture: np.ndarray, planes: np.ndarray) -> Maps: ...

    def remove(self, picture: np.ndarray, planes: np.ndarray, mask: np.ndarray) -> np.ndarray: ...


class Plain:
    def __init__(self, network: PACSRNet) -> None:
        self.network, self.device = folded(network), next(network.parameters()).device

    def _batch(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array)[None].to(self.device, torch.float32) for array in arrays]

    @torch.inference_mode()
    def locate(self, picture: np.ndarray, planes: np.ndarray) -> Maps:
        located = self.network.locate(*self._batch(picture.transpose(2, 0, 1), planes))
        return Maps(*located.logits[0].sigmoid().cpu().numpy())

    @torch.inference_mode()
    def remove(self, picture: np.ndarray, planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        output = self.network(*self._batch(picture.transpose(2, 0, 1), planes, mask[None]))
        return output.image[0].clamp(0, 1).permute(1, 2, 0).contiguous().cpu().numpy()


@dataclass(frozen=True)
class Flipped:
    """Answers by way of the mirror image. Its mistakes differ from the plain network's, at no further cost."""

    inner: Network

    def locate(self, picture: np.ndarray, planes: np.ndarray) -> Maps:
        return Maps(*map(_flipped, self.inner.locate(_flipped(picture), _flipped_planes(planes))))

    def remove(self, picture: np.ndarray, planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return _flipped(self.inner.remove(_flipped(picture), _flipped_planes(planes), _flipped(mask)))


@dataclass(frozen=True)
class Mirrored:
    """The mean of the answers for a picture and for its mirror image."""

    inner: Network

    def locate(self, picture: np.ndarray, planes: np.ndarray) -> Maps:
        return Maps(*np.mean([each.locate(picture, planes) for each in (self.inner, Flipped(self.inner))], axis=0))

    def remove(self, picture: np.ndarray, planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.mean([each.remove(picture, planes, mask) for each in (self.inner, Flipped(self.inner))], axis=0)


@dataclass(frozen=True)
class Brightened:
    """Shows the network a dim photo at a usual exposure. It would take all of it for shade."""

    inner: Network
    gain: float

    @classmethod
    def if_dim(cls, inner: Network, picture: np.ndarray) -> Network:
        highlights = float(np.percentile(picture.max(axis=2), 99))
        return cls(inner, _USUAL / max(highlights, 0.05)) if highlights < _DIM else inner

    def locate(self, picture: np.ndarray, planes: np.ndarray) -> Maps:
        return self.inner.locate((picture * self.gain).clip(0, 1), planes)

    def remove(self, picture: np.ndarray, planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        shown = (picture * self.gain).clip(0, 1)
        return (picture + (self.inner.remove(shown, planes, mask) - shown) / self.gain).clip(0, 1)


@dataclass(frozen=True)
class CoarseToFine:
    """Takes the colours mostly from a smaller picture, where the network sees more of the ground at once."""

    inner: Network
    size: int
    """The smaller picture has about this number squared of pixels."""

    def locate(self, picture: np.ndarray, planes: np.ndarray) -> Maps:
        return self.inner.locate(picture, planes)

    def remove(self, picture: np.ndarray, planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        fine, scale = self.inner.remove(picture, planes, mask), self.size / mask.size**0.5
        if scale > 0.8:
            return fine
        rows, columns = (max(1, round(scale * side)) for side in mask.shape)
        small = resize(mask, columns, rows)
        guide = encode([ShadowMask(small >= 0.5)], rows, columns)
        coarse = Flipped(self.inner).remove(resize(picture, columns, rows), guide, small)
        relit = ramp(np.log((fine.mean(axis=2) + 0.02) / (picture.mean(axis=2) + 0.02)), 0.02, 0.2) * blurred(mask, 1)
        colour = local_mean(coarse - resize(fine, columns, rows), resize(relit, columns, rows), 4)
        return (fine + _COARSE_SHARE * relit[..., None] * resize(colour, *mask.shape[::-1])).clip(0, 1)


def _flipped(array: np.ndarray) -> np.ndarray:
    return array[:, ::-1].copy()


def _flipped_planes(planes: np.ndarray) -> np.ndarray:
    flipped = planes[:, :, ::-1].copy()
    flipped[OFFSET_X] *= -1
    return flipped
