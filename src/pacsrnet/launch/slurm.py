"""Submitting to SLURM: freeze the source and the configuration, write the scripts, and call sbatch."""

import logging
import re
import shutil
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from pacsrnet.errors import InputError, listed
from pacsrnet.files import read_text, write_text
from pacsrnet.launch.sbatch import Resources, table_script, training_script
from pacsrnet.launch.sweep import Run, Sweep
from pacsrnet.provenance import FROZEN_COMMIT, PACKAGE, code_version
from pacsrnet.training.hardware import rank_batch

log = logging.getLogger(__name__)


def submit_run(run: Run, resources: Resources, dry_run: bool) -> None:
    if run.folder.finished:
        log.info("This run is finished: %s", run.folder.path)
    else:
        _submit(run.config.name, run.folder.path, [run], None, resources, dry_run)


def submit_sweep(sweep: Sweep, resources: Resources, dry_run: bool) -> None:
    if sweep.invalid:
        raise InputError(f"Nothing was queued:{listed([f'{name}: {why}' for name, why in sweep.invalid.items()])}")
    _submit("ablate", sweep.folder, [run for run in sweep.runs if not run.folder.finished], sweep, resources, dry_run)


def _submit(
    name: str, folder: Path, runs: Sequence[Run], sweep: Sweep | None, resources: Resources, dry_run: bool
) -> None:
    job = folder / "jobs" / f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    name = "pacsrnet-" + re.sub(r"[^\w.-]", "_", name)
    scripts = {}
    if runs:
        per_node = resources.gpus or runs[0].config.train.devices or 1
        layout = {"accelerator": "cuda" if resources.gpus else "cpu", "devices": per_node, "nodes": resources.nodes}
        runs = [Run(replace(run.config, train=replace(run.config.train, **layout)), run.folder) for run in runs]  # type: ignore[arg-type]
        for run in runs:
            rank_batch(run.config, per_node * resources.nodes)
        paths = [(Path("configs") / run.config_name, run.folder.path.resolve()) for run in runs]
        scripts["train.sbatch"] = training_script(name, job.resolve(), paths, per_node, resources, array=bool(sweep))
    if sweep:
        scripts["table.sbatch"] = table_script(name, job.resolve(), resources)
    if dry_run:
        print(*scripts.values(), sep="\n")
        return
    if not shutil.which("sbatch"):
        raise InputError(
            "There is no sbatch here. Submit from a cluster's login node, or see the script with --dry-run."
        )

    _freeze(job, runs, resources)
    if sweep:
        sweep.save(folder / "sweep.json")
        sweep.save(job / "sweep.json")
    for script, text in scripts.items():
        write_text(job / script, text)
        _sbatch(job, script, "--test-only")  # So that a refusal of the second script leaves nothing queued.
    after: list[str] = []
    for script in scripts:
        number = _sbatch(job, script, *after).split(";")[0]
        log.info("Submitted batch job %s: %s", number, job / script)
        after = [f"--dependency=afterany:{number}"]  # The table is made even if a run fails.
    log.info("Logs go to %s, and results to %s.", job, folder)


def _freeze(job: Path, runs: Sequence[Run], resources: Resources) -> None:
    source = job / "source" / PACKAGE.name
    shutil.copytree(PACKAGE, source, ignore=shutil.ignore_patterns("__pycache__", "*.safetensors"))
    write_text(source / FROZEN_COMMIT, code_version()["commit"] or "")
    for run in runs:
        run.freeze(job / "configs")
    if resources.setup:
        write_text(job / "setup.sh", "\n".join(read_text(resources.setup).splitlines()) + "\n")


def _sbatch(job: Path, script: str, *options: str) -> str:
    done = subprocess.run(["sbatch", "--parsable", *options, script], cwd=job, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"sbatch refused {job / script}: {done.stderr.strip()}")
    return done.stdout.strip()
