"""What to ask SLURM for: our options and the user's, merged into one set for each kind of job."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pacsrnet.errors import InputError

Options = dict[str, str | None]
"""sbatch's options by name, dashes included. A flag has the value None."""

_TIME = "24:00:00"
_WARNING_SECONDS = 180
_LONG_NAMES = {
    **{"-A": "--account", "-a": "--array", "-C": "--constraint", "-c": "--cpus-per-task", "-d": "--dependency"},
    **{"-G": "--gpus", "-J": "--job-name", "-M": "--clusters", "-N": "--nodes", "-n": "--ntasks", "-o": "--output"},
    **{"-p": "--partition", "-q": "--qos", "-t": "--time", "-x": "--exclude"},
}
_RANK_LAYOUT = ("--nodes", "--ntasks", "--ntasks-per-node", "--ntasks-per-gpu", "--gpus-per-task")
MEMORY = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
"""sbatch takes only one of these."""
_ANYWHERE = (
    *("--account", "--clusters", "--comment", "--container", "--export", "--get-user-env", "--licenses"),
    *("--mail-type", "--mail-user", "--wckey"),
)
"""The options that say whose a job is and how it starts, and so hold in any partition."""
PLACE = ("--partition", "--qos", "--constraint", "--reservation", "--exclude")


def _parsed(option: str) -> tuple[str, str | None]:
    if not option.startswith("-"):
        raise InputError(f"--sbatch takes one of sbatch's options, as in --sbatch=--qos=long, not {option!r}.")
    if not option.startswith("--"):
        return _LONG_NAMES.get(option[:2], option[:2]), option[2:].lstrip(" =") or None
    name, *value = re.split(r"[= ]", option, maxsplit=1)
    return name, value[0] if value else None


def _minutes(time: str) -> float:
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise InputError(f"--time {time!r} is not a SLURM time, such as 90, 24:00:00 or 2-12:00:00.")
    days, _, clock = time.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
    return int(days or 0) * 1440 + sum(part * unit for part, unit in zip(parts, units, strict=False))


@dataclass(frozen=True)
class Resources:
    nodes: int
    gpus: int
    """Per node."""
    gpu_type: str | None
    cpus: int | None
    """Per rank."""
    mem: str | None
    time: str | None
    partition: str | None
    table_partition: str | None
    account: str | None
    parallel: int | None
    """The most tasks of an array that may run at once."""
    setup: Path | None
    sbatch: Sequence[str]

    def __post_init__(self) -> None:
        if self.setup and not self.setup.is_file():
            raise InputError(f"The --setup file {self.setup} does not exist.")
        if self.mem and not re.fullmatch(r"\d+([KMGT]B?)?", self.mem, re.IGNORECASE):
            raise InputError(f"--mem {self.mem!r} is not a SLURM size, such as 64G.")
        given = self.given()
        if taken := [name for name in _RANK_LAYOUT if name in given]:
            raise InputError(
                f"--sbatch={taken[0]} would change the ranks behind the run's back. "
                "Use --nodes and --gpus: each GPU gets one rank."
            )
        if len(memory := [name for name in MEMORY if name in given]) > 1:
            raise InputError(f"SLURM takes only one of {' and '.join(memory)}.")
        name, _, count = self._gpu_request()
        if count != self.gpus * (self.nodes if name == "--gpus" else 1):
            raise InputError(
                f"--sbatch={name}={given[name]} disagrees with --gpus {self.gpus} on each of {self.nodes} node(s). "
                "Name the GPUs once, as in --gpus a100:2."
            )

    def given(self) -> Options:
        """What the user asked for. It takes the place of our defaults."""
        named = {
            "--cpus-per-task": self.cpus,
            "--mem": self.mem,
            "--time": self.time,
            "--partition": self.partition,
            "--account": self.account,
        }
        given: Options = {name: str(value) for name, value in named.items() if value}
        given |= dict(map(_parsed, self.sbatch))
        if "--cpus-per-gpu" in given:  # The same thing with a rank per GPU, but sbatch takes only one of the two.
            given["--cpus-per-task"] = given.pop("--cpus-per-gpu")
        return given

    def _gpu_request(self) -> tuple[str, str | None, int]:
        """The user's own option for GPUs ("" if there is none), their type and their number."""
        given = self.given()
        for name in ("--gres", "--gpus-per-node", "--gpus"):
            for entry in (given.get(name) or "").split(","):
                words = entry.split(":")
                if entry and (name != "--gres" or words.pop(0) == "gpu"):
                    count = int(words.pop()) if words and words[-1].isdecimal() else 1
                    return name, ":".join(words) or None, count
        return "", self.gpu_type, self.gpus

    def _gres(self, count: int) -> str:
        return ":".join(filter(None, ["gpu", self._gpu_request()[1], str(count)]))

    @property
    def minutes(self) -> float:
        """Per attempt. 0 is no limit."""
        return _minutes(self.given().get("--time") or _TIME)

    def for_training(self, ranks_per_node: int, tasks: int | None) -> Options:
        """For one run or, with `tasks`, an array of them."""
        given = self.given()
        if tasks is None and "--array" in given:
            raise InputError("--sbatch=--array would train one run many times. `submit sweep` makes an array.")
        # SLURM may signal a minute early, so a short job gets a short warning, or it would never train.
        warning = min(_WARNING_SECONDS, max(1, round(self.minutes * 15))) if self.minutes else _WARNING_SECONDS
        ours: Options = {
            "--nodes": str(self.nodes),
            "--ntasks-per-node": str(ranks_per_node),
            "--cpus-per-task": "8" if self.gpus else "2",
            "--time": _TIME,
            "--output": "slurm-%A_%a.log" if tasks else "slurm-%j.log",
            "--open-mode": "append",
            "--requeue": None,
            "--signal": f"USR1@{warning}",
        }
        if self.gpus and not self._gpu_request()[0]:
            given["--gres"] = ",".join(filter(None, [self._gres(self.gpus), given.get("--gres")]))
        if self.gpus and given.keys().isdisjoint(MEMORY):
            ours["--mem"] = f"{16 * self.gpus}G"
        if tasks:
            ours["--array"] = f"0-{tasks - 1}" + (f"%{self.parallel}" if self.parallel else "")
        return ours | given

    def for_table(self, beside_runs: bool) -> Options:
        """For the small job that ends a sweep. Beside the runs it takes one GPU, as many sites demand there."""
        kept = _ANYWHERE + PLACE * beside_runs
        options: Options = {
            "--ntasks": "1",
            "--cpus-per-task": "1",
            "--mem": "8G",
            "--time": str(min(60, round(self.minutes)) or 60),
            "--output": "slurm-table-%j.log",
        }
        if beside_runs and self.gpus:
            options["--gres"] = self._gres(1)
        if self.table_partition:
            options["--partition"] = self.table_partition
        return options | {name: value for name, value in self.given().items() if name in kept}
