"""Scenes as samples. A scene is a function of (seed, split, index), and the splits share none."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from pacsrnet.data.order import shuffled_index
from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.data.scan import digest, file_digest
from pacsrnet.data.scenes.render import Scene, render
from pacsrnet.data.scenes.world import WORLDS
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

VERSION = 1
"""Part of the scenes' fingerprint. Raise it with any change to what they show."""
NAME = "built-in scenes (rendered)"
SPLITS = ("train", "val", "test", "export")
_BLOCK = 256
"""Training goes over this many scenes several times, with other subjects and prompts, before it renders more."""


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


def scene_sample(scene: Scene, chosen: Sequence[int], name: str = "", photo: str = "") -> Sample:
    """The target lacks the shadows of `chosen`. Where another shadow overlaps them, that one stays."""
    everyone = range(len(scene.blocked))
    before, after = scene.shade(everyone), scene.shade([n for n in everyone if n not in chosen])
    others = scene.mask(after)
    subjects = tuple(scene.bodies[n] for n in chosen if n < len(scene.bodies))
    return Sample(
        name, scene.picture(before), scene.picture(after), scene.mask(before) & ~others, subjects, others, photo
    )


@dataclass(frozen=True)
class SceneSplit:
    """Held-out scenes, one subject of each. They are the same for every training seed."""

    split: str
    count: int
    size: int
    photos: Sequence[Path] = ()
    seed: int = 0
    world: str = "plain"

    def __len__(self) -> int:
        return self.count

    def scene(self, index: int) -> tuple[Scene, list[int]]:
        return make_scene((self.seed, SPLITS.index(self.split), index), self.size, self.photos, self.world)

    def scene_and_sample(self, index: int) -> tuple[Scene, Sample]:
        scene, subjects = self.scene(index)
        chosen = subjects[index % len(subjects)]
        return scene, scene_sample(scene, [chosen], f"{index:05d}_{chosen}", f"{index:05d}")

    def __getitem__(self, index: int) -> Sample:
        return self.scene_and_sample(range(self.count)[index])[1]

    def held_out(self) -> HeldOut:
        identity = (VERSION, self.split, self.count, self.size, self.seed, [file_digest(p) for p in self.photos])
        look = () if self.world == "plain" else (self.world,)
        source = {"scenes": asdict(self) | {"photos": [str(path) for path in self.photos]}}
        return HeldOut(NAME, self.split, digest((*identity, *look)), self, source)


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
            self._recent[key] = make_scene((seed, SPLITS.index("train"), key[1]), self.size, self.photos, self.world)
        scene, subjects = self._recent[key]
        if kind == "all_shadows":
            everything = scene_sample(scene, range(len(scene.blocked)))
            return replace(everything, subjects=(scene.bodies.max(axis=0),))
        count = 2 if kind == "several" else 1
        return scene_sample(scene, rng.permutation(subjects)[:count].tolist())
