"""Held-out scenes as samples to score."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.data.scenes.plain import Scene, make_scene
from pacsrnet.data.scenes.surfaces import Assets
from pacsrnet.data.scenes.world import PHOTOGRAPHIC, scene_key
from pacsrnet.files import digest, file_digest

if TYPE_CHECKING:
    from pacsrnet.data.scenes.photographic.source import Photograph

VERSION = 1
"""Part of the scenes' fingerprint. Raise it with any change to what they show."""
NAME = "built-in scenes (rendered)"
_ASSETS = ("photos", "grounds", "cutouts", "backdrops")
"""What scores call the fields of `Assets`."""


def look(world: str, split: str, seed: int) -> int:
    """Stands for the perceptual hashes of a split's scenes, which are too many to record."""
    return int(digest([world, split, seed]), 16)


@dataclass(frozen=True)
class SceneSplit:
    """Held-out scenes, one subject of each. They are the same for every training seed."""

    split: str
    count: int
    size: int
    assets: Assets = field(default_factory=Assets)
    seed: int = 0
    world: str = "plain"
    mix: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_source(cls, source: Mapping[str, Any]) -> "SceneSplit":
        """The split that `held_out` recorded as `source["scenes"]`."""
        assets = Assets(*([Path(name) for name in source.get(key, ())] for key in _ASSETS))
        return cls(**{key: value for key, value in source.items() if key not in _ASSETS}, assets=assets)

    def __len__(self) -> int:
        return self.count

    def scene(self, index: int) -> "tuple[Scene | Photograph, list[int]]":
        """A scene, and its promptable subjects."""
        key = scene_key(self.seed, self.split, index)
        if self.world != PHOTOGRAPHIC.name:
            return make_scene(key, self.size, self.assets.textures, self.world)
        from pacsrnet.data.scenes.photographic.source import photograph  # The other worlds need no torch.

        return photograph(key, self.size, self.assets, self.mix)

    def scene_and_sample(self, index: int) -> "tuple[Scene | Photograph, Sample]":
        scene, subjects = self.scene(index)
        chosen = subjects[index % len(subjects)]
        return scene, replace(scene.sample([chosen]), name=f"{index:05d}_{chosen}", photo=f"{index:05d}")

    def __getitem__(self, index: int) -> Sample:
        return self.scene_and_sample(range(self.count)[index])[1]

    def held_out(self) -> HeldOut:
        files = astuple(self.assets)[: None if self.world == PHOTOGRAPHIC.name else 1]
        textures, *others = ([file_digest(path) for path in paths] for paths in files)
        world = () if self.world == "plain" else (self.world,)
        identity = (VERSION, self.split, self.count, self.size, self.seed, textures, *world, *others)
        identity += tuple(sorted(self.mix.items()))
        source = {key: value for key, value in vars(self).items() if key != "assets"}
        source |= {key: [str(path) for path in paths] for key, paths in zip(_ASSETS, files, strict=False)}
        looks = [[look(self.world, self.split, self.seed)]] * self.count
        return HeldOut(NAME, self.split, digest(identity), self, {"scenes": source}, looks=looks)
