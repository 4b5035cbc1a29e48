"""Commands that train: train, ablate, compare, submit and init."""

import argparse
import logging
import shutil
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from pacsrnet.cli.arguments import Commands, at_least, command
from pacsrnet.errors import InputError

if TYPE_CHECKING:
    from pacsrnet.launch.sweep import Sweep


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="settings, as in train.max_steps=500"
    )
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the built-in scenes")
    parser.add_argument(
        "--recipe",
        metavar="NAME",
        help="smoke, quick, paper, release or a YAML file (default: quick, or with --data paper)",
    )
    parser.add_argument("--run-dir", type=Path, metavar="DIR", help="default: under runs/")


def _add_grid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=at_least(1), default=3, metavar="N", help="seeds per variant (default: 3)")
    parser.add_argument(
        "--base", default="full", metavar="EXP", help="what the ablations are compared with (default: full)"
    )
    parser.add_argument("--only", metavar="A,B", help="these ablations, beside the base")


def register(commands: Commands) -> None:
    parser = command(commands, "train", train)
    parser.add_argument("experiment", metavar="EXP", help="full, removal_only, an ablation's name or a YAML file")
    _add_run(parser)

    parser = command(commands, "ablate", ablate)
    _add_run(parser)
    _add_grid(parser)

    command(commands, "compare", compare).add_argument("sweep", type=Path, metavar="SWEEP", help="a sweep's folder")

    parser = command(commands, "submit", submit)
    parser.add_argument("experiment", metavar="EXP|ablate")
    _add_run(parser)
    _add_grid(parser)
    parser.add_argument("--nodes", type=at_least(1), default=1, metavar="N")
    parser.add_argument(
        "--gpus", type=at_least(0), default=4, metavar="N", help="per node; 0 submits a CPU job (default: 4)"
    )
    parser.add_argument("--cpus", type=at_least(1), metavar="N", help="per rank (default: 8 with GPUs, or 2)")
    parser.add_argument("--mem", metavar="M", help="per node (default: 16G per GPU, or the cluster's own)")
    parser.add_argument("--time", default="24:00:00", metavar="T", help="per attempt (default: 24:00:00)")
    parser.add_argument("--partition", metavar="P")
    parser.add_argument("--account", metavar="A")
    parser.add_argument("--setup", type=Path, metavar="FILE", help="a shell file that each job sources first")
    parser.add_argument(
        "--sbatch", action="append", default=[], metavar="OPTION", help="any other option, as in --sbatch=--qos=long"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the scripts, and write and queue nothing")

    command(commands, "init", init).add_argument("folder", type=Path, metavar="DIR")


def train(args: argparse.Namespace) -> None:
    """Train an experiment. The same command resumes its run."""
    from pacsrnet.allocator import keep_freed_memory
    from pacsrnet.config.load import load_config

    config = load_config(args.experiment, args.recipe, args.data, args.overrides)

    from pacsrnet.launch.requeue import ask_for_requeue
    from pacsrnet.training import run
    from pacsrnet.training.hardware import global_rank
    from pacsrnet.training.stopping import Stopped

    keep_freed_memory()
    follows = global_rank() > 0
    if follows:
        logging.getLogger("pacsrnet").setLevel(logging.ERROR)
    try:
        run.train(config, args.run_dir)
    except Stopped as stop:
        if stop.signal == signal.SIGUSR1:
            ask_for_requeue()
        if not follows:  # If another rank failed here, its launcher would end rank 0 before it has closed its logs.
            raise


def _sweep(args: argparse.Namespace) -> "Sweep":
    from pacsrnet.launch.sweep import plan_sweep

    only = [name.strip() for name in args.only.split(",")] if args.only else None
    return plan_sweep(args.base, only, args.seeds, args.recipe, args.data, args.overrides, args.run_dir)


def ablate(args: argparse.Namespace) -> None:
    """Train the base and every ablation over several seeds, and compare them."""
    from pacsrnet.launch.local import run_sweep

    run_sweep(_sweep(args))


def compare(args: argparse.Namespace) -> None:
    """Make a sweep's table and plot from the runs that have finished."""
    from pacsrnet.launch.comparison import compare_sweep

    compare_sweep(args.sweep / "sweep.json" if args.sweep.is_dir() else args.sweep)


def submit(args: argparse.Namespace) -> None:
    """Queue a run, or all ablations and their table, on SLURM."""
    from dataclasses import fields

    from pacsrnet.config.load import load_config
    from pacsrnet.launch import slurm
    from pacsrnet.launch.sbatch import Resources
    from pacsrnet.launch.sweep import plan_run

    resources = Resources(**{field.name: getattr(args, field.name) for field in fields(Resources)})
    config = load_config(
        args.base if args.experiment == "ablate" else args.experiment, args.recipe, args.data, args.overrides
    )
    if args.gpus and not (args.recipe or config.data.path):
        raise InputError("A GPU job needs --data or --recipe: without either it would run the small CPU demonstration.")
    if args.experiment == "ablate":
        slurm.submit_sweep(_sweep(args), resources, args.dry_run)
    else:
        slurm.submit_run(plan_run(config, args.run_dir), resources, args.dry_run)


def init(args: argparse.Namespace) -> None:
    """Copy the experiments, ablations and recipes into a folder, for editing."""
    from pacsrnet.config.load import ABLATIONS, EXPERIMENTS, PRESETS

    for name in (EXPERIMENTS, ABLATIONS):
        if (args.folder / name).exists():
            raise InputError(f"{args.folder / name} exists, and nothing is overwritten. Name another folder.")
    for name in (EXPERIMENTS, ABLATIONS):
        shutil.copytree(PRESETS / name, args.folder / name)
    print(f"Wrote {EXPERIMENTS}/ and {ABLATIONS}/ to {args.folder}. Commands run from there use them.")
