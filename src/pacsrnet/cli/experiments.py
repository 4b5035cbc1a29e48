"""Commands that train: train, init, ablate, sweep, baselines, compare, status and submit."""

import argparse
import logging
import os
import re
import shutil
import signal
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pacsrnet.allocator import keep_freed_memory
from pacsrnet.cli.arguments import Commands, Once, add_trust, at_least, command
from pacsrnet.errors import InputError

if TYPE_CHECKING:
    from pacsrnet.launch.grid import Grid

GRIDS = {
    "ablate": "Train the base and every ablation over several seeds, and compare them.",
    "sweep": "Train several experiments, values of keys and seeds, and compare them.",
    "baselines": "Train the paper's five baselines and both of its models, and make its Table 1.",
}
_EXAMPLE = "train.max_steps=500"
_GRID_EXAMPLE = f"{_EXAMPLE}; train.learning_rate=0.001,0.01 tries each value"


def _add_run(parser: argparse.ArgumentParser, example: str = _EXAMPLE) -> None:
    """What every command that trains takes."""
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, as in {example}")
    parser.add_argument("--data", type=Path, action=Once, metavar="DIR", help="default: the built-in scenes")
    recipes = "smoke, quick, mini, paper, release or a YAML file (default: quick, or with --data paper)"
    parser.add_argument("--recipe", metavar="NAME", help=recipes)
    parser.add_argument("--run-dir", type=Path, metavar="DIR", help="default: under runs/")
    choices = parser.add_mutually_exclusive_group()
    for choice, meaning in {
        "rerun": "set aside every run that is there, and train it again",
        "rerun-changed": "set aside only the runs that other code made, and train them again",
        "reuse": "keep the runs that other code made, from now on; their tables say so",
    }.items():
        choices.add_argument(f"--{choice}", dest="other_code", action="store_const", const=choice, help=meaning)
    parser.set_defaults(other_code="refuse")


def _add_grid(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("--seeds", type=at_least(1), metavar="N", help="seeds per row (default: 3 to ablate, else 1)")
    parser.add_argument("--parallel", type=at_least(1), metavar="N", help="at most this many runs at once")
    if name != "ablate":
        text = "fine-tune this experiment from a released checkpoint or from weights; repeat it for more"
        parser.add_argument("--checkpoint", action="append", default=[], metavar="EXP=FILE", help=text)
    if name in ("ablate", "submit"):
        parser.add_argument("--base", metavar="EXP", help="what the ablations are compared with (default: full)")
        parser.add_argument("--only", metavar="A,B", help="train these ablations and the base; finished rows stay")


def _gpus(text: str) -> tuple[str | None, int]:
    """Their type, if any, and their number."""
    if not (match := re.fullmatch(r"(?:([\w.+-]+):)?(\d+)", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of GPUs, such as 4 or a100:4")
    return match[1], int(match[2])


def register(commands: Commands) -> None:
    parser = command(commands, "train", train)
    parser.add_argument("experiment", metavar="EXP", help="full, removal_only, a baseline, an ablation or a YAML file")
    _add_run(parser)
    parser.add_argument("--expect", help=argparse.SUPPRESS)  # From a launcher: the hash of what it planned.

    command(commands, "init", init).add_argument("folder", type=Path, metavar="DIR")

    for name, text in GRIDS.items():
        parser = command(commands, name, partial(_run_grid, name), text)
        if name == "sweep":
            parser.add_argument("experiments", metavar="EXP[,EXP...]", help="experiments' names or YAML files")
        _add_run(parser, _GRID_EXAMPLE if name == "sweep" else _EXAMPLE)
        _add_grid(parser, name)

    parser = command(commands, "compare", compare)
    parser.add_argument("sweep", type=Path, metavar="SWEEP", help="a sweep's folder")
    add_trust(parser)

    command(commands, "status", status).add_argument(
        "folder", type=Path, nargs="?", default=Path("runs"), metavar="DIR", help="default: runs/"
    )

    parser = command(commands, "submit", submit)
    parser.add_argument("experiment", metavar="WHAT", help="an experiment, ablate, baselines, or sweep EXP[,EXP...]")
    _add_run(parser)
    _add_grid(parser, "submit")
    parser.add_argument("--nodes", type=at_least(1), default=1, metavar="N")
    gpus = "per node, as in a100:2; 0 is a CPU job (default: 4)"
    parser.add_argument("--gpus", type=_gpus, default="4", metavar="[TYPE:]N", help=gpus)
    parser.add_argument("--cpus", type=at_least(1), metavar="N", help="per rank (default: 8 with GPUs, or 2)")
    parser.add_argument("--mem", metavar="M", help="per node (default: 16G per GPU, or the cluster's own)")
    parser.add_argument("--time", metavar="T", help="per attempt (default: 24:00:00)")
    parser.add_argument("--partition", metavar="P")
    parser.add_argument("--table-partition", metavar="P", help="for the job that makes a sweep's table, with no GPU")
    parser.add_argument("--account", metavar="A")
    parser.add_argument("--setup", type=Path, metavar="FILE", help="a shell file that each job sources first")
    parser.add_argument("--sbatch", action="append", default=[], metavar="OPTION", help="as in --sbatch=--qos=long")
    parser.add_argument("--dry-run", action="store_true", help="print the scripts, and write and queue nothing")


def train(args: argparse.Namespace) -> None:
    """Train an experiment. The same command resumes its run."""
    from pacsrnet.config.load import load_config, refuse_idle
    from pacsrnet.runs.run import Run
    from pacsrnet.runs.stopping import REQUEUE_FLAG, Stopped, stop_with_launcher

    stop_with_launcher()
    config = load_config(args.experiment, args.recipe, args.data, args.overrides)
    refuse_idle(args.overrides, [config])

    from pacsrnet.training.hardware import global_rank
    from pacsrnet.training.train import train

    keep_freed_memory()
    if follows := global_rank() > 0:
        logging.getLogger("pacsrnet").setLevel(logging.ERROR)
    try:
        train(config, args.run_dir, args.other_code, args.expect)
    except InputError as error:
        if args.expect and not follows and Run(args.run_dir).state() not in ("running", "finished"):
            Run(args.run_dir).update(status="failed", error=str(error))  # Its launcher cannot see why.
        raise
    except Stopped as stop:
        if stop.signal == signal.SIGUSR1 and REQUEUE_FLAG in os.environ:
            Path(os.environ[REQUEUE_FLAG]).touch()
        if not follows:  # If another rank failed here, its launcher would end rank 0 before it has closed its logs.
            raise


def init(args: argparse.Namespace) -> None:
    """Copy the experiments, ablations and recipes into a folder, for editing."""
    from pacsrnet.config.load import ABLATIONS, EXPERIMENTS, PRESETS

    for name in (EXPERIMENTS, ABLATIONS):
        if (args.folder / name).exists():
            raise InputError(f"{args.folder / name} exists, and nothing is overwritten. Name another folder.")
    for name in (EXPERIMENTS, ABLATIONS):
        shutil.copytree(PRESETS / name, args.folder / name)
    print(f"Wrote {EXPERIMENTS}/ and {ABLATIONS}/ to {args.folder}. Commands run from there use them.")


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def _grid_of(name: str, args: argparse.Namespace) -> "Grid":
    """The grid of one of `GRIDS`."""
    from pacsrnet.launch.grid import TABLE_1, ablation_grid, key_grid

    settings = args.recipe, args.data, args.overrides
    if name == "ablate":
        return ablation_grid(args.base or "full", _names(args.only), args.seeds or 3, *settings)
    chosen = args.recipe or args.data or any(word.startswith(("recipe=", "data.path=")) for word in args.overrides)
    if name == "baselines" and not chosen:  # `quick` would give our network alone another size and optimiser.
        raise InputError("Table 1 needs --data, or a --recipe: paper for GPUs, budget for a CPU, or smoke to try it.")
    experiments = TABLE_1 if name == "baselines" else _names(args.experiments)
    if not experiments or ("=" in experiments[0] and not Path(experiments[0]).is_file()):
        raise InputError("Name the experiments first, as in: sweep full,removal_only train.learning_rate=0.001,0.01")
    return key_grid(name, experiments, args.seeds, *settings, args.checkpoint)


def _run_grid(name: str, args: argparse.Namespace) -> None:
    grid = _grid_of(name, args)

    from pacsrnet.launch.local import run_sweep
    from pacsrnet.launch.sweep import plan_sweep

    run_sweep(plan_sweep(grid, args.run_dir, args.other_code), args.parallel)


def compare(args: argparse.Namespace) -> None:
    """Make a sweep's tables and figure from the runs that have finished."""
    from pacsrnet.launch.sweep import compare_sweep

    compare_sweep(args.sweep.parent if args.sweep.is_file() else args.sweep, args.trust)


def status(args: argparse.Namespace) -> None:
    """Show each run's state, step, time left, and best score or error."""
    from pacsrnet.launch.status import status_text

    print(status_text(args.folder))


def submit(args: argparse.Namespace) -> None:
    """Queue a run, or a sweep and its table, on SLURM."""
    from pacsrnet.config.load import load_config, refuse_idle
    from pacsrnet.launch.slurm.resources import Resources

    args.gpu_type, args.gpus = args.gpus
    resources = Resources(**{field.name: getattr(args, field.name) for field in fields(Resources)})
    if args.experiment == "sweep":
        args.experiments, *args.overrides = args.overrides or [""]
    grid = _grid_of(args.experiment, args) if args.experiment in GRIDS else None
    config = grid.variants[0].config if grid else load_config(args.experiment, args.recipe, args.data, args.overrides)
    refuse_idle([] if grid else args.overrides, [config])
    if args.gpus and not (args.recipe or config.data.path):
        raise InputError("A GPU job needs --data or --recipe: without either it would run the small CPU demonstration.")
    if args.experiment != "ablate" and (args.base or args.only):
        raise InputError("--base and --only belong to `submit ablate`.")
    if args.checkpoint and args.experiment not in ("sweep", "baselines"):
        raise InputError("--checkpoint belongs to `sweep` and `baselines`. Otherwise, set train.init_from.")
    if not grid and (args.seeds or 1) > 1:
        raise InputError(f"One run has one seed. For several: submit sweep {args.experiment} --seeds {args.seeds}")

    from pacsrnet.launch.slurm.submit import submit
    from pacsrnet.launch.sweep import plan_run, plan_sweep

    choices = args.run_dir, args.other_code
    submit(plan_sweep(grid, *choices) if grid else plan_run(config, *choices), resources, args.dry_run)
