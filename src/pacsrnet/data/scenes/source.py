"""Scenes as samples. A scene is a function of (seed, split, index), and the splits share none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pacsrnet.data.order import shuffled_index
from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.data.scenes.assets import Assets
from pacsrnet.data.scenes.render import Scene, render
from pacsrnet.data.scenes.world import PHOTOGRAPHIC, WORLDS
from pacsrnet.files import digest, file_digest
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

VERSION = 1
"""Part of the scenes' fingerprint. Raise it with any change to what they show."""
NAME = "built-in scenes (rendered)"
SPLITS = ("train", "val", "test", "export")
_FILES = ("photos", "grounds", "cutouts", "backdrops")
_BLOCK = 256
"""Training goes over this many scenes several times, with other subjects and prompts, before it renders more."""


class Staged(Protocol):
    """A scene of any world, under one light and camera."""

    @property
    def bodies(self) -> np.ndarray:
        """N x H x W booleans: what is seen of each subject."""

    def sample(self, chosen: Sequence[int]) -> Sample: ...


def scene_key(seed: int, split: str, index: int) -> tuple[int, int, int]:
    """What seeds a scene."""
    return seed, SPLITS.index(split), index


def look(world: str, split: str, seed: int) -> int:
    """Stands for the perceptual hashes of a split's scenes, which are too many to record."""
    return int(digest([world, split, seed]), 16)


def promptable(scene: Scene) -> list[int]:
    """The subjects that can be seen, and whose shadow is not all hidden or shared."""
    least = 0.003 * scene.open_ground.size
    own = [scene.mask(layer) for layer in scene.blocked]
    alone = np.sum(own, axis=0, dtype=np.uint8) == 1
    return [n for n, body in enumerate(scene.bodies) if min(body.sum(), (own[n] & alone).sum()) >= least]


def make_scene(
    key: tuple[int, ...], size: int, photos: Sequence[Path] = (), world: str = "plain"
) -> tuple[Scene, list[int]]:
    """The scene with this key, and its promptable subjects. It has two subjects or more."""
    rng = np.random.default_rng(key)
    while True:
        scene = render(rng, size, photos, WORLDS[world])
        if len(scene.bodies) > 1 and (subjects := promptable(scene)):
            return scene, subjects


def scene_sample(scene: Staged, chosen: Sequence[int], name: str = "", photo: str = "") -> Sample:
    """The target lacks the shadows of `chosen`. Where another shadow overlaps them, that one stays."""
    return replace(scene.sample(chosen), name=name, photo=photo)


@dataclass(frozen=True)
class SceneSplit:
    """Held-out scenes, one subject of each. They are the same for every training seed."""

    split: str
    count: int
    size: int
    photos: Sequence[Path] = ()
    seed: int = 0
    world: str = "plain"
    grounds: Sequence[Path] = ()
    cutouts: Sequence[Path] = ()
    backdrops: Sequence[Path] = ()
    """With `photos` as the textures, these three are the photographic world's `Assets`."""

    @classmethod
    def from_source(cls, source: Mapping[str, Any]) -> "SceneSplit":
        """The split that `held_out` recorded as `source["scenes"]`."""
        return cls(**{**source, **{key: [Path(name) for name in source.get(key, ())] for key in _FILES}})

    def __len__(self) -> int:
        return self.count

    def scene(self, index: int) -> tuple[Staged, list[int]]:
        """A scene, and its promptable subjects."""
        key = scene_key(self.seed, self.split, index)
        if self.world != PHOTOGRAPHIC.name:
            return make_scene(key, self.size, self.photos, self.world)
        from pacsrnet.data.scenes.photographic.held_out import photograph  # The other worlds need no torch.

        return photograph(key, self.size, Assets(self.photos, self.grounds, self.cutouts, self.backdrops))

    def scene_and_sample(self, index: int) -> tuple[Staged, Sample]:
        scene, subjects = self.scene(index)
        chosen = subjects[index % len(subjects)]
        return scene, scene_sample(scene, [chosen], f"{index:05d}_{chosen}", f"{index:05d}")

    def __getitem__(self, index: int) -> Sample:
        return self.scene_and_sample(range(self.count)[index])[1]

    def held_out(self) -> HeldOut:
        files = {key: getattr(self, key) for key in _FILES if key == "photos" or self.world == PHOTOGRAPHIC.name}
        textures, *others = ([file_digest(path) for path in paths] for paths in files.values())
        world = () if self.world == "plain" else (self.world,)
        identity = (VERSION, self.split, self.count, self.size, self.seed, textures, *world, *others)
        source = {key: value for key, value in vars(self).items() if key not in _FILES}
        source |= {key: [str(path) for path in paths] for key, paths in files.items()}
        looks = [[look(self.world, self.split, self.seed)]] * self.count
        return HeldOut(NAME, self.split, digest(identity), self, {"scenes": source}, looks=looks)


class SceneSource:
    """An endless stream of training scenes, each used `repeats` times."""

    kinds = TRAINABLE_KINDS

    def __init__(self, size: int, repeats: int, photos: Sequence[Path] = (), world: str = "plain") -> None:
        self.size, self.repeats, self.photos, self.world = size, repeats, tuple(photos), world
        self._recent: dict[tuple[int, int], tuple[Scene, list[int]]] = {}

    def draw(self, seed: int, position: int, kind: str, rng: np.random.Generator) -> Sample:
        key = seed, position // (_BLOCK * self.repeats) * _BLOCK + shuffled_index(seed, position, _BLOCK)
        if key not in self._recent:
            if len(self._recent) >= _BLOCK:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = make_scene(scene_key(seed, "train", key[1]), self.size, self.photos, self.world)
        scene, subjects = self._recent[key]
        if kind == "all_shadows":
            everything = scene_sample(scene, range(len(scene.blocked)))
            return replace(everything, subjects=(scene.bodies.max(axis=0),))
        count = 2 if kind == "several" else 1
        return scene_sample(scene, rng.permutation(subjects)[:count].tolist())
