"""Commands about the networks themselves."""

import argparse
from pathlib import Path

from pacsrnet.cli.arguments import Commands, check_json, command


def register(commands: Commands) -> None:
    parser = command(commands, "bench", bench)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument(
        "--no-compile", dest="compile", action="store_false", help="skip torch.compile, which takes minutes"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: CUDA where there is one")


def bench(args: argparse.Namespace) -> None:
    """Time the networks, the loader and the evaluator on this machine."""
    from pacsrnet.bench.suite import run_benchmarks
    from pacsrnet.files import write_json

    check_json(args.json)
    figures = run_benchmarks(args.device, args.compile)
    if args.json:
        write_json(args.json, figures)
