"""The LightningDataModule: built-in scenes, a folder, or a mix of both."""

import itertools
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from pacsrnet.config.schema import Config
from pacsrnet.data.augment import Augmentation
from pacsrnet.data.decode import SUFFIXES, read_picture
from pacsrnet.data.folder import open_folder
from pacsrnet.data.sample import HeldOut, Sample, Source, Split
from pacsrnet.data.scan import digest, file_digest
from pacsrnet.data.scenes.source import NAME, SceneSource, SceneSplit
from pacsrnet.data.stream import Batch, Teaching, TrainingStream
from pacsrnet.errors import InputError
from pacsrnet.files import files_in
from pacsrnet.models.weights import Usage
from pacsrnet.prompts.kinds import TRAINABLE_KINDS
from pacsrnet.training.hardware import Hardware
from pacsrnet.training.stopping import STOP_SIGNALS

_VALIDATION_BATCH = 8


def _textures(folder: str | None) -> list[Path]:
    if folder is None:
        return []
    files = files_in(Path(folder), SUFFIXES) if Path(folder).is_dir() else []
    if not files:
        raise InputError(f"data.scenes.textures: {folder} is not a folder of PNG or JPEG pictures.")
    for path in files:
        read_picture(path)
    return files


class ShadowData(LightningDataModule):
    """Building one checks every file, so bad data stops a run before its first step."""

    hardware: Hardware
    first_step = 0

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, data = config, config.data
        photos = _textures(data.scenes.textures)
        folder = open_folder(Path(data.path)) if data.path else None
        sources: list[Source] = []
        self.validation: list[Split] = []
        self.notes: list[str] = []
        identity: list[object] = [file_digest(path) for path in photos]
        names, working_size = [], data.size

        if folder is None or data.scenes.share > 0:
            if folder and not folder.has_subjects:  # Its shadow-free training pictures make real ground.
                photos += [pair.files["target"] for pair in folder.split("train").pairs]
            scenes, drawn = data.scenes, data.size * 3 // 2 if data.zoom else data.size  # A zoom needs room to crop.
            sources.append(SceneSource(drawn, scenes.repeats, photos, scenes.world))
            self.validation.append(SceneSplit("val", scenes.held_out, data.size, photos, world=scenes.world))
            self.test: HeldOut = SceneSplit("test", scenes.held_out, data.size, photos, world=scenes.world).held_out()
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
        teaching = Teaching(
            data.prompts, data.true_mask_rate, data.shadow_free_rate, data.mask_error_rate, data.removal_rate
        )
        if not all(teaching.kinds(source) for source in sources):
            raise InputError(f"data.prompts names no kind that {names[-1]} can teach: {', '.join(sources[-1].kinds)}.")
        taught = [kind for kind in TRAINABLE_KINDS if any(kind in teaching.kinds(source) for source in sources)]
        self.usage = Usage(taught if config.model.prompt_aware else [], data.working_size or working_size, data.zoom)
        augmentation = Augmentation(data.size, data.camera_rate, data.zoom)
        self.stream = TrainingStream(sources, data.scenes.share, teaching, augmentation, config.seed)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return super().transfer_batch_to_device(batch, device, dataloader_idx) if isinstance(batch, Batch) else batch

    def train_dataloader(self) -> DataLoader[Batch]:
        return DataLoader(
            self.stream,
            batch_sampler=Positions(self.hardware, self.trainer.global_rank if self.trainer else 0, self.first_step),
            num_workers=self.hardware.workers,
            pin_memory=self.hardware.accelerator == "cuda",
            worker_init_fn=_start_worker,
        )

    def val_dataloader(self) -> DataLoader[Sample]:
        """Each sample goes to one rank, once. All ranks get equally many batches, so some may be empty."""
        most, ranks = self.config.data.validation_samples, self.hardware.ranks
        chosen = [
            (split, index)
            for split in self.validation
            for index in np.linspace(0, len(split) - 1, min(most or len(split), len(split)))
            .round()
            .astype(int)
            .tolist()
        ]
        mine = range(self.trainer.global_rank if self.trainer else 0, len(chosen), ranks)
        starts = range(0, -(-len(chosen) // ranks), _VALIDATION_BATCH)
        batches = [list(mine[start : start + _VALIDATION_BATCH]) for start in starts]
        workers = min(2, self.hardware.workers)
        return DataLoader(
            _Chosen(chosen), batch_sampler=batches, collate_fn=list, num_workers=workers, worker_init_fn=_start_worker
        )


@dataclass(frozen=True)
class Positions:
    """Step s trains on positions [s * B, (s + 1) * B) of the stream, however ranks and passes divide them.

    As a batch sampler it has no length, so Lightning runs it as one epoch of `max_steps`.
    """

    hardware: Hardware
    rank: int
    first_step: int

    def __iter__(self) -> Iterator[list[int]]:
        size, passes = self.hardware.micro_batch, self.hardware.accumulation
        for step in itertools.count(self.first_step):
            for part in range(passes):
                start = ((step * self.hardware.ranks + self.rank) * passes + part) * size
                yield list(range(start, start + size))


class _Chosen(Dataset[Sample]):
    def __init__(self, chosen: list[tuple[Split, int]]) -> None:
        self.chosen = chosen

    def __getitem__(self, index: int) -> Sample:
        split, place = self.chosen[index]
        return split[place]


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    for number in STOP_SIGNALS:  # They reach every process of a job. The rank saves first, then ends its workers.
        signal.signal(number, signal.SIG_IGN)
