"""What a run trains, validates and tests on: built-in scenes, folders and Datasets, in their shares."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacsrnet.data.config import DataConfig
from pacsrnet.data.folders.folder import Folder, Pairs, open_folder
from pacsrnet.data.own import OwnSamples
from pacsrnet.data.sample import Seen, Split, seen
from pacsrnet.data.scenes.photographic.source import PhotographicScenes
from pacsrnet.data.scenes.plain import PlainScenes
from pacsrnet.data.scenes.split import NAME, SceneSplit, look
from pacsrnet.data.scenes.surfaces import Assets
from pacsrnet.data.scenes.world import PHOTOGRAPHIC
from pacsrnet.data.stream import Shuffled, Source, TrainingStream, frequencies
from pacsrnet.errors import InputError
from pacsrnet.files import digest, file_digest
from pacsrnet.parts import TARGET
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

_MOST_GROUNDS = 1200
"""Of a folder's targets, as many as a loader worker keeps decoded."""


class _Share(NamedTuple):
    name: str
    source: Source
    share: float
    has_targets: bool = True


class TrainingData:
    """Building one checks every file, so bad data stops a run before its first step.

    A `mask_free` network cannot be told which shadow is meant, so pairs without subjects are left whole.
    """

    def __init__(self, config: DataConfig, seed: int, mask_free: bool = False) -> None:
        self.config, self.seed, self.mask_free = config, seed, mask_free
        self.validation: list[Split] = []
        self.notes: list[str] = []
        self.seen: list[Seen] = []
        self.working_size = config.working_size or config.size
        self.epoch: int | None = None
        """How many samples of the stream make one pass over the folder."""
        self._shares: list[_Share] = []

        opened = partial(open_folder, skip_unpaired=config.skip_unpaired)
        assets, folder = Assets.checked(config.scenes), opened(Path(config.path)) if config.path else None
        if not folder or config.scenes.share:
            self._add_scenes(assets, folder)
        if folder:
            self._add_main(folder)
        for name, part in config.extra.items():
            if TARGET in part:
                self._add(own := OwnSamples(name, part), own.seen(), part["share"])
            else:
                self._add_folder(opened(Path(part["path"])), part["share"])
        tests = {name: opened(Path(path)) for name, path in config.tests.items()}
        known = [data["fingerprint"] for data in self.seen]
        self.tests = {name: test.held_out(test.usual_split(test.fingerprint in known)) for name, test in tests.items()}

        taught = [frequencies(config.prompts, each.source.kinds) for each in self._shares]
        for (name, source, *_), kinds in zip(self._shares, taught, strict=True):
            if not kinds:
                raise InputError(f"data.prompts names no kind that {name} can teach: {', '.join(source.kinds)}.")
        self.prompts = [kind for kind in TRAINABLE_KINDS if any(kind in kinds for kinds in taught)]
        self.crops = any("dot" not in each.source.kinds for each in self._shares)
        """Whether `data.crop` acts: only samples without subjects are cropped."""
        self.description = " + ".join(each.name for each in self._shares)
        self.fingerprint = digest([*map(file_digest, assets.textures), *known])
        # The removal module learns from the first sources: real pairs before scenes, and never masks alone.
        self._shares.reverse()
        _, sources, shares, _ = zip(*sorted(self._shares, key=lambda each: not each.has_targets), strict=True)
        rate = min(config.removal_rate, 1 - sum(each.share for each in self._shares if not each.has_targets))
        self.stream = TrainingStream(sources, shares, replace(config, removal_rate=max(0, rate)), seed)

    def _add_scenes(self, assets: Assets, folder: Folder | None) -> None:
        config, world = self.config, self.config.scenes.world
        if folder and not folder.has_subjects:  # Its shadow-free training pictures make real ground.
            targets = [pair.files["target"] for pair in folder.split("train").pairs]
            if world == PHOTOGRAPHIC.name:
                assets = replace(assets, grounds=targets[:: -(-len(targets) // _MOST_GROUNDS)])
            else:
                assets = replace(assets, textures=[*assets.textures, *targets])
        val = SceneSplit("val", config.scenes.held_out, config.size, assets, 0, world, config.scenes.mix)
        self.validation.append(val)
        self.test = replace(val, split="test").held_out()
        self.seen.append(seen(NAME, self.test.fingerprint, [look(world, "train", self.seed)], [look(world, "val", 0)]))
        scenes = (PhotographicScenes if world == PHOTOGRAPHIC.name else PlainScenes)(config, assets, self.seed)
        self._shares.append(_Share(NAME, scenes, config.scenes.share if folder else config.main_share))

    def _add_main(self, folder: Folder) -> None:
        """It alone of the folders is validated and tested on."""
        self._add_folder(folder, share := self.config.main_share)
        self.validation.append(folder.split("val"))
        self.test = folder.held_out("test")
        self.epoch = round(len(folder.indices("train")) / share) if share > 1e-9 else None
        if not (folder.has_subjects or self.config.working_size):  # The network will see these at their own size.
            self.working_size = min(640, round(np.median([f.height * f.width for f in folder.findings]) ** 0.5))

    def _add_folder(self, folder: Folder, share: float) -> None:
        self.notes += [f"{folder.counts()}.", *folder.notes, *folder.drawn, *folder.leaks()]
        self._add(folder.split("train"), folder.seen(), share)

    def _add(self, samples: Pairs | OwnSamples, record: Seen, share: float) -> None:
        kinds = ("all_shadows",) if self.mask_free and "dot" not in samples.kinds else samples.kinds
        source = Shuffled(samples, kinds, self.seed, self.config.scenes.world == PHOTOGRAPHIC.name)
        self.seen.append(record)
        self._shares.append(_Share(record["name"], source, share, samples.has_targets))
