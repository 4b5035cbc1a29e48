"""The LightningDataModule: built-in scenes, a folder, or a mix of both."""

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

from pacsrnet.config.schema import Config, TrainConfig
from pacsrnet.data.batch import Loaded
from pacsrnet.data.sample import Sample, Split, evenly_spaced
from pacsrnet.data.stream import TrainingStream
from pacsrnet.data.training_data import TrainingData
from pacsrnet.errors import InputError
from pacsrnet.models.weights import Usage
from pacsrnet.runs.stopping import STOP_SIGNALS
from pacsrnet.training.hardware import loader_workers, rank_batch

_SCORING_BATCH = 8


class ShadowData(LightningDataModule):
    """Building one checks every file, so bad data stops a run before its first step.

    An epoch is the recipe's `train.max_steps` steps, each of `train.batch_size` samples, which the Trainer's devices
    and `accumulate_grad_batches` share. A later epoch has new samples.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.data = config, TrainingData(config.data, config.seed)
        prompts = self.data.prompts if config.model.prompt_aware else []
        self.usage = Usage(prompts, self.data.working_size, config.data.zoom)

    def train_dataloader(self) -> DataLoader[Any]:
        rank, ranks = self._place()
        passes, step = (self.trainer.accumulate_grad_batches, self.trainer.global_step) if self.trainer else (1, 0)
        if rank_batch(self.config, ranks) % passes:
            raise InputError(f"accumulate_grad_batches={passes} must divide each device's share of train.batch_size.")
        warnings.filterwarnings("ignore", ".*your dataloader is not resumable")  # `Positions` resumes it.
        return self._loader(
            partial(_examples, self.data.stream), Positions(self.config.train, rank, ranks, passes, step)
        )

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
    """Step s trains on positions [s * B, (s + 1) * B) of the stream, however ranks and passes divide them.

    Lightning leaves a `DistributedSampler` as it is, and tells it the epoch.
    """

    def __init__(self, train: TrainConfig, rank: int, ranks: int, passes: int, first_step: int) -> None:
        super().__init__(range(train.max_steps * ranks * passes), ranks, rank)  # type: ignore[arg-type]
        self.train, self.passes, self.first_step = train, passes, first_step

    def __iter__(self) -> Iterator[range]:
        share = self.train.batch_size // self.num_replicas
        for step in itertools.count(max(self.first_step, self.epoch * self.train.max_steps)):
            start, length = step * self.train.batch_size + self.rank * share, share // self.passes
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
