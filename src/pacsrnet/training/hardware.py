"""Who started this process, and how a global batch is laid out on its devices. None of it changes what is learnt."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass

import psutil
import torch

from pacsrnet.config.schema import Config
from pacsrnet.devices import gpu_problem
from pacsrnet.errors import InputError

_CPU_ACTIVATIONS = 2**21
"""Finest-scale features per pass on a CPU: one paper-scale sample, or a small model's whole batch."""


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def rank_batch(config: Config, ranks: int) -> int:
    if config.train.batch_size % ranks:
        raise InputError(
            f"train.batch_size={config.train.batch_size} is the global batch, and {ranks} devices cannot share it "
            f"equally. Use a multiple of {ranks}, or another number of devices (train.devices)."
        )
    return config.train.batch_size // ranks


def workers_beside_gpu(cores: int) -> int:
    """Loader processes for a rank with this many cores, one of which is its own."""
    return min(8, max(1, cores - 1))


def loader_workers(config: Config, devices: int, on_gpu: bool) -> int:
    """Per rank. On a CPU they would only compete with the network."""
    if config.train.workers is not None:
        return config.train.workers
    cores = int(os.environ["SLURM_CPUS_PER_TASK"]) if under_srun() and "SLURM_CPUS_PER_TASK" in os.environ else 0
    return workers_beside_gpu(cores or cpu_count() // devices) if on_gpu else 0


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    devices: int
    """Per node."""
    nodes: int
    precision: str
    micro_batch: int
    accumulation: int
    on_trial: bool = False
    """Whether a trial on each rank's GPU is yet to cut the batch into passes. Planning opens no CUDA context."""

    @classmethod
    def plan(cls, config: Config) -> "Hardware":
        train, gpus = config.train, torch.cuda.device_count()
        on_gpu = train.accelerator == "cuda" or (train.accelerator == "auto" and gpus > 0)
        sharing = [n for n in range(1, gpus + 1) if train.batch_size % (n * train.nodes) == 0]
        devices = train.devices or (max(sharing, default=1) if on_gpu else 1)
        if on_gpu and gpus < devices:
            hint = " Under SLURM, ask for GPUs with --gres=gpu:N, not --gpus-per-task." if under_srun() else ""
            raise InputError(f"This run asks for {devices} GPU(s) per node, but torch finds {gpus}.{hint}")
        if on_gpu and (problem := gpu_problem()):
            raise InputError(f"{problem}\nOr train on the CPU, with train.accelerator=cpu.")
        check_tasks(devices, train.nodes)
        share, precision = rank_batch(config, devices * train.nodes), train.precision
        if precision == "auto":
            half = on_gpu and ("bf16" if torch.cuda.get_device_capability()[0] >= 8 else "16")
            precision = f"{half}-mixed" if half else "32-true"

        features = (config.data.size // config.model.stride) ** 2 * config.model.removal_widths[0]
        most = train.device_batch_size or (share if on_gpu else max(1, _CPU_ACTIVATIONS // features))
        micro_batch = max(n for n in range(1, min(most, share) + 1) if share % n == 0)
        passes = micro_batch, share // micro_batch, on_gpu and not train.device_batch_size
        return cls("cuda" if on_gpu else "cpu", devices, train.nodes, precision, *passes)

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes

    def __str__(self) -> str:
        kind = torch.cuda.get_device_name() if self.accelerator == "cuda" else "CPU"
        samples = self.micro_batch if self.on_trial else f"{self.accumulation} x {self.micro_batch}"
        return f"{self.ranks} x {kind}, {self.precision}, {samples} samples each per step"


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def under_srun() -> bool:
    """Whether SLURM started one process per rank. In a shell inside a job, Lightning starts them."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not _in_job_shell()


def _in_job_shell() -> bool:
    """`srun --pty bash` counts several tasks, but only the first is a shell at which someone types."""
    hinted = "SLURM_PTY_PORT" in os.environ or os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    if not hinted or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    with suppress(KeyError, psutil.Error):  # An srun from that shell inherits the hints, but not the terminal.
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.pid != os.getpid() and task.terminal() is not None
    return True


def global_rank() -> int:
    """This process's rank, before Lightning has started."""
    names = ("RANK",) if under_torchrun() else ("SLURM_PROCID",) if under_srun() else ("LOCAL_RANK",)
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def check_tasks(devices: int, nodes: int) -> None:
    """Refuse processes that are not one per rank: each would train alone, or wait for ranks that never come."""
    if under_torchrun():
        launcher, tasks = "torchrun", int(os.environ["WORLD_SIZE"])
        per_node = {int(os.environ.get("LOCAL_WORLD_SIZE", tasks))}
    elif under_srun():
        launcher, tasks = "srun", int(os.environ["SLURM_STEP_NUM_TASKS"])
        even = tasks // int(os.environ.get("SLURM_STEP_NUM_NODES") or os.environ.get("SLURM_NNODES", "1"))
        listed = re.sub(r"\(x\d+\)", "", os.environ.get("SLURM_STEP_TASKS_PER_NODE", str(even)))  # As in 2(x3),1
        per_node = set(map(int, listed.split(",")))
    elif nodes > 1:
        raise InputError("train.nodes needs a process on each node: use `pacsrnet submit`, srun or torchrun.")
    else:
        return
    if tasks != devices * nodes or per_node != {devices}:
        each = max(per_node)
        way_out = f"Set train.devices={each} train.nodes={tasks // each}"
        raise InputError(
            f"{launcher} started {tasks} tasks, but train.devices x train.nodes is {devices} x {nodes}. "
            f"{way_out if len(per_node) == 1 else 'Give each node equally many with --ntasks-per-node'}. "
            "Every task must see all of its node's GPUs, so ask for them with --gres=gpu:N, not --gpus-per-task."
        )
