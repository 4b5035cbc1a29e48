"""Calling SLURM's own commands."""

import os
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from pacsrnet.errors import InputError
from pacsrnet.launch.resources import MEMORY

_VARIABLES = {
    "--array": ("SBATCH_ARRAY_INX",),
    "--cpus-per-task": ("SBATCH_CPUS_PER_GPU",),
    "--gres": ("SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK"),
    **dict.fromkeys(MEMORY, ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")),
    "--time": ("SBATCH_TIMELIMIT",),
}
"""The variables that set or contradict an option, where they are not simply SBATCH_ and its name."""
_OF_THE_PARENT_JOB = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU")
"""Submitted from inside another job, srun would inherit one of these beside its own, and refuse the pair."""


def _answer(*command: str) -> list[str]:
    """The lines that a query prints. There are none without SLURM."""
    if not shutil.which(command[0]):
        return []
    return subprocess.run([*command, "--noheader"], capture_output=True, text=True).stdout.splitlines()


def queued_jobs() -> dict[str, str]:
    """The state of each of the user's jobs, with an array's tasks as 123_4. One just cancelled does not count."""
    states = dict(map(str.split, _answer("squeue", "--me", "--array", "--format=%i %T")))
    return {job: state for job, state in states.items() if state != "COMPLETING"}


def default_partition_takes_cpu_jobs() -> bool:
    """Whether there is a default partition, with some nodes that have no GPU."""
    groups = (line.split(maxsplit=1) for line in _answer("sinfo", "--exact", "--format=%P %G"))
    return any(partition.endswith("*") and "gpu" not in resources for partition, resources in groups)


def sbatch(script: str, settled: Collection[str], folder: Path, *options: str) -> str:
    """Submit from `folder`, and return the job's id.

    The environment outranks a script's own lines, so the variables for the `settled` options are taken out of it.
    """
    if not shutil.which("sbatch"):
        raise InputError(
            "There is no sbatch here. Submit from a cluster's login node, or see the script with --dry-run."
        )
    dropped = set(_OF_THE_PARENT_JOB)
    for name in settled:
        dropped.update(_VARIABLES.get(name, ["SBATCH_" + name.lstrip("-").upper().replace("-", "_")]))
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    command = ["sbatch", "--parsable", *options]
    done = subprocess.run(command, input=script, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"sbatch refused the job, which --dry-run shows: {done.stderr.strip()}")
    return done.stdout.strip().split(";")[0]
