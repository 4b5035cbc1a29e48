"""Commands for one experiment: train and init."""

import argparse
import logging
import shutil
import signal
from pathlib import Path

from pacsrnet.cli.arguments import Commands, Once, command
from pacsrnet.errors import InputError


def add_run(parser: argparse.ArgumentParser, example: str = "train.max_steps=500") -> None:
    """What every command that trains takes."""
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, as in {example}")
    parser.add_argument("--data", type=Path, action=Once, metavar="DIR", help="default: the built-in scenes")
    parser.add_argument(
        "--recipe",
        metavar="NAME",
        help="smoke, quick, paper, release or a YAML file (default: quick, or with --data paper)",
    )
    parser.add_argument("--run-dir", type=Path, metavar="DIR", help="default: under runs/")
    choices = parser.add_mutually_exclusive_group()
    for choice, meaning in {
        "rerun": "set aside every run that is there, and train it again",
        "rerun-changed": "set aside only the runs that other code made, and train them again",
        "reuse": "keep the runs that other code made, from now on; their tables say so",
    }.items():
        choices.add_argument(f"--{choice}", dest="other_code", action="store_const", const=choice, help=meaning)
    parser.set_defaults(other_code="refuse")


def register(commands: Commands) -> None:
    parser = command(commands, "train", train)
    parser.add_argument(
        "experiment", metavar="EXP", help="full, removal_only, a baseline's or an ablation's name, or a YAML file"
    )
    add_run(parser)
    parser.add_argument("--expect", help=argparse.SUPPRESS)  # From a launcher: the hash of what it planned.

    command(commands, "init", init).add_argument("folder", type=Path, metavar="DIR")


def train(args: argparse.Namespace) -> None:
    """Train an experiment. The same command resumes its run."""
    from pacsrnet.launch.child import Ticket, stop_with_launcher

    stop_with_launcher()
    try:
        _train(args)
    except InputError as error:
        if args.expect and args.run_dir:
            Ticket(args.run_dir).fail(str(error))
        raise


def _train(args: argparse.Namespace) -> None:
    from pacsrnet.allocator import keep_freed_memory
    from pacsrnet.config.load import load_config, refuse_idle

    config = load_config(args.experiment, args.recipe, args.data, args.overrides)
    refuse_idle(args.overrides, [config])

    from pacsrnet.launch.child import ask_for_requeue
    from pacsrnet.launch.runs import check_expected
    from pacsrnet.training import run
    from pacsrnet.training.cluster import global_rank
    from pacsrnet.training.stopping import Stopped

    keep_freed_memory()
    follows = global_rank() > 0
    if follows:
        logging.getLogger("pacsrnet").setLevel(logging.ERROR)
    elif args.expect:
        check_expected(config, args.expect)
    try:
        run.train(config, args.run_dir, args.other_code)
    except Stopped as stop:
        if stop.signal == signal.SIGUSR1:
            ask_for_requeue()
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
