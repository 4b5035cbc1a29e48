"""A sweep's ending: read its runs, write their table, log it, and name what failed."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pacsrnet.errors import InputError, RunError, listed
from pacsrnet.files import read_json
from pacsrnet.launch.plan import Plan
from pacsrnet.launch.status import last_error
from pacsrnet.reporting.comparison import write_comparison, write_side_by_side
from pacsrnet.training.run_folder import RunFolder
from pacsrnet.training.tracking import tracking

log = logging.getLogger(__name__)
_SIDE_TABLES = ("-masks", "-clicks")
"""They are written, but not printed."""


def compare_sweep(folder: Path, trust: Sequence[str] = ()) -> None:
    """`trust` names the user's modules that the figure of a table of methods may import."""
    plan = Plan.read(folder)
    results: dict[str, dict[int, Any]] = {}
    shown: dict[str, Path] = {}
    failures = [f"{name} failed: {reason}" for name, reason in plan.invalid.items()]
    for entry in plan.runs:
        run, label = RunFolder(folder / entry.folder), f"{entry.variant}, seed {entry.seed},"
        if not (entry.trained or run.finished):
            continue
        seeds = results.setdefault(entry.variant, {})
        if not run.finished:
            failures.append(f"{label} failed: {last_error(run) or 'it did not finish.'}")
        elif run.record()["settings"]["data"] != entry.data:
            failures.append(f"{label} is left out: it trained on other data than the sweep was planned with.")
        else:
            seeds[entry.seed] = read_json(run.metrics_file)
            shown.setdefault(entry.variant, run.path)
    results |= {name: {} for name in plan.invalid}

    name = "ablation" if plan.kind == "ablation" else "sweep"
    tables = write_comparison(folder, name, results, plan.kind, [*plan.notes, *failures])
    pictures = {"ablation/differences": folder / "ablation.png"} if plan.kind == "ablation" else {}
    if plan.kind == "methods" and shown:
        try:
            write_side_by_side(folder, name, shown, trust)
            pictures = {"side_by_side": folder / f"{name}-side-by-side.png"}
        except InputError as error:
            log.warning("There is no side-by-side figure: %s", error)
    with tracking(folder, plan.wandb, name="comparison", job_type="comparison") as logger:
        for table in tables:
            logger.table(table.name, table.records())
        for key, picture in pictures.items():
            logger.picture(0, key, str(picture))
    log.info("\n%s", "\n".join(table.text() for table in tables if not table.name.endswith(_SIDE_TABLES)))
    figures = "".join(f", and {picture.name}" for picture in pictures.values())
    log.info("Wrote %s, .tex and .csv%s.", folder / f"{name}.md", figures)
    if failures:
        raise RunError(f"The table is incomplete:{listed(failures, len(failures))}")
