"""What a run trains, validates and tests on: built-in scenes, a folder, or a mix of both."""

from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from pacsrnet.data.augment import Augmentation
from pacsrnet.data.batch import Batch
from pacsrnet.data.config import DataConfig
from pacsrnet.data.decode import SUFFIXES, read_picture
from pacsrnet.data.folder import open_folder
from pacsrnet.data.sample import HeldOut, Source, Split
from pacsrnet.data.scan import digest, file_digest
from pacsrnet.data.scenes.source import NAME, SceneSource, SceneSplit
from pacsrnet.data.stream import Teaching, TrainingStream
from pacsrnet.errors import InputError
from pacsrnet.files import files_in
from pacsrnet.prompts.kinds import TRAINABLE_KINDS


def _textures(folder: str | None) -> list[Path]:
    if folder is None:
        return []
    files = files_in(Path(folder), SUFFIXES) if Path(folder).is_dir() else []
    if not files:
        raise InputError(f"data.scenes.textures: {folder} is not a folder of PNG or JPEG pictures.")
    for path in files:
        read_picture(path)
    return files


class TrainingData:
    """Building one checks every file, so bad data stops a run before its first step.

    A loader reads `stream` at consecutive positions and joins them with `collate`. `on_device` finishes the batch.
    """

    def __init__(self, config: DataConfig, seed: int) -> None:
        photos = _textures(config.scenes.textures)
        folder = open_folder(Path(config.path)) if config.path else None
        sources: list[Source] = []
        self.validation: list[Split] = []
        self.notes: list[str] = []
        identity: list[object] = [file_digest(path) for path in photos]
        names, working_size = [], config.size

        if folder is None or config.scenes.share > 0:
            if folder and not folder.has_subjects:  # Its shadow-free training pictures make real ground.
                photos += [pair.files["target"] for pair in folder.split("train").pairs]
            scenes, size = config.scenes, config.size
            drawn = size * 3 // 2 if config.zoom else size  # A zoom needs room to crop.
            sources.append(SceneSource(drawn, scenes.repeats, photos, scenes.world))
            self.validation.append(SceneSplit("val", scenes.held_out, size, photos, world=scenes.world))
            self.test: HeldOut = SceneSplit("test", scenes.held_out, size, photos, world=scenes.world).held_out()
            identity.append(self.test.fingerprint)
            names.append(NAME)
        if folder:
            sources.append(folder.split("train"))
            self.validation.append(folder.split("val"))
            self.test = folder.held_out("test")
            identity.append(folder.fingerprint)
            names.append(folder.name)
            self.notes = [f"{folder.counts()}.", *folder.notes, *folder.leaks()]
            if not folder.has_subjects:  # Crops keep these pictures' scale, so the network works at their size.
                working_size = min(640, round(np.median([found.pixels for found in folder.findings]) ** 0.5))

        self.description, self.fingerprint = " + ".join(names), digest(identity)
        self.working_size: int = config.working_size or working_size
        teaching = Teaching(
            config.prompts, config.true_mask_rate, config.shadow_free_rate, config.mask_error_rate, config.removal_rate
        )
        if not all(teaching.kinds(source) for source in sources):
            raise InputError(f"data.prompts names no kind that {names[-1]} can teach: {', '.join(sources[-1].kinds)}.")
        self.prompts = [kind for kind in TRAINABLE_KINDS if any(kind in teaching.kinds(source) for source in sources)]
        augmentation = Augmentation(config.size, config.camera_rate, config.zoom)
        self.stream = TrainingStream(sources, config.scenes.share, teaching, augmentation, seed)
        self.collate = default_collate

    def on_device(self, loaded: Any) -> Batch:
        """The batch for what a loader gave, on the device that holds it."""
        return loaded._replace(
            image=loaded.image / 255, target=loaded.target / 255, given_mask=loaded.given_mask.float()
        )

    def most_relit(self, count: int) -> int:
        """At most this many of `count` consecutive examples are `relit`."""
        return count

    def probe(self, count: int = 4) -> Batch:
        """The first examples, made on the CPU."""
        return self.on_device(self.collate([self.stream[position] for position in range(count)]))
