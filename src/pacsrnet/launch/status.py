"""Where each run stands, read from its folder and from SLURM's queue."""

import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from statistics import median

import yaml

from pacsrnet.errors import InputError
from pacsrnet.files import read_text
from pacsrnet.launch.grid import PLAN_FILE, Plan
from pacsrnet.launch.slurm.sbatch import queued_jobs
from pacsrnet.reporting.table import Column, Number, Row, Table
from pacsrnet.runs.run import Run


def progress(run: Run) -> tuple[int, float | None, float | None]:
    """Its step, the seconds of training left at its recent speed, and its best validation PSNR."""
    history, settings = run.history(), run.record().get("settings", {})
    step = max((row["step"] for rows in history.values() for row in rows), default=0)
    speeds = [row["samples_per_second"] for row in history["train"][-10:] if row.get("samples_per_second")]
    left = (settings["train.max_steps"] - step) * settings["train.batch_size"] / median(speeds) if speeds else None
    return step, left, max((row["psnr"] for row in history["validation"] if "psnr" in row), default=None)


def _duration(seconds: float) -> str:
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= least * length:
            return f"{seconds / length:.{unit != 'min':d}f} {unit}"
    return f"{seconds:.0f} s"


def _find_runs(folder: Path) -> dict[Path, str]:
    """Every run under `folder`, and those that its sweeps have yet to start, each with its name."""
    named: dict[Path, str] = {}
    for name, inside, files in os.walk(folder):
        place = Path(name)
        inside[:] = sorted(set(inside) - {"jobs", "wandb"} if PLAN_FILE in files else inside)
        if PLAN_FILE in files:
            named |= {place / run.folder: f"{run.variant}, seed {run.seed}" for run in Plan.read(place).runs}
        elif "run.json" in files or "launch.json" in files:
            inside.clear()
            config = yaml.safe_load(read_text(place / "config.yaml")) if "config.yaml" in files else None
            named.setdefault(place, f"{config['name']}, seed {config['seed']}" if config else "-")
    return named


def _row(run: Run, name: str, queue: Mapping[str, str]) -> tuple[Row, str]:
    """Its cells, and what else there is to say."""
    try:
        record, state, (step, left, best) = run.record(), run.state(queue), progress(run)
    except InputError as error:
        return Row(name, ["damaged", None, None, None, str(run.path)]), str(error)
    steps = f"{step}/{record['settings']['train.max_steps']}" if "settings" in record else None
    time_left = _duration(left) if left and state != "failed" else None
    job = f"job {record['job']}{' has ended' * (record['job'] not in queue)}" if record["job"] else ""
    remark = {"failed": record.get("error"), "finished": ""}.get(state, job)
    return Row(name, [state, steps, time_left, Number(best) if best else None, str(run.path)]), remark or ""


def status_text(folder: Path) -> str:
    if not (runs := _find_runs(folder)):
        raise InputError(f"There are no runs in {folder}. Name a run, a sweep or a folder that holds some.")
    queue = queued_jobs() if any((place / "launch.json").exists() for place in runs) else {}
    rows, remarks = zip(*(_row(Run(place), name, queue) for place, name in runs.items()), strict=True)
    columns = [Column(name, 2) for name in ("State", "Step", "Time left", "Best val PSNR", "Folder")]
    lines = Table("status", "", "Run", columns, rows).text().strip().splitlines()
    return "\n".join(
        line + textwrap.indent(f"\n{more}".rstrip(), "    ") for line, more in zip(lines, ["", *remarks], strict=False)
    )
