"""Batch scripts, in which every value is quoted for the program that will read it, and SLURM's own commands."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from pacsrnet.errors import InputError
from pacsrnet.files import write_text
from pacsrnet.launch.freeze import Launch
from pacsrnet.launch.slurm.resources import MEMORY, Options

log = logging.getLogger(__name__)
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


def _directive(name: str, value: str | None) -> str:
    """sbatch reads these lines itself: it knows double quotes and backslashes, and expands nothing."""
    if not f"{name}{value}".isprintable():
        raise InputError(f"The sbatch option {name!r} holds a line break or another control character.")
    if not re.fullmatch(r"--?[\w-]+", name):
        raise InputError(f"{name!r} is not an sbatch option.")
    if value is None:
        return name
    quoted = value if re.fullmatch(r"[\w%@:.,/+-]+", value) else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"{name}{'=' if name.startswith('--') else ' '}{quoted}"


@dataclass(frozen=True)
class Script:
    name: str
    """Of its file, and of its template beside this module."""
    job: Launch
    options: Options
    settled: Sequence[str]
    """Options that the user's SBATCH_ variables must neither change nor add."""
    values: Mapping[str, object]
    """For the template."""

    @property
    def text(self) -> str:
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), trim_blocks=True)
        templates.filters["quote"] = lambda value: shlex.quote(str(value))
        directives = [_directive(*option) for option in self.options.items()]
        template = templates.get_template(f"{self.name}.jinja")
        return template.render(self.values, directives=directives, job=self.job, python=sys.executable)

    def tried(self) -> "Script":
        self._sbatch(Path(), "--test-only")
        return self

    def queue(self, *options: str) -> str:
        """Returns the job's id."""
        write_text(self.job.path / self.name, self.text)
        number = self._sbatch(self.job.path, *options).split(";")[0]
        log.info("Submitted batch job %s: %s", number, self.job.path / self.name)
        return number

    def _sbatch(self, folder: Path, *options: str) -> str:
        """The environment outranks a script's own lines, so the variables for the `settled` options are taken out."""
        if not shutil.which("sbatch"):
            raise InputError("There is no sbatch here. Submit from a login node, or see the script with --dry-run.")
        dropped = set(_OF_THE_PARENT_JOB)
        for name in self.settled:
            dropped.update(_VARIABLES.get(name, ["SBATCH_" + name.lstrip("-").upper().replace("-", "_")]))
        environment = {name: value for name, value in os.environ.items() if name not in dropped}
        command = ["sbatch", "--parsable", *options]
        done = subprocess.run(command, input=self.text, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"sbatch refused the job, which --dry-run shows: {done.stderr.strip()}")
        return done.stdout.strip()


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
