"""From a grid to its runs: where each lives, and which rows would teach nothing."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pacsrnet.config.schema import Config
from pacsrnet.errors import InputError, listed
from pacsrnet.files import digest
from pacsrnet.launch.grid import Grid, Variant
from pacsrnet.launch.plan import PLAN_FILE, Kind, Plan, PlannedRun
from pacsrnet.launch.runs import Run, check_code, check_parts
from pacsrnet.provenance import Code
from pacsrnet.training.code import run_code
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.run import OtherCode
from pacsrnet.training.run_folder import RunFolder, identity, run_id, settings_hash

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    command: str
    folder: Path
    runs: list[Run]
    """Those to train. Seed by seed, so that a table can be made early."""
    kept: list[Run]
    """Those of rows that were not asked for this time, which the table shows if they have finished."""
    plan: Plan

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not run.finished]

    @property
    def modules(self) -> list[str]:
        """The user's own, which the runs' weights need."""
        return sorted({module for run in self.runs for module in run.config.outside_modules()})

    def begin(self) -> None:
        for run in self.runs + self.kept:
            run.prepare()
        self.plan.save(self.folder)


@dataclass(frozen=True)
class _Row:
    variant: Variant
    data: ShadowData
    code: Code

    def identity(self, config: Config) -> dict[str, Any]:
        return identity(config, self.data.fingerprint)

    def effect(self) -> dict[str, Any]:
        """All that can tell its results from another row's."""
        config = replace(self.variant.config, seed=0)
        return config.effective_settings() | {key: self.identity(config)[key] for key in ("data", "train.init_from")}


def _checked(grid: Grid) -> tuple[list[_Row], dict[str, str]]:
    """The rows whose data and starting weights are sound, and the ablations whose are not."""
    rows, invalid = [], dict(grid.invalid)
    for variant in grid.variants:
        try:
            check_parts(variant.config)
            rows.append(_Row(variant, ShadowData(variant.config), run_code(variant.config)))
        except InputError as error:
            if grid.command != "ablate" or not rows:
                raise
            invalid |= {variant.label: str(error)} if variant.trained else {}
    return rows, invalid


def _no_effect(variant: Variant, twin: Variant) -> str:
    ours, theirs = variant.config.result_settings(), twin.config.result_settings()
    if idle := [key for key in ours if key != "seed" and ours[key] != theirs.get(key)]:
        return f"{variant.label} trains the same as {twin.label}: {', '.join(idle)} has no effect there."
    return (
        f"{variant.label} trains the same as {twin.label}: "
        "its settings are already so, are overridden, or do not affect results."
    )


def _distinct(rows: list[_Row]) -> tuple[list[_Row], list[str]]:
    """The rows that differ from all before them, and why each of the others is left out."""
    kept: dict[str, _Row] = {}
    reasons = []
    for row in sorted(rows, key=lambda row: not row.variant.trained):
        twin = kept.setdefault(digest([row.effect()]), row)
        if twin is not row and row.variant.trained:
            reasons.append(_no_effect(row.variant, twin.variant))
            if row.variant.asked_for:
                raise InputError(f"Nothing was started. {reasons[-1]}")
    if reasons and sum(row.variant.trained for row in kept.values()) < 2:
        raise InputError(f"There is nothing to compare:{listed(reasons)}")
    labels = {id(row) for row in kept.values()}
    return [row for row in rows if id(row) in labels], [f"Left out: {reason}" for reason in reasons]


def _sweep_id(grid: Grid, first: _Row) -> str:
    """From the first row, so that a sweep with more rows or seeds finds the runs that it has."""
    config = first.variant.config
    keys = {"keys": sorted(grid.keys)} if grid.keys else {}
    return f"{config.recipe}-{settings_hash(first.identity(config) | keys)}"


def _check_same_data(folder: Path, planned: Sequence[PlannedRun]) -> None:
    """Refuse to go on with a sweep whose earlier runs differ from these in their data alone."""
    by_row = {(run.variant, run.seed): run for run in planned}
    for earlier in Plan.read(folder).runs if (folder / PLAN_FILE).is_file() else ():
        settings = RunFolder(folder / earlier.folder).record().get("settings")
        run = by_row.get((earlier.variant, earlier.seed))
        if not (settings and run) or settings["data"] == run.data:
            continue
        if run.folder.endswith(settings_hash(settings | {"data": run.data})):
            raise InputError(
                f"The data is not what {folder / earlier.folder} trained on, so their scores cannot be compared. "
                "Put back what was there, or use another --run-dir."
            )


def plan_sweep(grid: Grid, run_dir: Path | None = None, other_code: OtherCode = "refuse") -> Sweep:
    """Check every row's configuration, data and code. Nothing is written."""
    rows, invalid = _checked(grid)
    rows, notes = _distinct(rows)
    sweep_id = _sweep_id(grid, rows[0])
    folder = run_dir or Path("runs") / grid.command / sweep_id
    wandb = rows[0].variant.config.wandb
    wandb = replace(wandb, group=wandb.group or f"{grid.command}-{sweep_id}")

    runs, kept, planned = list[Run](), list[Run](), []
    for seed in grid.seeds:
        for row in rows:
            variant, config = row.variant, replace(row.variant.config, seed=seed, wandb=wandb)
            settings = row.identity(config)
            place = Path(variant.folder.replace("/", "_"), run_id(config, settings))
            if not variant.trained and not (folder / place).is_dir():
                continue
            choice = "rerun-changed" if other_code == "rerun" and not variant.trained else other_code
            label = f"{variant.label}, seed {seed}"
            run = Run(label, config, RunFolder(folder / place), settings_hash(settings), row.code, choice)
            if choice == "rerun-changed" and not variant.trained and run.rerun:
                notes.append(f"Left out: other code made {run.label}, and it was not asked for again.")
                continue
            planned.append(PlannedRun(variant.label, seed, str(place), row.data.fingerprint, variant.trained))
            (runs if variant.trained else kept).append(run)
    _check_same_data(folder, planned)
    check_code(runs + kept)
    for note in [*dict.fromkeys(note for row in rows for note in row.data.data.notes), *notes]:
        log.warning(note)
    kind: Kind = "ablation" if grid.command == "ablate" else "grid" if grid.keys else "methods"
    return Sweep(grid.command, folder, runs, kept, Plan(kind, planned, invalid, notes, wandb))
