"""The text of SLURM batch scripts. Every value is quoted for the program that will read it."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pacsrnet.errors import InputError
from pacsrnet.launch.requeue import REQUEUE_FLAG

_WARNING_SECONDS = 180


@dataclass(frozen=True)
class Resources:
    nodes: int
    gpus: int
    """Per node."""
    cpus: int | None
    """Per rank."""
    mem: str | None
    time: str
    partition: str | None
    account: str | None
    setup: Path | None
    sbatch: Sequence[str]

    def __post_init__(self) -> None:
        if self.setup and not self.setup.is_file():
            raise InputError(f"The --setup file {self.setup} does not exist.")
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", self.time):
            raise InputError(f"--time {self.time!r} is not a SLURM time, such as 90, 24:00:00 or 2-12:00:00.")
        if self.mem and not re.fullmatch(r"\d+([KMGT]B?)?", self.mem, re.IGNORECASE):
            raise InputError(f"--mem {self.mem!r} is not a SLURM size, such as 64G.")
        for option in self.sbatch:
            if not option.startswith("-"):
                raise InputError(f"--sbatch takes one of sbatch's options, as in --sbatch=--qos=long, not {option!r}.")

    @property
    def minutes(self) -> float:
        days, _, clock = self.time.rpartition("-")
        parts = [int(part) for part in clock.split(":")]
        units = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
        return int(days or 0) * 1440 + sum(part * unit for part, unit in zip(parts, units, strict=False))

    def placement(self) -> list[str]:
        named = {"partition": self.partition, "account": self.account}
        return [f"--{name}={value}" for name, value in named.items() if value] + list(self.sbatch)


def _directive(option: str) -> str:
    """sbatch reads these lines itself: it knows double quotes and backslashes, and expands nothing."""
    if not option.isprintable():
        raise InputError(f"The sbatch option {option!r} holds a line break or another control character.")
    name, *value = re.split(r"[= ]", option, maxsplit=1)
    if not re.fullmatch(r"--?[\w:.,-]+", name):
        raise InputError(f"{option!r} is not an sbatch option.")
    if not value:
        return f"#SBATCH {name}"
    plain = re.fullmatch(r"[\w%@:.,/+-]+", value[0])
    quoted = value[0] if plain else '"' + re.sub(r'(["\\])', r"\\\1", value[0]) + '"'
    return f"#SBATCH {name}{'=' if name.startswith('--') else ' '}{quoted}"


def _script(name: str, options: Sequence[str], job: Path, resources: Resources, body: str) -> str:
    directives = "\n".join(map(_directive, [f"--job-name={name}", *options, *resources.placement()]))
    setup = "source ./setup.sh || exit\n" if resources.setup else ""
    return f"""#!/bin/bash
{directives}

# This folder holds the source and the configuration as they were at submission.
cd {shlex.quote(str(job))} || exit
{setup}export PYTHONPATH="$PWD/source${{PYTHONPATH:+:$PYTHONPATH}}" PYTHONUNBUFFERED=1
python={shlex.quote(sys.executable)}

{body}"""


def training_script(
    name: str, job: Path, runs: Sequence[tuple[Path, Path]], ranks_per_node: int, resources: Resources, array: bool
) -> str:
    """A job for one run, or an array with a task per run. `runs` holds (configuration, run folder)."""
    cpus = resources.cpus or (8 if resources.gpus else 2)
    memory = resources.mem or (f"{16 * resources.gpus}G" if resources.gpus else None)
    # SLURM may signal a minute early, so a short job gets a short warning, or it would never train.
    warning = min(_WARNING_SECONDS, max(1, round(resources.minutes * 15))) if resources.minutes else _WARNING_SECONDS
    options = [
        f"--nodes={resources.nodes}",
        f"--ntasks-per-node={ranks_per_node}",
        f"--cpus-per-task={cpus}",
        *([f"--gres=gpu:{resources.gpus}"] if resources.gpus else []),
        *([f"--mem={memory}"] if memory else []),
        f"--time={resources.time}",
        *([f"--array=0-{len(runs) - 1}"] if array else []),
        f"--output=slurm-{'%A_%a' if array else '%j'}.log",
        "--open-mode=append",
        "--requeue",
        f"--signal=USR1@{warning}",
    ]
    configs, folders = ("".join(f"  {shlex.quote(str(path))}\n" for path in paths) for paths in zip(*runs, strict=True))
    body = f"""configs=(
{configs})
folders=(
{folders})
task={"$SLURM_ARRAY_TASK_ID" if array else "0"}

trap : USR1 # The warning of the time limit is for the ranks, which save and then make this file.
export {REQUEUE_FLAG}="$PWD/requeue-$SLURM_JOB_ID"
rm -f "${REQUEUE_FLAG}"
export OMP_NUM_THREADS=${{OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}}
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \\
  "$python" -m pacsrnet train "${{configs[task]}}" --run-dir "${{folders[task]}}"
status=$?
# Ranks that are still starting die of the signal instead.
if [[ -e ${REQUEUE_FLAG} ]] || ((status == 128 + $(kill -l USR1))); then
  exec "$python" -m pacsrnet.launch.requeue "${{folders[task]}}"
fi
exit $status
"""
    return _script(name, options, job, resources, body)


def table_script(name: str, job: Path, resources: Resources) -> str:
    options = [
        "--ntasks=1",
        "--cpus-per-task=1",
        "--mem=4G",
        f"--time={min(20, round(resources.minutes)) or 20}",
        "--output=slurm-table-%j.log",
    ]
    return _script(f"{name}-table", options, job, resources, '"$python" -m pacsrnet compare sweep.json\n')
