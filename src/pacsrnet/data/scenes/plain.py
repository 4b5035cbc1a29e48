"""The plain and the varied world: subjects on a ground before a backdrop, under one sun.

Everything is drawn as polygons, at twice the size, and averaged down. No draw of a random number depends on the size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.config import DataConfig
from pacsrnet.data.sample import Sample, shuffled_index
from pacsrnet.data.scenes.drawing import Caster, Ground, Lamps, draw_background, draw_subjects, halved, uneven
from pacsrnet.data.scenes.surfaces import Assets, patterned
from pacsrnet.data.scenes.world import WORLDS, World, outsider, place_subjects, random_site, scene_key
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

_BLOCK = 256


@dataclass(frozen=True)
class Scene:
    """Layers from which the picture is composed with any of its shadows left out."""

    lit: np.ndarray
    """HxWx3: the picture with no cast shadow."""
    shaded: np.ndarray
    """HxWx3: the picture with all of the ground and backdrop in shadow."""
    bodies: np.ndarray
    """N x H x W booleans: what is seen of each subject."""
    blocked: np.ndarray
    """M x H x W uint8: how much sun each subject blocks. A row past N is cast from outside the picture."""
    open_ground: np.ndarray
    """HxW booleans: where no subject is in the way."""

    def shade(self, casters: Sequence[int]) -> np.ndarray:
        return self.blocked[list(casters)].max(axis=0, initial=0)

    def picture(self, shade: np.ndarray) -> np.ndarray:
        """Light adds up in linear space, so a half-blocked sun leaves more than half of the brightness."""
        darkness = (shade.astype(np.float32) / 255) ** 1.25
        return cv2.blendLinear(self.shaded, self.lit, darkness, 1 - darkness)

    def mask(self, shade: np.ndarray) -> np.ndarray:
        return (shade >= 112) & self.open_ground

    def sample(self, chosen: Sequence[int]) -> Sample:
        everyone = range(len(self.blocked))
        before, after = self.shade(everyone), self.shade([n for n in everyone if n not in chosen])
        others = self.mask(after)
        subjects = tuple(self.bodies[n] for n in chosen if n < len(self.bodies))
        return Sample("", self.picture(before), self.picture(after), self.mask(before) & ~others, subjects, others)


def render(rng: np.random.Generator, size: int, photos: Sequence[Path], world: World) -> Scene:
    site, fine = random_site(rng, world), 2 * size
    background, on_wall = draw_background(rng, site, photos, fine)
    subjects = place_subjects(rng, site)
    casters = [parts for parts, _ in subjects] + ([outsider(rng, site.sun)] if rng.random() < 0.25 else [])

    softness, roughness = 0.002 * 9 ** (rng.random() ** 1.5), 0.006 * rng.random() ** 3
    if world.unruly:
        softness *= rng.uniform(0.4, 1)
    ground = Ground(site, on_wall, size)
    sun = Lamps([site.sun], [], 0, softness, uneven(rng, roughness * size, size))
    blocked = [sun.hidden_sun(ground, Caster(parts)) for parts in casters]

    foreground, labels = draw_subjects(rng, site, subjects, fine)
    covers = np.stack([halved((labels == number + 1).view(np.uint8) * 255) for number in range(len(subjects))])
    cover = covers.sum(axis=0, dtype=np.float32).clip(max=255) / 255
    background, foreground = halved(background), halved(foreground)
    if world.unruly:
        foreground = patterned(rng, foreground, cover)
    shaded = in_shadow(rng, world, background, cover)
    behind = cv2.merge([1 - cover] * 3)
    lit, shaded = (cv2.add(cv2.multiply(x, behind, dtype=cv2.CV_8U), foreground) for x in (background, shaded))
    return Scene(lit, shaded, covers >= 128, np.stack(blocked), cover < 0.5)


def in_shadow(rng: np.random.Generator, world: World, background: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """The background under tinted ambient light alone, which is weaker close to the subjects."""
    size, mean = len(background), np.array(cv2.mean(background)[:3])
    if world.unruly:
        strength, blue = rng.triangular(0.06, 0.36, 0.95), rng.normal(0.06, 0.13)
        # A camera's curve is steep in the dark, and the ground lights its own shadow. Both deepen its colours.
        levels, steepness = np.arange(256, dtype=np.float32), rng.uniform(-0.2, 0.9) * (1 - strength)
        source = cv2.LUT(background, (levels * ((levels + 8) / (mean.mean() + 8)) ** steepness).astype(np.float32))
    else:
        strength, blue, source = rng.uniform(0.16, 0.72), rng.normal(0.1, 0.11), background
    tint = np.exp((np.array([-1, -0.1, 1.2]) * blue + rng.normal(0, 0.025, 3)) * 1.7 * (1 - strength))
    crowded = cv2.blur(cv2.blur(cover, (size // 12, size // 12)), (size // 12, size // 12))
    drift = cv2.resize(rng.standard_normal((3, 3), np.float32), (size, size)) * np.float32(0.1 * rng.random())
    ambient = (1 - np.float32(rng.uniform(0, 1.1)) * np.minimum(crowded, 0.6)) * (1 + drift)
    # Haze and tone curves keep real shadows from being exactly a multiple of the lit colour.
    flat = rng.uniform(-0.15, 0.35)
    gain = strength * tint
    toned = cv2.transform(source, np.column_stack([np.diag(gain * (1 - flat)), gain * flat * mean]))
    return cv2.min(cv2.multiply(toned, cv2.merge([ambient] * 3), dtype=cv2.CV_8U), background)


def promptable(scene: Scene) -> list[int]:
    """The subjects that can be seen, and whose shadow is not all hidden or shared."""
    least = 0.003 * scene.open_ground.size
    own = [scene.mask(layer) for layer in scene.blocked]
    alone = np.sum(own, axis=0, dtype=np.uint8) == 1
    return [n for n, body in enumerate(scene.bodies) if min(body.sum(), (own[n] & alone).sum()) >= least]


def make_scene(key: tuple[int, ...], size: int, photos: Sequence[Path], world: str) -> tuple[Scene, list[int]]:
    """The scene with this key, and its promptable subjects. It has two subjects or more."""
    rng = np.random.default_rng(key)
    while True:
        scene = render(rng, size, photos, WORLDS[world])
        if len(scene.bodies) > 1 and (subjects := promptable(scene)):
            return scene, subjects


class PlainScenes:
    """Training scenes. It goes over a block of them `repeats` times, with other subjects and prompts each time."""

    kinds = TRAINABLE_KINDS

    def __init__(self, config: DataConfig, assets: Assets, seed: int) -> None:
        size, scenes = config.size * 3 // 2 if config.zoom else config.size, config.scenes  # A zoom needs room to crop.
        self.seed, self.repeats, self.look = seed, scenes.repeats, (size, assets.textures, scenes.world)
        self._recent: dict[int, tuple[Scene, list[int]]] = {}

    def draw(self, index: int, kind: str, idle: bool, rng: np.random.Generator) -> Sample:
        number = index // (_BLOCK * self.repeats) * _BLOCK + shuffled_index(self.seed, index, _BLOCK)
        if number not in self._recent:
            if len(self._recent) >= _BLOCK:
                del self._recent[next(iter(self._recent))]
            self._recent[number] = make_scene(scene_key(self.seed, "train", number), *self.look)
        scene, subjects = self._recent[number]
        if kind == "all_shadows":
            sample = replace(scene.sample(range(len(scene.blocked))), subjects=(scene.bodies.max(axis=0),))
            return replace(sample, image=sample.target, shadow=np.zeros_like(sample.shadow)) if idle else sample
        if idle:
            return replace(scene.sample([]), subjects=(scene.open_ground,))
        return scene.sample(rng.permutation(subjects)[: 2 if kind == "several" else 1].tolist())
