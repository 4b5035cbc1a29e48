"""The text of SLURM batch scripts. Every value is quoted for the program that will read it."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from pacsrnet.errors import InputError
from pacsrnet.launch.child import REQUEUE_FLAG
from pacsrnet.launch.job import Job
from pacsrnet.launch.resources import Options
from pacsrnet.launch.runs import Run
from pacsrnet.launch.sweep import Sweep


def _directive(name: str, value: str | None) -> str:
    """sbatch reads these lines itself: it knows double quotes and backslashes, and expands nothing."""
    if not f"{name}{value}".isprintable():
        raise InputError(f"The sbatch option {name!r} holds a line break or another control character.")
    if not re.fullmatch(r"--?[\w-]+", name):
        raise InputError(f"{name!r} is not an sbatch option.")
    if value is None:
        return f"#SBATCH {name}"
    quoted = value if re.fullmatch(r"[\w%@:.,/+-]+", value) else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH {name}{'=' if name.startswith('--') else ' '}{quoted}"


@dataclass(frozen=True)
class Script:
    job: Job
    options: Options
    body: str
    settled: Sequence[str]
    """Options that the user's SBATCH_ variables must neither change nor add."""

    @property
    def text(self) -> str:
        directives = "\n".join(_directive(*option) for option in self.options.items())
        setup = f"source {shlex.quote(str(self.job.path / 'setup.sh'))} || exit\n" if self.job.setup else ""
        return f"""#!/bin/bash
{directives}

cd {shlex.quote(str(self.job.working_directory))} # Where it was submitted, for the sake of relative paths.
{setup}# This folder holds the source and the configuration as they were at submission.
job={shlex.quote(str(self.job.path))}
export PYTHONPATH="$job/source${{PYTHONPATH:+:$PYTHONPATH}}" PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1
python={shlex.quote(sys.executable)}

{self.body}"""


def _array(name: str, values: Sequence[object]) -> str:
    return "\n".join([f"{name}=(", *(f"  {shlex.quote(str(value))}" for value in values), ")"])


def training_body(job: Job, runs: Sequence[Run], array: bool) -> str:
    """For one run, or for an array with a task per run."""
    return f"""{_array("configs", [job.config_file(run) for run in runs])}
{_array("options", [shlex.join(run.options) for run in runs])}
{_array("folders", [run.folder.path.resolve() for run in runs])}
task={"$SLURM_ARRAY_TASK_ID" if array else "0"}

trap : USR1 # The warning of the time limit is for the ranks, which save and then make this file.
export {REQUEUE_FLAG}="$job/requeue-$SLURM_JOB_ID"
rm -f "${REQUEUE_FLAG}"
export OMP_NUM_THREADS=${{OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}}
# Rank 0 scores the test split after the others have ended, so a site's WaitTime must not apply.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 --wait=0 \\
  "$python" -m pacsrnet train "${{configs[task]}}" --run-dir "${{folders[task]}}" ${{options[task]}}
status=$?
# Ranks that are still starting die of the signal instead.
if [[ -e ${REQUEUE_FLAG} ]] || ((status == 128 + $(kill -l USR1))); then
  exec "$python" -m pacsrnet.launch.requeue "${{folders[task]}}" "$job"
fi
exit $status
"""


def table_body(sweep: Sweep) -> str:
    words = [str(sweep.folder.resolve()), *(f"--trust={module}" for module in sweep.modules)]
    return f'"$python" -m pacsrnet compare {shlex.join(words)}\n'
