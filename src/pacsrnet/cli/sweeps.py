"""Commands for many runs: ablate, sweep, baselines, compare and status."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pacsrnet.cli.arguments import Commands, add_trust, at_least, command
from pacsrnet.cli.experiments import add_run
from pacsrnet.errors import InputError

if TYPE_CHECKING:
    from pacsrnet.launch.grid import Grid

GRIDS = ("ablate", "sweep", "baselines")
_GRID_EXAMPLE = "train.max_steps=500; train.learning_rate=0.001,0.01 tries each value"


def add_grid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=at_least(1), metavar="N", help="seeds per row (default: 3 to ablate, else 1)")
    parser.add_argument("--parallel", type=at_least(1), metavar="N", help="at most this many runs at once")


def add_ablations(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--base", metavar="EXP", help="what the ablations are compared with (default: full)")
    parser.add_argument("--only", metavar="A,B", help="train these ablations and the base; finished rows stay")


def register(commands: Commands) -> None:
    parser = command(commands, "ablate", ablate)
    add_run(parser)
    add_grid(parser)
    add_ablations(parser)

    parser = command(commands, "sweep", sweep)
    parser.add_argument("experiments", metavar="EXP[,EXP...]", help="experiments' names or YAML files")
    add_run(parser, _GRID_EXAMPLE)
    add_grid(parser)

    parser = command(commands, "baselines", baselines)
    add_run(parser)
    add_grid(parser)

    parser = command(commands, "compare", compare)
    parser.add_argument("sweep", type=Path, metavar="SWEEP", help="a sweep's folder")
    add_trust(parser)

    command(commands, "status", status).add_argument(
        "folder", type=Path, nargs="?", default=Path("runs"), metavar="DIR", help="default: runs/"
    )


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def grid_of(name: str, args: argparse.Namespace) -> "Grid":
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
    return key_grid(name, experiments, args.seeds, *settings)


def _run(name: str, args: argparse.Namespace) -> None:
    grid = grid_of(name, args)

    from pacsrnet.launch.local import run_sweep
    from pacsrnet.launch.sweep import plan_sweep

    run_sweep(plan_sweep(grid, args.run_dir, args.other_code), args.parallel)


def ablate(args: argparse.Namespace) -> None:
    """Train the base and every ablation over several seeds, and compare them."""
    _run("ablate", args)


def sweep(args: argparse.Namespace) -> None:
    """Train several experiments, values of keys and seeds, and compare them."""
    _run("sweep", args)


def baselines(args: argparse.Namespace) -> None:
    """Train the paper's five baselines and both of its models, and make its Table 1."""
    _run("baselines", args)


def compare(args: argparse.Namespace) -> None:
    """Make a sweep's tables and figure from the runs that have finished."""
    from pacsrnet.launch.comparison import compare_sweep

    compare_sweep(args.sweep.parent if args.sweep.is_file() else args.sweep, args.trust)


def status(args: argparse.Namespace) -> None:
    """Show each run's state, step, time left, and best score or error."""
    from pacsrnet.launch.status import status_text

    print(status_text(args.folder))
