"""The LightningDataModule: built-in scenes, a folder, or a mix of both."""

import itertools
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from pacsrnet.config.schema import Config
from pacsrnet.data.sample import Sample, Split
from pacsrnet.data.training_data import TrainingData
from pacsrnet.errors import InputError
from pacsrnet.models.weights import Usage
from pacsrnet.training.hardware import loader_workers, rank_batch
from pacsrnet.training.stopping import STOP_SIGNALS

_SCORING_BATCH = 8


class ShadowData(LightningDataModule):
    """Building one checks every file, so bad data stops a run before its first step.

    An epoch is the recipe's `train.max_steps` steps, each of `train.batch_size` samples, which the Trainer's devices
    and `accumulate_grad_batches` share. A later epoch has new samples.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.data = config, TrainingData(config.data, config.seed)
        self.fingerprint = self.data.fingerprint
        prompts = self.data.prompts if config.model.prompt_aware else []
        self.usage = Usage(prompts, self.data.working_size, config.data.zoom)

    def train_dataloader(self) -> DataLoader[Any]:
        rank, ranks = self._place()
        passes, step = (self.trainer.accumulate_grad_batches, self.trainer.global_step) if self.trainer else (1, 0)
        share, rest = divmod(rank_batch(self.config, ranks), passes)
        if rest:
            raise InputError(f"accumulate_grad_batches={passes} must divide each device's share of train.batch_size.")
        warnings.filterwarnings("ignore", ".*your dataloader is not resumable")  # `Positions` resumes it.
        return DataLoader(
            self.data.stream,
            batch_size=share,
            sampler=Positions(self.config, rank, ranks, first_step=step),
            collate_fn=self.data.collate,
            pin_memory=self._on_gpu(),
            **self._workers(),
        )

    def val_dataloader(self) -> DataLoader[Any]:
        most = self.config.data.validation_samples
        spread = [np.linspace(0, len(split) - 1, min(most or len(split), len(split))) for split in self.data.validation]
        chosen = zip(self.data.validation, spread, strict=True)
        return self._scoring_loader([(split, round(index)) for split, indices in chosen for index in indices])

    def test_dataloader(self) -> DataLoader[Any]:
        split = self.data.test.samples
        return self._scoring_loader([(split, index) for index in range(len(split))])

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Lists of samples stay on the host, where the evaluator draws their prompts."""
        return batch if isinstance(batch, list) else super().transfer_batch_to_device(batch, device, dataloader_idx)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return batch if isinstance(batch, list) else self.data.on_device(batch)

    def _scoring_loader(self, chosen: Sequence[tuple[Split, int]]) -> DataLoader[Any]:
        rank, ranks = self._place()
        batches = _Batches(chosen, ranks)
        sampler: DistributedSampler[int] = DistributedSampler(batches, ranks, rank, shuffle=False)
        return DataLoader(batches, batch_size=None, sampler=sampler, collate_fn=list, **self._workers())

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    def _workers(self) -> dict[str, Any]:
        count = loader_workers(self.config, self.trainer.num_devices if self.trainer else 1, self._on_gpu())
        # Python 3.14 would start them from a fork server, which a signal to the job kills before the run has saved.
        context = "fork" if count and sys.platform == "linux" else None
        return {"num_workers": count, "worker_init_fn": _start_worker, "multiprocessing_context": context}


class Positions(DistributedSampler[int]):
    """Step s trains on positions [s * B, (s + 1) * B) of the stream, however ranks and passes divide them.

    Lightning leaves a `DistributedSampler` as it is, and tells it the epoch.
    """

    def __init__(self, config: Config, rank: int, ranks: int, first_step: int) -> None:
        self.steps, self.batch_size, self.first_step = config.train.max_steps, config.train.batch_size, first_step
        super().__init__(range(self.steps * self.batch_size), ranks, rank)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[int]:
        share = self.batch_size // self.num_replicas
        for step in itertools.count(max(self.first_step, self.epoch * self.steps)):
            start = step * self.batch_size + self.rank * share
            yield from range(start, start + share)


class _Batches(Dataset[list[Sample]]):
    """Each sample once, in a number of batches that the ranks can share equally. The last ones may be empty."""

    def __init__(self, chosen: Sequence[tuple[Split, int]], ranks: int) -> None:
        self.chosen, self.count = chosen, ranks * -(-len(chosen) // (ranks * _SCORING_BATCH))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> list[Sample]:
        return [split[place] for split, place in self.chosen[index * _SCORING_BATCH : (index + 1) * _SCORING_BATCH]]


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    for number in STOP_SIGNALS:  # They reach every process of a job. The rank saves first, then ends its workers.
        signal.signal(number, signal.SIG_IGN)
