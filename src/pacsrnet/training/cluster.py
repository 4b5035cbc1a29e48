"""Who started this process: a shell, Lightning's own launcher, srun or torchrun."""

import os
import re
from contextlib import suppress

import psutil

from pacsrnet.errors import InputError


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
