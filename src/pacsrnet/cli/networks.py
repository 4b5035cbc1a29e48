"""Commands about the networks themselves."""

import argparse
from pathlib import Path

from pacsrnet.cli.arguments import Commands, check_json, command


def register(commands: Commands) -> None:
    parser = command(commands, "convert", convert)
    parser.add_argument(
        "method", metavar="METHOD", help="bmnet, shadowformer, shadowdiffusion, inpaint4shadow or homoformer"
    )
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pth file from the method's own code")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a new .safetensors file")

    parser = command(commands, "bench", bench)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument(
        "--no-compile", dest="compile", action="store_false", help="skip torch.compile, which takes minutes"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: CUDA where there is one")


def convert(args: argparse.Namespace) -> None:
    """Turn a baseline's released checkpoint into a weights file."""
    from pacsrnet.models.baselines.convert import write_converted

    write_converted(args.method, args.checkpoint, args.output)
    print(f"Wrote {args.output}.")


def bench(args: argparse.Namespace) -> None:
    """Time the networks, the loader and the evaluator on this machine."""
    from pacsrnet.bench.suite import run_benchmarks
    from pacsrnet.files import write_json

    check_json(args.json)
    figures = run_benchmarks(args.device, args.compile)
    if args.json:
        write_json(args.json, figures)
