"""Where each run stands, read from its folder and from SLURM's queue."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import yaml

from pacsrnet.errors import InputError
from pacsrnet.files import read_text
from pacsrnet.launch import scheduler
from pacsrnet.launch.child import Ticket
from pacsrnet.launch.plan import PLAN_FILE, Plan
from pacsrnet.training.run_folder import RunFolder

_RECENT = 10
"""How many logged speeds the time left is estimated from."""


def last_error(run: RunFolder) -> str | None:
    """Of the latest attempt, which may have failed before the run could write anything."""
    ticket = Ticket(run.path)
    return ticket.error if ticket.newer_than(run.record_file) else run.record().get("error")


def duration(seconds: float) -> str:
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= least * length:
            return f"{seconds / length:.{unit != 'min':d}f} {unit}"
    return f"{seconds:.0f} s"


@dataclass(frozen=True)
class Progress:
    step: int = 0
    steps: int | None = None
    seconds_left: float | None = None
    """Of training, at its recent speed."""
    best: float | None = None
    """PSNR on validation data."""

    @classmethod
    def of(cls, run: RunFolder) -> "Progress":
        if not (settings := run.record().get("settings")):
            return cls()
        history, steps = run.history(), settings["train.max_steps"]
        step = max((row["step"] for rows in history.values() for row in rows), default=0)
        speeds = [row["samples_per_second"] for row in history["train"][-_RECENT:] if row.get("samples_per_second")]
        left = (steps - step) * settings["train.batch_size"] / median(speeds) if speeds and step < steps else None
        return cls(step, steps, left, max((row["psnr"] for row in history["validation"]), default=None))


def _state(run: RunFolder, queue: Mapping[str, str]) -> tuple[str, str]:
    """A word for it, and what else there is to say."""
    job, error = Ticket(run.path).job, last_error(run)
    if run.finished:
        return "finished", ""
    if job and job in queue:
        return "running" if queue[job] == "RUNNING" else "queued", f"job {job}"
    if run.running:
        return "running", ""
    if error and not error.startswith("Stopped by"):
        return "failed", error
    return "stopped" if run.record() else "not started", f"job {job} has ended" if job else ""


def find_runs(folder: Path) -> Iterator[tuple[RunFolder, str]]:
    """Every run under `folder`, and those that its sweeps have yet to start, each with its name."""
    named: dict[Path, str] = {}
    for name, inside, files in os.walk(folder):
        place = Path(name)
        inside[:] = sorted(set(inside) - {"jobs", "wandb"} if PLAN_FILE in files else inside)
        if PLAN_FILE in files:
            named |= {place / run.folder: f"{run.variant}, seed {run.seed}" for run in Plan.read(place).runs}
        elif "run.json" in files or Ticket.NAME in files:
            inside.clear()
            if place not in named:
                config = yaml.safe_load(read_text(place / "config.yaml")) if "config.yaml" in files else None
                named[place] = f"{config['name']}, seed {config['seed']}" if config else "-"
    return ((RunFolder(place), name) for place, name in named.items())


def status_text(folder: Path) -> str:
    runs = list(find_runs(folder))
    if not runs:
        raise InputError(f"There are no runs in {folder}. Name a run, a sweep or a folder that holds some.")
    queue = scheduler.queued_jobs() if any(Ticket(run.path).job for run, _ in runs) else {}
    lines = [(["Run", "State", "Step", "Time left", "Best val PSNR", "Folder"], "")]
    for run, name in runs:
        try:
            (state, remark), progress = _state(run, queue), Progress.of(run)
        except InputError as error:
            state, remark, progress = "damaged", str(error), Progress()
        step = f"{progress.step}/{progress.steps}" if progress.steps else "-"
        left = duration(progress.seconds_left) if progress.seconds_left and state != "failed" else "-"
        lines.append(
            ([name, state, step, left, f"{progress.best:.2f}" if progress.best else "-", str(run.path)], remark)
        )
    widths = [max(map(len, column)) for column in zip(*(cells for cells, _ in lines), strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, cells, widths)).rstrip() + "".join(f"\n    {line}" for line in remark.splitlines())
        for cells, remark in lines
    )
