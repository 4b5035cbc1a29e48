"""Commands about the networks themselves."""

import argparse
from pathlib import Path

from pacsrnet.cli.arguments import Commands, at_least, check_json, command
from pacsrnet.errors import RunError


def register(commands: Commands) -> None:
    parser = command(commands, "convert", convert)
    parser.add_argument(
        "method", metavar="METHOD", help="bmnet, shadowformer, shadowdiffusion, inpaint4shadow or homoformer"
    )
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pth file from the method's own code")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a new .safetensors file")

    parser = command(commands, "bench", bench)
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--check-gpu",
        action="store_true",
        help="check the speed targets and resuming on an H100 or H200; with --device cpu, a tiny dry run",
    )
    what.add_argument(
        "--networks",
        type=lambda text: text.split(","),
        metavar="EXP[:RECIPE],...",
        help="time only these experiments' networks; the recipe is paper unless named",
    )
    parser.add_argument("--rounds", type=at_least(1), default=3, metavar="N", help="timed runs of each (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")
    parser.add_argument(
        "--no-compile", dest="compile", action="store_false", help="on a GPU, skip compiling, which takes minutes"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: CUDA where there is one")


def convert(args: argparse.Namespace) -> None:
    """Turn a baseline's released checkpoint into a weights file."""
    from pacsrnet.models.baselines.convert import write_converted

    write_converted(args.method, args.checkpoint, args.output)
    print(f"Wrote {args.output}.")


def bench(args: argparse.Namespace) -> None:
    """Time our networks, the baselines, the loader and the evaluator on this machine."""
    from pacsrnet.bench.gpu_check import check_gpu
    from pacsrnet.bench.suite import run_benchmarks
    from pacsrnet.devices import choose_device
    from pacsrnet.files import write_json

    check_json(args.json, "benchmark", "machine")
    if args.check_gpu:
        figures = check_gpu(choose_device(args.device or "cuda"), args.compile)
    else:
        figures = run_benchmarks(choose_device(args.device), args.networks, args.rounds, args.compile)
    if args.json:
        write_json(args.json, figures)
    if failed := [check for check in figures.get("checks", ()) if check["passed"] is False]:
        raise RunError(f"{len(failed)} of {len(figures['checks'])} checks failed.")
