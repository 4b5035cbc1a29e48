"""What a run trains, validates and tests on: built-in scenes, a folder, or a mix of both."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import default_collate

from pacsrnet.data.batch import Batch
from pacsrnet.data.config import DataConfig
from pacsrnet.data.folder import Pairs, open_folder
from pacsrnet.data.leaks import Seen, seen
from pacsrnet.data.loaded import Loaded
from pacsrnet.data.sample import HeldOut, Source, Split
from pacsrnet.data.scenes.assets import Assets
from pacsrnet.data.scenes.photographic.stream import PhotographicStream
from pacsrnet.data.scenes.source import NAME, SceneSource, SceneSplit, look
from pacsrnet.data.scenes.world import PHOTOGRAPHIC
from pacsrnet.data.stream import TrainingStream, frequencies
from pacsrnet.errors import InputError
from pacsrnet.files import digest, file_digest
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

_MOST_GROUNDS = 1200
"""Of a folder's targets, as many as a loader worker keeps decoded."""


class TrainingData:
    """Building one checks every file, so bad data stops a run before its first step.

    A loader reads `stream` at consecutive positions and joins them with `collate`. `on_device` finishes the batch.
    """

    collate = staticmethod(default_collate)

    def __init__(self, config: DataConfig, seed: int) -> None:
        assets = Assets.checked(config.scenes)
        folder = open_folder(Path(config.path)) if config.path else None
        pairs = folder.split("train") if folder else None
        with_scenes = folder is None or config.scenes.share > 0
        self.validation: list[Split] = []
        self.notes: list[str] = []
        self.seen: list[Seen] = []
        identity: list[object] = [file_digest(path) for path in assets.textures]
        teachable: dict[str, tuple[str, ...]] = {}
        working_size = config.size

        if with_scenes:
            if folder and pairs and not folder.has_subjects:  # Its shadow-free training pictures make real ground.
                assets = _with_grounds(config, assets, [pair.files["target"] for pair in pairs.pairs])
            self.validation.append(_scenes("val", config, assets))
            self.test: HeldOut = _scenes("test", config, assets).held_out()
            identity.append(self.test.fingerprint)
            teachable[NAME] = TRAINABLE_KINDS
            world = config.scenes.world
            self.seen.append(seen(NAME, self.test.fingerprint, [look(world, "train", seed)], [look(world, "val", 0)]))
        if folder and pairs:
            self.validation.append(folder.split("val"))
            self.test = folder.held_out("test")
            identity.append(folder.fingerprint)
            teachable[folder.name] = pairs.kinds
            self.notes = [f"{folder.counts()}.", *folder.notes, *folder.drawn, *folder.leaks()]
            self.seen.append(folder.seen())
            if not folder.has_subjects:  # Crops keep these pictures' scale, so the network works at their size.
                working_size = min(640, round(np.median([found.pixels for found in folder.findings]) ** 0.5))

        self.description, self.fingerprint = " + ".join(teachable), digest(identity)
        self.working_size: int = config.working_size or working_size
        self.prompts = _taught(config, teachable)
        self.stream = _stream(config, assets, with_scenes, pairs, seed)

    @torch.no_grad()
    def on_device(self, loaded: Loaded) -> Batch:
        """The batch for what a loader gave, made on the device that holds it. Nothing is read back to the host."""
        with torch.autocast(loaded.layers.device.type, enabled=False):
            return loaded.unpacked(*self.stream.pictures(loaded))


def _with_grounds(config: DataConfig, assets: Assets, targets: list[Path]) -> Assets:
    if config.scenes.world == PHOTOGRAPHIC.name:
        return replace(assets, grounds=targets[:: -(-len(targets) // _MOST_GROUNDS)])
    return replace(assets, textures=[*assets.textures, *targets])


def _scenes(split: str, config: DataConfig, assets: Assets) -> SceneSplit:
    pictures = assets.grounds, assets.cutouts, assets.backdrops
    return SceneSplit(split, config.scenes.held_out, config.size, assets.textures, 0, config.scenes.world, *pictures)


def _taught(config: DataConfig, teachable: dict[str, tuple[str, ...]]) -> list[str]:
    taught: set[str] = set()
    for name, kinds in teachable.items():
        if not (wanted := frequencies(config.prompts, kinds)):
            raise InputError(f"data.prompts names no kind that {name} can teach: {', '.join(kinds)}.")
        taught.update(wanted)
    return [kind for kind in TRAINABLE_KINDS if kind in taught]


def _stream(
    config: DataConfig, assets: Assets, with_scenes: bool, pairs: Pairs | None, seed: int
) -> TrainingStream | PhotographicStream:
    if config.scenes.world == PHOTOGRAPHIC.name:
        return PhotographicStream(assets, pairs, config, seed)
    sources: list[Source] = [pairs] if pairs else []
    if with_scenes:
        drawn = config.size * 3 // 2 if config.zoom else config.size  # A zoom needs room to crop.
        sources.insert(0, SceneSource(drawn, config.scenes.repeats, assets.textures, config.scenes.world))
    return TrainingStream(sources, config, seed)
