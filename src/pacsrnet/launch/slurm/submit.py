"""Submitting: check everything, freeze the source and the configuration, and queue the scripts."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from pacsrnet.errors import InputError, listed
from pacsrnet.launch.freeze import Launch
from pacsrnet.launch.slurm.resources import PLACE, Resources
from pacsrnet.launch.slurm.sbatch import Script, default_partition_takes_cpu_jobs, queued_jobs
from pacsrnet.launch.sweep import Sweep
from pacsrnet.runs.run import Run
from pacsrnet.training.hardware import rank_batch

log = logging.getLogger(__name__)
_OF_THE_RUNS = ("--array", "--gres", "--exclusive")


def submit(work: Run | Sweep, resources: Resources, dry_run: bool) -> None:
    """Queue a run, or an array with a task for each unfinished run of a sweep and a job that then makes its table."""
    sweep, wanted = (work, work.runs) if isinstance(work, Sweep) else (None, [work])
    if sweep and sweep.plan.invalid:
        raise InputError(f"Nothing was queued:{listed([f'{name}: {why}' for name, why in sweep.plan.invalid.items()])}")
    job, unfinished = Launch.under(work.path, resources.setup), [run for run in wanted if not run.done]
    waiting = {} if dry_run else _in_queue(unfinished)
    runs = [_laid_out(run, resources) for run in unfinished if run not in waiting]
    name = "pacsrnet-" + re.sub(r"[^\w.-]", "_", sweep.command if sweep else wanted[0].config.name)
    training, tables = None, _tables(job, name, sweep, resources) if sweep else []
    if runs:
        options = resources.for_training(runs[0].config.train.devices or 1, len(runs) if sweep else None)
        values = {"runs": runs, "array": bool(sweep)}
        training = Script("train.sbatch", job, {"--job-name": name} | options, list(resources.given()), values)
    if not (unfinished or sweep):
        log.info("This run is finished: %s", work.path)
    if dry_run:
        print(*(script.text for script in (training, *tables[:1]) if script), sep="\n")
        return

    training, table = training and training.tried(), _accepted(tables)  # A refusal leaves nothing queued.
    work.prepare()
    if training or table:
        job.freeze(runs, sweep.modules if sweep else ())
        log.info("Logs go to %s. `pacsrnet status %s` shows the state.", job.path, work.path)
    awaited = list(waiting.values())
    if training:
        for run in runs:
            run.hand_over()
        awaited.append(number := training.queue())
        for task, run in enumerate(runs):
            run.note_job(f"{number}_{task}" if sweep else number)
    if table:  # It is made even if a run fails.
        table.queue(*([f"--dependency=afterany:{':'.join(awaited)}"] if awaited else []))


def _in_queue(runs: Sequence[Run]) -> dict[Run, str]:
    """The jobs that an earlier submission has for some of these runs."""
    live = queued_jobs() if any(run.record()["job"] for run in runs) else {}
    found = {run: job for run in runs if (job := run.record()["job"]) in live}
    for run, job in found.items():
        if run.trains_again:
            raise InputError(f"{run.label} is in the queue, so it cannot be trained again yet. First: scancel {job}")
        log.info("%s is in the queue already, as job %s.", run.label, job)
    return found


def _laid_out(run: Run, resources: Resources) -> Run:
    """The run with the job's devices in its settings."""
    per_node, accelerator = resources.gpus or run.config.train.devices or 1, "cuda" if resources.gpus else "cpu"
    rank_batch(run.config, per_node * resources.nodes)
    train = replace(run.config.train, accelerator=accelerator, devices=per_node, nodes=resources.nodes)
    return Run.planned(replace(run.identity, config=replace(run.config, train=train)), run.path, run.choice)


def _tables(job: Launch, name: str, sweep: Sweep, resources: Resources) -> list[Script]:
    """The table job in each place that may take it, best first."""
    scripts = []
    for beside_runs in [False] if resources.table_partition else [False, True] if resources.gpus else [True]:
        options = {"--job-name": f"{name}-table"} | resources.for_table(beside_runs)
        settled = [*options, *_OF_THE_RUNS, *([] if beside_runs else PLACE)]
        scripts.append(Script("table.sbatch", job, options, settled, {"sweep": sweep}))
    return scripts


def _accepted(tables: Sequence[Script]) -> Script | None:
    """A job without a GPU may wait for ever among GPU nodes, so the default partition is used only if it has others."""
    if len(tables) > 1 and default_partition_takes_cpu_jobs():
        try:
            return tables[0].tried()
        except InputError:
            log.info("The default partition refuses the table job, so it goes beside the runs, with one GPU.")
    return tables[-1].tried() if tables else None
