"""A shot is all that the device needs to make a photo and its target: eleven layers and a table of settings."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes.photographic.imaging import Imaging, developed
from pacsrnet.data.scenes.photographic.lighting import GAMMA, Light, lit

_CHANNELS = 3, 3, 1, 2, 2
"""Ground, subjects, their cover, and the hidden sun and sky in the photo and in the target."""


@dataclass(frozen=True)
class Shot:
    layers: np.ndarray
    """H x W x 11 uint8."""
    settings: np.ndarray
    """N x 3 float32: whether it is a real pair, then a `Light`, then an `Imaging`."""

    @classmethod
    def of_scene(
        cls, ground: np.ndarray, foreground: np.ndarray, shade: np.ndarray, light: Light, imaging: Imaging
    ) -> "Shot":
        return cls(cv2.merge([ground, foreground, shade]), _table(0, *light, *imaging))

    @classmethod
    def of_pair(cls, pair: Sample, imaging: Imaging) -> "Shot":
        """A real photo and its target travel in the place of the ground and the subjects, and are not lit."""
        unused = np.zeros((*pair.shadow.shape, sum(_CHANNELS[2:])), np.uint8)
        return cls(cv2.merge([pair.image, pair.target, unused]), _table(1, *[1] * len(Light._fields), *imaging))


def _table(*rows: ArrayLike) -> np.ndarray:
    table = np.empty((len(rows), 3), np.float32)
    for index, row in enumerate(rows):
        table[index] = row
    return table


def expose(planes: Tensor, settings: Tensor, seeds: Tensor) -> tuple[Tensor, Tensor]:
    """The photos and targets of B shots, whose layers are given as B x 11 x H x W in [0, 1]."""
    is_real, *rows = settings[..., None, None].unbind(dim=1)
    light, imaging = Light(*rows[: len(Light._fields)]), Imaging(*rows[len(Light._fields) :])
    ground, subjects, cover, *shade = planes.split(_CHANNELS, dim=1)
    hidden_sun, hidden_sky = (maps.transpose(0, 1)[:, :, None] for maps in shade)
    foreground = (subjects / cover.clamp_min(0.02)).clamp_max(1) ** GAMMA
    scene = torch.lerp(lit(ground, hidden_sun, hidden_sky, light, seeds), foreground, cover)
    image, target = developed(torch.where(is_real > 0, torch.stack([ground, subjects]) ** GAMMA, scene), imaging, seeds)
    return image, target
