"""The command for SLURM: submit."""

import argparse
import re
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from pacsrnet.cli.arguments import Commands, at_least, command
from pacsrnet.cli.experiments import add_run
from pacsrnet.cli.sweeps import GRIDS, add_ablations, add_grid, grid_of
from pacsrnet.errors import InputError

if TYPE_CHECKING:
    from pacsrnet.config.schema import Config


def _gpus(text: str) -> tuple[str | None, int]:
    """Their type, if any, and their number."""
    if not (match := re.fullmatch(r"(?:([\w.+-]+):)?(\d+)", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of GPUs, such as 4 or a100:4")
    return match[1], int(match[2])


def register(commands: Commands) -> None:
    parser = command(commands, "submit", submit)
    parser.add_argument("experiment", metavar="WHAT", help="an experiment, ablate, baselines, or sweep EXP[,EXP...]")
    add_run(parser)
    add_grid(parser)
    add_ablations(parser)
    parser.add_argument("--nodes", type=at_least(1), default=1, metavar="N")
    parser.add_argument(
        "--gpus",
        type=_gpus,
        default="4",
        metavar="[TYPE:]N",
        help="per node, as in a100:2; 0 is a CPU job (default: 4)",
    )
    parser.add_argument("--cpus", type=at_least(1), metavar="N", help="per rank (default: 8 with GPUs, or 2)")
    parser.add_argument("--mem", metavar="M", help="per node (default: 16G per GPU, or the cluster's own)")
    parser.add_argument("--time", metavar="T", help="per attempt (default: 24:00:00)")
    parser.add_argument("--partition", metavar="P")
    parser.add_argument("--table-partition", metavar="P", help="for the job that makes a sweep's table, with no GPU")
    parser.add_argument("--account", metavar="A")
    parser.add_argument("--setup", type=Path, metavar="FILE", help="a shell file that each job sources first")
    parser.add_argument(
        "--sbatch", action="append", default=[], metavar="OPTION", help="any other option, as in --sbatch=--qos=long"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the scripts, and write and queue nothing")


def _check(args: argparse.Namespace, config: "Config") -> None:
    if args.gpus and not (args.recipe or config.data.path):
        raise InputError("A GPU job needs --data or --recipe: without either it would run the small CPU demonstration.")
    if args.experiment != "ablate" and (args.base or args.only):
        raise InputError("--base and --only belong to `submit ablate`.")
    if args.experiment not in GRIDS and (args.seeds or 1) > 1:
        raise InputError(f"One run has one seed. For several: submit sweep {args.experiment} --seeds {args.seeds}")


def submit(args: argparse.Namespace) -> None:
    """Queue a run, or a sweep and its table, on SLURM."""
    from pacsrnet.config.load import load_config, refuse_idle
    from pacsrnet.launch.resources import Resources

    args.gpu_type, args.gpus = args.gpus
    resources = Resources(**{field.name: getattr(args, field.name) for field in fields(Resources)})
    if args.experiment == "sweep":
        args.experiments, *args.overrides = args.overrides or [""]
    grid = grid_of(args.experiment, args) if args.experiment in GRIDS else None
    config = grid.variants[0].config if grid else load_config(args.experiment, args.recipe, args.data, args.overrides)
    _check(args, config)
    refuse_idle([] if grid else args.overrides, [config])

    from pacsrnet.launch import slurm
    from pacsrnet.launch.runs import plan_run
    from pacsrnet.launch.sweep import plan_sweep

    if grid:
        slurm.submit_sweep(plan_sweep(grid, args.run_dir, args.other_code), resources, args.dry_run)
    else:
        slurm.submit_run(plan_run(config, args.run_dir, args.other_code), resources, args.dry_run)
