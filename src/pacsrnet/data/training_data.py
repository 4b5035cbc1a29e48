"""What a run trains, validates and tests on: built-in scenes, a folder, or a mix of both."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pacsrnet.data.config import DataConfig
from pacsrnet.data.folders.folder import open_folder
from pacsrnet.data.sample import Seen, Split, seen
from pacsrnet.data.scenes.photographic.source import PhotographicScenes
from pacsrnet.data.scenes.plain import PlainScenes
from pacsrnet.data.scenes.split import NAME, SceneSplit, look
from pacsrnet.data.scenes.surfaces import Assets
from pacsrnet.data.scenes.world import PHOTOGRAPHIC
from pacsrnet.data.stream import Shuffled, Source, TrainingStream, frequencies
from pacsrnet.errors import InputError
from pacsrnet.files import digest, file_digest
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

_MOST_GROUNDS = 1200
"""Of a folder's targets, as many as a loader worker keeps decoded."""


class TrainingData:
    """Building one checks every file, so bad data stops a run before its first step."""

    def __init__(self, config: DataConfig, seed: int) -> None:
        assets, world = Assets.checked(config.scenes), config.scenes.world
        folder = open_folder(Path(config.path)) if config.path else None
        share = config.scenes.share if folder else 1
        self.validation: list[Split] = []
        self.notes: list[str] = []
        self.seen: list[Seen] = []
        self.working_size = config.working_size or config.size
        identity: list[object] = [file_digest(path) for path in assets.textures]
        sources: list[tuple[str, Source, float]] = []

        if share:
            if folder and not folder.has_subjects:  # Its shadow-free training pictures make real ground.
                targets = [pair.files["target"] for pair in folder.split("train").pairs]
                if world == PHOTOGRAPHIC.name:
                    assets = replace(assets, grounds=targets[:: -(-len(targets) // _MOST_GROUNDS)])
                else:
                    assets = replace(assets, textures=[*assets.textures, *targets])
            val, test = (SceneSplit(s, config.scenes.held_out, config.size, assets, 0, world) for s in ("val", "test"))
            self.validation.append(val)
            self.test = test.held_out()
            identity.append(self.test.fingerprint)
            self.seen.append(seen(NAME, self.test.fingerprint, [look(world, "train", seed)], [look(world, "val", 0)]))
            scenes = PhotographicScenes if world == PHOTOGRAPHIC.name else PlainScenes
            sources.append((NAME, scenes(config, assets, seed), share))
        if folder:
            pairs = folder.split("train")
            self.validation.append(folder.split("val"))
            self.test = folder.held_out("test")
            identity.append(folder.fingerprint)
            self.seen.append(folder.seen())
            self.notes = [f"{folder.counts()}.", *folder.notes, *folder.drawn, *folder.leaks()]
            sources.append((folder.name, Shuffled(pairs, pairs.kinds, seed, world == PHOTOGRAPHIC.name), 1 - share))
            if not (folder.has_subjects or config.working_size):  # The network will see these at their own size.
                self.working_size = min(640, round(np.median([f.height * f.width for f in folder.findings]) ** 0.5))

        taught = {name: frequencies(config.prompts, source.kinds) for name, source, _ in sources}
        for name, source, _ in sources:
            if not taught[name]:
                raise InputError(f"data.prompts names no kind that {name} can teach: {', '.join(source.kinds)}.")
        self.prompts = [kind for kind in TRAINABLE_KINDS if any(kind in kinds for kinds in taught.values())]
        self.description, self.fingerprint = " + ".join(taught), digest(identity)
        _, real_first, shares = zip(*reversed(sources), strict=True)
        self.stream = TrainingStream(real_first, shares, config, seed)
