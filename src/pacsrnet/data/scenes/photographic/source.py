"""The examples that a geometry gives. Each has a framing, a ground, a light, a camera and the true masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch

from pacsrnet.data.config import DataConfig
from pacsrnet.data.framing import Frame, subject_mask
from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes.photographic.geometry import Geometry, render
from pacsrnet.data.scenes.photographic.imaging import Shot, brightness, expose, random_imaging, random_light
from pacsrnet.data.scenes.photographic.materials import redressed, resurfaced
from pacsrnet.data.scenes.photographic.motifs import random_motif
from pacsrnet.data.scenes.surfaces import Assets, happens
from pacsrnet.data.scenes.world import scene_key
from pacsrnet.prompts.kinds import SUBJECT_KINDS, TRAINABLE_KINDS


class Take:
    """Its look is settled before any subject is chosen, so the look cannot give the choice away."""

    def __init__(self, rng: np.random.Generator, geometry: Geometry, frame: Frame, assets: Assets, size: int) -> None:
        self._geometry, self._frame, self._size = geometry, frame, size
        background = frame.cut(geometry.background, size)
        self._ground = resurfaced(rng, background, assets, bool(np.mean(frame.sides) < 0.5), geometry.motif.dress)
        self._foreground = redressed(rng, frame.cut(geometry.foreground, size), assets)
        light, imaging, look = random_light(rng, geometry.softness > 0), random_imaging(rng), geometry.motif.look(rng)
        self._light = light._replace(**{name: look[name] for name in light._fields if name in look})
        self._imaging = imaging._replace(**{name: look[name] for name in imaging._fields if name in look})
        # Magnifying a geometry blurs its shadows. Most crisp ones get their edge back.
        magnification = size / len(geometry.background) / np.mean(frame.sides)
        self._steepness = max(1, 1.4 * magnification) if geometry.crisp and rng.random() < 0.7 else 1
        self.on_wall, self.open_ground = background[..., 3] >= 128, self._foreground[..., 3] < 128

    def body(self, subject: int) -> np.ndarray:
        return subject_mask(self._frame.cut(self._geometry.bodies[subject], self._size))

    def shot(self, chosen: Sequence[int], absent: Sequence[int] = ()) -> tuple[Shot, np.ndarray, np.ndarray]:
        """The target lacks the shadows of `chosen`. Also the mask of what goes, and that of the shadows that stay.

        The photo itself lacks those of `absent`.
        """
        (sun, sky), (sun_after, sky_after) = self._geometry.shade(absent), self._geometry.shade([*chosen, *absent])
        if not self._geometry.softness:  # Deep in a shadow that stays, nothing changes: not even a contact shadow.
            sky_after = cv2.add(sky_after, cv2.multiply(cv2.subtract(sky, sky_after), sun_after, scale=1 / 255))
        shade = self._frame.cut(cv2.merge([sun, sun_after, sky, sky_after]), self._size)
        if self._steepness > 1:
            shade[..., :2] = (127.5 + (np.arange(256) - 127.5) * self._steepness).clip(0, 255).round()[shade[..., :2]]
        return Shot.of_scene(self._ground, self._foreground, shade, self._light, self._imaging), *self._masks(shade)

    def _masks(self, shade: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A shadow starts at 44% of the sun hidden. Soft ones start sooner, and wherever they darken the ground."""
        sun, sun_after, sky, sky_after = (layer / np.float32(255) for layer in cv2.split(shade))
        soft = min(1, 2 * self._geometry.softness)
        level = 0.44 - 0.3 * soft
        goes = sun - sun_after > level
        if soft:
            before, after = brightness(self._light, sun, sky), brightness(self._light, sun_after, sky_after)
            goes |= before < (0.7 + 0.25 * soft) * after
        return goes & self.open_ground, (sun > level) & ~goes & self.open_ground


@dataclass(frozen=True)
class Photograph:
    """A scene to score: seen whole unless its motif cuts it, under one light and camera, and finished on the CPU."""

    take: Take
    bodies: np.ndarray
    seed: int

    def sample(self, chosen: Sequence[int]) -> Sample:
        shot, shadow, others = self.take.shot(chosen)
        planes = torch.from_numpy(shot.layers).permute(2, 0, 1).contiguous() / 255
        with torch.autocast("cpu", enabled=False):
            pair = torch.cat(expose(planes[None], torch.from_numpy(shot.settings)[None], torch.tensor([self.seed])))
        image, target = (pair * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
        return Sample("", image, target, shadow, tuple(self.bodies[n] for n in chosen), others)


def photograph(
    key: tuple[int, ...], size: int, assets: Assets, mix: Mapping[str, float]
) -> tuple[Photograph, list[int]]:
    """The scene with this key, and its promptable subjects. It has two subjects or more."""
    motif = random_motif(rng := np.random.default_rng(key), mix)
    while True:
        geometry, frame = render(rng, 2 * size, assets, motif), Frame()
        if (subjects := geometry.casting) and happens(motif.cut_rate, rng):
            subjects = subjects[:1]
            frame = frame.through(geometry.bodies[subjects[0]] >= 128, geometry.shadows[subjects[0]], rng)
        take = Take(rng, geometry, frame, assets, size)
        subjects = [n for n in subjects if take.shot([n])[1].any() and take.body(n).any()]
        if len(geometry.bodies) > 1 and subjects:
            bodies = np.stack([take.body(n) for n in range(len(geometry.bodies))])
            return Photograph(take, bodies, int(rng.integers(2**31))), subjects


@lru_cache(maxsize=1)
def training_geometry(seed: int, index: int, side: int, assets: Assets, **mix: float) -> tuple[Geometry, list[int]]:
    """A geometry, and the subjects to prompt. In some, those need no shadow of their own."""
    motif = random_motif(rng := np.random.default_rng(scene_key(seed, "train", index)), mix)
    while True:
        geometry = render(rng, side, assets, motif)
        if subjects := geometry.visible if rng.random() < 0.12 else geometry.casting:
            return geometry, subjects


@dataclass(frozen=True, eq=False, kw_only=True)
class Unlit(Sample):
    """A sample's masks at the training size. The device will make its pictures."""

    shot: Shot


@dataclass(frozen=True)
class PhotographicScenes:
    """Training scenes. `repeats` consecutive ones share a geometry, so the one worker that has them renders it once."""

    config: DataConfig
    assets: Assets
    seed: int
    kinds = TRAINABLE_KINDS

    def draw(self, index: int, kind: str, idle: bool, rng: np.random.Generator) -> Unlit:
        config, number = self.config, index // self.config.scenes.repeats
        geometry, subjects = training_geometry(self.seed, number, 2 * config.size, self.assets, **config.scenes.mix)
        chosen, frame = rng.permutation(subjects)[: 2 if kind == "several" else 1].tolist(), Frame()
        if config.zoom:
            covered = np.max([geometry.bodies[n] for n in chosen], axis=0) >= 128
            shadow, motif = geometry.shadows[chosen[0]], geometry.motif
            frame = Frame.zoomed(kind, shadow, covered, config, rng, together=happens(motif.together_rate, rng))
            if kind in SUBJECT_KINDS and happens(motif.cut_rate, rng):
                frame = frame.through(covered, shadow, rng)
        take = Take(rng, geometry, frame, self.assets, config.size)

        bodies, absent = tuple(take.body(n) for n in chosen), []
        if kind == "all_shadows":
            chosen = list(range(len(geometry.hidden_sun)))
            absent = chosen if idle else []
        elif idle and (background := (take.on_wall if rng.random() < 0.35 else ~take.on_wall) & take.open_ground).any():
            chosen, bodies = [], (background,)
        shot, shadow, others = take.shot(chosen, absent)
        return Unlit("", np.empty(0), np.empty(0), shadow, bodies, others, shot=shot)
