"""Sharing this machine's free GPUs, or its cores and memory, among runs."""

import logging
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
import torch

from pacsrnet.config.schema import Config
from pacsrnet.models.config import OUR_PARTS
from pacsrnet.parts import TARGET
from pacsrnet.training.hardware import Hardware, cpu_count, workers_beside_gpu

log = logging.getLogger(__name__)
_BUSY = 0.1
"""A GPU with more of its memory in use is someone else's. A desktop's display takes less."""
_PROCESS_BYTES, _BYTES_PER_FEATURE = 1e9, 4e9 / 256**2
"""On a CPU, the paper-scale network's step on one 256 x 256 sample takes under 4 GB (docs/performance.md)."""


@dataclass(frozen=True)
class Slot:
    """One run's part of the machine."""

    cores: int
    gpus: Sequence[str] = ()

    def environment(self, config: Config) -> dict[str, str]:
        threads = max(1, self.cores // (len(self.gpus) or config.train.devices or 1))
        gpus = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}
        return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(threads), **gpus}

    def overrides(self, config: Config) -> list[str]:
        """Left to itself, each run would start loaders for all the machine's cores."""
        if not self.gpus or config.train.workers is not None:
            return []
        return [f"train.workers={workers_beside_gpu(self.cores // len(self.gpus))}"]

    def __str__(self) -> str:
        return f"{len(self.gpus)} GPU(s)" if self.gpus else f"{self.cores} core(s)"


def _memory_in_use() -> dict[str, float]:
    """The share of each GPU's memory, by its UUID. Asking torch would itself take memory on each."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=uuid,memory.used,memory.total", "--format=csv,noheader,nounits"]
    rows = (line.split(", ") for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines())
    return {row[0]: int(row[1]) / int(row[2]) for row in rows if len(row) == 3 and (row[1] + row[2]).isdecimal()}


def free_gpus(least: int) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. If fewer than `least` are free, that many of the emptiest."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")][:count] if visible else [str(n) for n in range(count)]
    in_use = _memory_in_use() if len(names) > least else {}
    used = {
        name: in_use.get(f"GPU-{torch.cuda.get_device_properties(number).uuid}", 0) if in_use else 0
        for number, name in enumerate(names)
    }
    free = [name for name in names if used[name] < _BUSY]
    chosen = free if len(free) >= least else sorted(names, key=used.__getitem__)[:least]
    if busy := [name for name in names if name not in chosen]:
        log.info("Leaving out GPU %s, which other work is using.", ", ".join(busy))
    return chosen


def _cpu_bytes(config: Config) -> float:
    hardware, ours = Hardware.plan(config), config.model.removal[TARGET] == OUR_PARTS["removal"]
    stride = config.model.stride if ours else 1
    features = hardware.micro_batch * (config.data.size / stride) ** 2
    return hardware.devices * (_PROCESS_BYTES + features * _BYTES_PER_FEATURE)


def share_out(configs: Sequence[Config], most: int | None) -> list[Slot]:
    """As many slots as can be used, since several small runs do more than one wide one. Spare devices widen them."""
    ranks, cores = max(config.train.devices or 1 for config in configs), cpu_count()
    wanted = min(len(configs), most or len(configs))
    if Hardware.plan(configs[0]).accelerator == "cuda":
        gpus = free_gpus(ranks)
        count = max(1, min(wanted, len(gpus) // ranks))
        each = len(gpus) // count
        return [Slot(max(1, cores // count), gpus[n * each : (n + 1) * each]) for n in range(count)]
    threads = os.environ.get("OMP_NUM_THREADS", "")
    by_cores = cores // (ranks * max(1, int(threads) if threads.isdecimal() else 1))
    by_memory = int(psutil.virtual_memory().available // max(map(_cpu_bytes, configs)))
    count = max(1, min(wanted, by_cores, by_memory))
    return [Slot(cores // count)] * count
