"""How a global batch is laid out on the devices at hand. Nothing here changes what a run learns from."""

import os
from dataclasses import dataclass

import torch

from pacsrnet.config.schema import Config
from pacsrnet.errors import InputError

_CPU_ACTIVATIONS = 2**21
"""Finest-scale features per pass on a CPU: one paper-scale sample, or a small model's whole batch."""


def global_rank() -> int:
    """This process's rank, before Lightning has started: from torchrun, Lightning's own launcher, or srun."""
    names = ("RANK", "LOCAL_RANK", *(("SLURM_PROCID",) if under_srun() else ()))
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def under_srun() -> bool:
    """Whether SLURM started one process per rank. In a shell inside a job, Lightning starts them."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def rank_batch(config: Config, ranks: int) -> int:
    if config.train.batch_size % ranks:
        raise InputError(
            f"train.batch_size={config.train.batch_size} is the global batch, and {ranks} devices cannot share it "
            f"equally. Use a multiple of {ranks}, or another number of devices (train.devices)."
        )
    return config.train.batch_size // ranks


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    devices: int
    """Per node."""
    nodes: int
    precision: str
    micro_batch: int
    accumulation: int
    workers: int

    @classmethod
    def plan(cls, config: Config) -> "Hardware":
        train, gpus = config.train, torch.cuda.device_count()
        on_gpu = train.accelerator == "cuda" or (train.accelerator == "auto" and gpus > 0)
        if on_gpu and gpus < (train.devices or 1):
            raise InputError(f"This run asks for {train.devices or 1} GPU(s) per node, but torch finds {gpus}.")
        sharing = [n for n in range(1, gpus + 1) if train.batch_size % (n * train.nodes) == 0]
        devices = train.devices or (max(sharing, default=1) if on_gpu else 1)
        share = rank_batch(config, devices * train.nodes)

        features = (config.data.size // config.model.stride) ** 2 * config.model.removal_widths[0]
        most = train.device_batch_size or (share if on_gpu else max(1, _CPU_ACTIVATIONS // features))
        micro_batch = max(n for n in range(1, min(most, share) + 1) if share % n == 0)
        precision = train.precision
        if precision == "auto":
            half = on_gpu and ("bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "16")
            precision = f"{half}-mixed" if half else "32-true"
        cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 0)) or cpu_count() // devices
        workers = train.workers if train.workers is not None else min(8, max(1, cores - 1)) if on_gpu else 0
        return cls(
            "cuda" if on_gpu else "cpu", devices, train.nodes, precision, micro_batch, share // micro_batch, workers
        )

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes

    def __str__(self) -> str:
        kind = torch.cuda.get_device_name() if self.accelerator == "cuda" else "CPU"
        return (
            f"{self.ranks} x {kind}, {self.precision}, {self.accumulation} x {self.micro_batch} samples each per step"
        )
