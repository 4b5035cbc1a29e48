"""Submitting to SLURM: check everything, freeze the source and the configuration, and queue the scripts."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pacsrnet.errors import InputError, listed
from pacsrnet.files import write_text
from pacsrnet.launch import scheduler
from pacsrnet.launch.child import Ticket
from pacsrnet.launch.job import Job
from pacsrnet.launch.resources import PLACE, Resources
from pacsrnet.launch.runs import Run
from pacsrnet.launch.sbatch import Script, table_body, training_body
from pacsrnet.launch.sweep import Sweep
from pacsrnet.training.hardware import rank_batch

log = logging.getLogger(__name__)
_OF_THE_RUNS = ("--array", "--gres", "--exclusive")


def submit_run(run: Run, resources: Resources, dry_run: bool) -> None:
    if run.finished:
        log.info("This run is finished: %s", run.folder.path)
        if not dry_run:
            run.prepare()
        return
    if not dry_run and _in_queue([run]):
        return
    job = Job.under(run.folder.path, resources.setup)
    runs = _laid_out([run], resources)
    script = _training(job, run.config.name, runs, resources, array=False)
    if dry_run:
        print(script.text)
        return
    _try(script)
    run.prepare()
    job.freeze(runs)
    Ticket(run.folder.path).issue(_queue(script, "train.sbatch"))
    log.info("Logs go to %s, and results to %s.", job.path, run.folder.path)


def submit_sweep(sweep: Sweep, resources: Resources, dry_run: bool) -> None:
    """Queue an array with a task per unfinished run, and a job that then makes the table."""
    if sweep.plan.invalid:
        raise InputError(f"Nothing was queued:{listed([f'{name}: {why}' for name, why in sweep.plan.invalid.items()])}")
    job = Job.under(sweep.folder, resources.setup)
    waiting = {} if dry_run else _in_queue(sweep.unfinished)
    runs = _laid_out([run for run in sweep.unfinished if run.label not in waiting], resources)
    training = _training(job, sweep.command, runs, resources, array=True) if runs else None
    if dry_run:
        print(*(script.text for script in (training, _tables(job, sweep, resources)[0]) if script), sep="\n")
        return
    if training:
        _try(training)
    table = _accepted(_tables(job, sweep, resources))  # A refusal of either script leaves nothing queued.

    sweep.begin()
    job.freeze(runs, sweep.modules)
    awaited = list(waiting.values())
    if training:
        awaited.append(number := _queue(training, "train.sbatch"))
        for task, run in enumerate(runs):
            Ticket(run.folder.path).issue(f"{number}_{task}")
    # The table is made even if a run fails.
    _queue(table, "table.sbatch", *([f"--dependency=afterany:{':'.join(awaited)}"] if awaited else []))
    log.info("Logs go to %s. `pacsrnet status %s` shows the runs.", job.path, sweep.folder)


def _in_queue(runs: Sequence[Run]) -> dict[str, str]:
    """The jobs that an earlier submission has for some of these runs, by the run's label."""
    jobs = {run.label: job for run in runs if (job := Ticket(run.folder.path).job)}
    live = scheduler.queued_jobs() if jobs else {}
    found = {label: job for label, job in jobs.items() if job in live}
    for run in (run for run in runs if run.label in found):
        if run.rerun:
            raise InputError(
                f"{run.label} is in the queue, so it cannot be trained again yet. First: scancel {found[run.label]}"
            )
        log.info("%s is in the queue already, as job %s.", run.label, found[run.label])
    return found


def _laid_out(runs: Sequence[Run], resources: Resources) -> list[Run]:
    """The runs with the job's devices in their settings."""
    placed = []
    for run in runs:
        per_node = resources.gpus or runs[0].config.train.devices or 1
        rank_batch(run.config, per_node * resources.nodes)
        accelerator = "cuda" if resources.gpus else "cpu"
        train = replace(run.config.train, accelerator=accelerator, devices=per_node, nodes=resources.nodes)
        placed.append(replace(run, config=replace(run.config, train=train)))
    return placed


def _training(job: Job, name: str, runs: Sequence[Run], resources: Resources, array: bool) -> Script:
    options = resources.for_training(runs[0].config.train.devices or 1, len(runs) if array else None)
    name = "pacsrnet-" + re.sub(r"[^\w.-]", "_", name)
    return Script(job, {"--job-name": name} | options, training_body(job, runs, array), list(resources.given()))


def _tables(job: Job, sweep: Sweep, resources: Resources) -> list[Script]:
    """The table job in each place that may take it, best first."""
    places = [False] if resources.table_partition else [False, True] if resources.gpus else [True]
    name = {"--job-name": f"pacsrnet-{sweep.command}-table"}
    scripts = []
    for beside_runs in places:
        options = name | resources.for_table(beside_runs)
        settled = [*options, *_OF_THE_RUNS, *([] if beside_runs else PLACE)]
        scripts.append(Script(job, options, table_body(sweep), settled))
    return scripts


def _accepted(tables: Sequence[Script]) -> Script:
    """A job without a GPU may wait for ever among GPU nodes, so the default partition is used only if it has others."""
    if len(tables) > 1 and scheduler.default_partition_takes_cpu_jobs():
        try:
            return _try(tables[0])
        except InputError:
            log.info("The default partition refuses the table job, so it goes beside the runs, with one GPU.")
    return _try(tables[-1])


def _try(script: Script) -> Script:
    scheduler.sbatch(script.text, script.settled, Path(), "--test-only")
    return script


def _queue(script: Script, name: str, *options: str) -> str:
    write_text(script.job.path / name, script.text)
    number = scheduler.sbatch(script.text, script.settled, script.job.path, *options)
    log.info("Submitted batch job %s: %s", number, script.job.path / name)
    return number
