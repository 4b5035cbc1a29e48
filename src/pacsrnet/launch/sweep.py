"""From a grid to its runs, and from those that have finished to its tables."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from pacsrnet.config.schema import Config
from pacsrnet.data.training_data import TrainingData
from pacsrnet.errors import InputError, RunError, listed
from pacsrnet.evaluation.metrics import Added
from pacsrnet.evaluation.scores import Scores
from pacsrnet.files import digest
from pacsrnet.launch.grid import PLAN_FILE, Grid, Plan, PlannedRun, SweepKind, Variant
from pacsrnet.reporting.comparison import write_comparison, write_side_by_side
from pacsrnet.reporting.entries import Entry
from pacsrnet.runs.identity import Identity, settings_hash
from pacsrnet.runs.run import Choice, Run
from pacsrnet.training.datamodule import data_for
from pacsrnet.training.gpu.trial import made_up_batch, seeded_objective
from pacsrnet.training.loggers import tracking
from pacsrnet.training.optimizers import make_optimizer, make_schedule
from pacsrnet.training.start import start_from

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    command: str
    path: Path
    runs: list[Run]
    """Those to train. Seed by seed, so that a table can be made early."""
    kept: list[Run]
    """Those of rows that were not asked for this time, which the table shows if they have finished."""
    plan: Plan

    @property
    def modules(self) -> list[str]:
        """The user's own, which the runs' weights need."""
        return sorted({module for run in self.runs for module in run.config.outside_modules()})

    def prepare(self) -> None:
        for run in self.runs + self.kept:
            if run.state() != "running":
                run.prepare()
        self.plan.save(self.path)


def checked(config: Config, built: dict[str, TrainingData]) -> Identity:
    """Try the starting weights, the loss, the optimiser and the metrics, and check the data unless it is `built`."""
    Added(config.metrics)
    with seeded_objective(config) as objective, torch.no_grad():
        if config.train.init_from:
            start_from(config, objective.network)
        objective(made_up_batch(2))
        if config.parts().keys() & {"train.optimizer", "train.schedule"}:  # Muon's library is slow to import.
            make_schedule(make_optimizer(objective.network, config.train), config.train, config.train.max_steps)
    if (key := repr((config.data, config.model.locates, bool(config.model.removal_takes)))) not in built:
        built[key] = data_for(config)
    return Identity.of(config, built[key])


def check_runs(runs: Sequence[Run]) -> None:
    """Refuse what other code made, unless the user has chosen what to do with it."""
    changed = [str(run.path) for run in runs if run.choice == "refuse" and run.changed_files()]
    try:
        busy = [str(run.path) for run in runs if run.trains_again and run.state() == "running"]
    except InputError as error:
        more = f"\nThe same holds for:{listed(changed[1:])}" if changed[1:] else ""
        raise InputError(f"Nothing was started. {error}{more}") from error
    if busy:
        raise InputError(f"These runs are training now. Stop them before --rerun:{listed(busy)}")


def plan_run(config: Config, run_dir: Path | None, choice: Choice) -> Run:
    """Check one run's configuration, data and code, as its start would."""
    check_runs([run := Run.planned(checked(config, {}), run_dir, choice)])
    return run


def _distinct(rows: list[tuple[Variant, Identity]]) -> tuple[list[tuple[Variant, Identity]], list[str]]:
    """The rows that differ from all before them, and why each of the others is left out."""
    first, reasons = dict[str, Variant](), []
    for variant, identity in sorted(rows, key=lambda row: not row[0].trained):
        keys = variant.config.effective_settings().keys() - {"seed"}
        acting = {key: value for key, value in identity.settings.items() if key in keys}
        effect = digest([acting, identity.data, identity.start])
        if (twin := first.setdefault(effect, variant)) is not variant and variant.trained:
            ours, theirs = variant.config.result_settings(), twin.config.result_settings()
            idle = ", ".join(key for key in ours if key != "seed" and ours[key] != theirs.get(key))
            why = f"{idle} has no effect there" if idle else "its settings are so already, or do not affect results"
            reasons.append(f"{variant.label} trains the same as {twin.label}: {why}.")
            if variant.asked_for:
                raise InputError(f"Nothing was started. {reasons[-1]}")
    if reasons and sum(variant.trained for variant in first.values()) < 2:
        raise InputError(f"There is nothing to compare:{listed(reasons)}")
    return [row for row in rows if id(row[0]) in map(id, first.values())], [f"Left out: {why}" for why in reasons]


def _check_same_data(folder: Path, planned: Sequence[PlannedRun]) -> None:
    """Refuse to go on with a sweep whose earlier runs differ from these in their data alone."""
    for earlier in Plan.read(folder).runs if (folder / PLAN_FILE).is_file() else ():
        settings = Run(folder / earlier.folder).record().get("settings", {})
        same_row = [run for run in planned if settings and (run.variant, run.seed) == (earlier.variant, earlier.seed)]
        for run in same_row:
            if settings["data"] != run.data and run.folder.endswith(settings_hash(settings | {"data": run.data})):
                raise InputError(
                    f"The data is not what {folder / earlier.folder} trained on, so their scores cannot be compared. "
                    "Put back what was there, or use another --run-dir."
                )


def plan_sweep(grid: Grid, run_dir: Path | None = None, choice: Choice = "refuse") -> Sweep:
    """Check every row's configuration, data and code. Nothing is written."""
    rows, invalid, built = list[tuple[Variant, Identity]](), dict(grid.invalid), dict[str, TrainingData]()
    for variant in grid.variants:
        try:
            rows.append((variant, checked(variant.config, built)))
        except InputError as error:
            if grid.command != "ablate" or not rows:
                raise
            invalid |= {variant.label: str(error)} if variant.trained else {}
    rows, notes = _distinct(rows)
    first = rows[0][1]  # It names the sweep, so that one with more rows or seeds finds the runs that it has.
    name = f"{first.config.recipe}-{settings_hash(first.settings | ({'keys': sorted(grid.keys)} if grid.keys else {}))}"
    folder = run_dir or Path("runs", grid.command, name)
    wandb = replace(first.config.wandb, group=first.config.wandb.group or f"{grid.command}-{name}")

    runs, kept, planned = list[Run](), list[Run](), []
    for seed, (variant, identity) in itertools.product(grid.seeds, rows):
        identity = replace(identity, config=replace(variant.config, seed=seed, wandb=wandb))
        place = Path(variant.folder.replace("/", "_"), identity.folder_name)
        own: Choice = "rerun-changed" if choice == "rerun" and not variant.trained else choice
        run = Run.planned(identity, folder / place, own)
        if not variant.trained and own == "rerun-changed" and run.trains_again:
            notes.append(f"Left out: other code made {run.label}, and it was not asked for again.")
        elif variant.trained or run.path.is_dir():
            planned.append(PlannedRun(variant.label, seed, str(place), identity.data, variant.trained))
            (runs if variant.trained else kept).append(run)
    _check_same_data(folder, planned)
    check_runs(runs + kept)
    for note in [*dict.fromkeys(note for data in built.values() for note in data.notes), *notes]:
        log.warning(note)
    kind: SweepKind = "ablation" if grid.command == "ablate" else "grid" if grid.keys else "methods"
    return Sweep(grid.command, folder, runs, kept, Plan(kind, planned, invalid, notes, wandb))


def compare_sweep(folder: Path, trust: Sequence[str] = ()) -> None:
    """Write and log the tables, and name what failed. `trust` names modules that the figure may import."""
    plan = Plan.read(folder)
    results: dict[str, dict[int, Scores]] = {}
    further: dict[str, dict[str, dict[int, Scores]]] = {}
    shown: dict[str, Path] = {}
    failures = [f"{name} failed: {reason}" for name, reason in plan.invalid.items()]
    for entry in plan.runs:
        run, label = Run(folder / entry.folder), f"{entry.variant}, seed {entry.seed},"
        record, finished = run.record(), run.state() == "finished"
        if not (entry.trained or finished):
            continue
        seeds = results.setdefault(entry.variant, {})
        if not finished:
            failures.append(f"{label} failed: {record.get('error') or 'it did not finish.'}")
        elif record["settings"]["data"] != entry.data:
            failures.append(f"{label} is left out: it trained on other data than the sweep was planned with.")
        else:
            seeds[entry.seed], *others = (each.scores for each in Entry.all_in(run.path))
            for scores in others:
                further.setdefault(scores.test, {}).setdefault(entry.variant, {})[entry.seed] = scores
            shown.setdefault(entry.variant, run.path)
    results |= {name: {} for name in plan.invalid}

    name = "ablation" if plan.kind == "ablation" else "sweep"
    tables = write_comparison(folder, name, results, plan.kind, [*plan.notes, *failures], **further)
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
    log.info("\n%s", "\n".join(table.text() for table in tables if not table.name.endswith(("-masks", "-clicks"))))
    figures = "".join(f", and {picture.name}" for picture in pictures.values())
    log.info("Wrote %s, .tex and .csv%s.", folder / f"{name}.md", figures)
    if failures:
        raise RunError(f"The table is incomplete:{listed(failures, len(failures))}")
