"""The LightningDataModule: a run's data, divided among steps and devices."""

import itertools
import math
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, DistributedSampler, default_collate

from pacsrnet.config.schema import Config
from pacsrnet.data.batch import Loaded
from pacsrnet.data.sample import Sample, Split, evenly_spaced
from pacsrnet.data.stream import TrainingStream
from pacsrnet.data.training_data import TrainingData
from pacsrnet.errors import InputError
from pacsrnet.models.weights import Usage
from pacsrnet.runs.stopping import STOP_SIGNALS
from pacsrnet.training.hardware import loader_workers, rank_batch

_SCORING_BATCH = 8


def data_for(config: Config) -> TrainingData:
    data = TrainingData(config.data, config.seed, mask_free=not config.model.removal_takes)
    scored = [*data.validation, data.test.samples, *(each.samples for each in data.tests.values())]
    if not (config.model.locates or all(getattr(split, "has_targets", True) for split in scored)):
        raise InputError(f"{config.name} has no locator, so data without shadow-free pictures cannot score it.")
    return data


class ShadowData(LightningDataModule):
    """Building one checks every file, so bad data stops a run before its first step.

    An epoch is one pass over the folder. Without one, or with `one_epoch`, it is `train.max_steps` steps. A step has
    `train.batch_size` samples, which the Trainer's devices and `accumulate_grad_batches` share.
    """

    def __init__(self, config: Config, one_epoch: bool = False) -> None:
        super().__init__()
        self.config, self.data = config, data_for(config)
        self.epoch = (None if one_epoch else self.data.epoch) or config.train.max_steps * config.train.batch_size
        self.epoch_steps = math.ceil(self.epoch / config.train.batch_size)
        prompts = self.data.prompts if config.model.locates else []
        self.usage = Usage(prompts, self.data.working_size, config.data.zoom)

    def train_dataloader(self) -> DataLoader[Any]:
        rank, ranks = self._place()
        passes, step = (self.trainer.accumulate_grad_batches, self.trainer.global_step) if self.trainer else (1, 0)
        if rank_batch(self.config, ranks) % passes:
            raise InputError(f"accumulate_grad_batches={passes} must divide each device's share of train.batch_size.")
        warnings.filterwarnings("ignore", ".*your dataloader is not resumable")  # `Positions` resumes it.
        return self._loader(partial(_examples, self.data.stream), Positions(self, rank, ranks, passes, step))

    def val_dataloader(self) -> DataLoader[Any]:
        return self._scoring_loader(self.data.validation, self.config.data.validation_samples)

    def test_dataloader(self) -> DataLoader[Any]:
        return self._scoring_loader([self.data.test.samples], None)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Lists of samples stay on the host, where the evaluator draws their prompts."""
        if isinstance(batch, InputError):
            raise batch
        return batch if isinstance(batch, list) else super().transfer_batch_to_device(batch, device, 0).unpacked()

    def _scoring_loader(self, splits: Sequence[Split], most: int | None) -> DataLoader[Any]:
        """Each sample once, in a number of batches that the ranks can share equally. The last ones may be empty."""
        chosen, (rank, ranks) = [(each, i) for each in splits for i in evenly_spaced(len(each), most)], self._place()
        batches: Any = range(ranks * math.ceil(len(chosen) / ranks / _SCORING_BATCH))
        return self._loader(partial(_samples, chosen), DistributedSampler(batches, ranks, rank, shuffle=False))

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _loader(self, read: Callable[[Any], Any], sampler: DistributedSampler[Any]) -> DataLoader[Any]:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        workers = loader_workers(self.config, self.trainer.num_devices if self.trainer else 1, on_gpu)
        # Python 3.14 would start them from a fork server, which a signal to the job kills before the run has saved.
        context = "fork" if workers and sys.platform == "linux" else None
        options: dict[str, Any] = {"worker_init_fn": _start_worker, "multiprocessing_context": context}
        return DataLoader(_Reader(read), None, sampler=sampler, num_workers=workers, pin_memory=on_gpu, **options)


class Positions(DistributedSampler[range]):
    """An epoch's step s trains on its positions [s * B, (s + 1) * B), however ranks and passes divide them.

    Lightning leaves a `DistributedSampler` as it is, and tells it the epoch.
    """

    def __init__(self, data: ShadowData, rank: int, ranks: int, passes: int, first_step: int) -> None:
        super().__init__(range(data.epoch_steps * ranks * passes), ranks, rank)  # type: ignore[arg-type]
        self.batch, self.samples, self.steps = data.config.train.batch_size, data.epoch, data.epoch_steps
        self.passes, self.first_step = passes, first_step

    def __iter__(self) -> Iterator[range]:
        share = self.batch // self.num_replicas
        for step in itertools.count(max(self.first_step, self.epoch * self.steps)):
            epoch, place = divmod(step, self.steps)
            start, length = epoch * self.samples + place * self.batch + self.rank * share, share // self.passes
            yield from (range(first, first + length) for first in range(start, start + share, length))


@dataclass(frozen=True)
class _Reader(Dataset[Any]):
    """Whole batches. Bad input travels as a batch: raised in a worker, it would arrive wrapped in a traceback."""

    read: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.read(key)
        except InputError as error:
            return error


def _examples(stream: TrainingStream, positions: range) -> Loaded:
    return default_collate([stream[position] for position in positions])


def _samples(chosen: Sequence[tuple[Split, int]], batch: int) -> list[Sample]:
    return [split[place] for split, place in chosen[batch * _SCORING_BATCH : (batch + 1) * _SCORING_BATCH]]


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    for number in STOP_SIGNALS:  # They reach every process of a job. The rank saves first, then ends its workers.
        signal.signal(number, signal.SIG_IGN)
