"""Photographic scenes to score: each seen whole, under one light and camera, and finished on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes.assets import Assets
from pacsrnet.data.scenes.photographic.geometry import render
from pacsrnet.data.scenes.photographic.shot import expose
from pacsrnet.data.scenes.photographic.view import Frame, View


@dataclass(frozen=True)
class Photograph:
    view: View
    bodies: np.ndarray
    seed: int

    def sample(self, chosen: Sequence[int]) -> Sample:
        shot, shadow, others = self.view.shot(chosen)
        planes = torch.from_numpy(shot.layers).permute(2, 0, 1).contiguous() / 255
        with torch.autocast("cpu", enabled=False):
            pair = torch.cat(expose(planes[None], torch.from_numpy(shot.settings)[None], torch.tensor([self.seed])))
        image, target = (pair * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
        return Sample("", image, target, shadow, tuple(self.bodies[n] for n in chosen), others)


def photograph(key: tuple[int, ...], size: int, assets: Assets) -> tuple[Photograph, list[int]]:
    """The scene with this key, and its promptable subjects. It has two subjects or more."""
    rng = np.random.default_rng(key)
    while True:
        geometry = render(rng, 2 * size, assets)
        view = View(rng, geometry, Frame(), assets, size)
        if len(geometry.bodies) > 1 and (subjects := [n for n in geometry.casting if view.shot([n])[1].any()]):
            bodies = np.stack([view.body(n) for n in range(len(geometry.bodies))])
            return Photograph(view, bodies, int(rng.integers(2**31))), subjects
