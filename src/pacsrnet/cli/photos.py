"""Commands for people with a photo: remove, demo and export."""

import argparse
import importlib.util
import logging
from pathlib import Path

from pacsrnet.allocator import keep_freed_memory
from pacsrnet.cli.arguments import Commands, add_weights, at_least, command
from pacsrnet.errors import InputError


def _numbers(text: str) -> list[tuple[float, float]]:
    values = [float(value) for value in text.split(",")]
    return list(zip(values[::2], values[1::2], strict=True))


class _Prompt(argparse.Action):
    """Collects all prompts in the order given, as (class name, arguments)."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, text: object, _: str | None = None
    ) -> None:
        arguments: list[object] = [] if self.nargs == 0 else [Path(str(text))]
        if "," in str(self.metavar):
            try:
                points = _numbers(str(text))
            except ValueError:
                points = []
            if not points or (len(points) > 1) != (self.const == "Line"):
                raise argparse.ArgumentError(self, f"'{text}' is not of the form {self.metavar}")
            arguments = [points] if self.const == "Line" else list(points[0])
        args.prompts = [*args.prompts, (self.const, arguments)]


def register(commands: Commands) -> None:
    parser = command(commands, "remove", remove)
    parser.add_argument("image", type=Path, metavar="IMAGE|DIR", help="JPEG, PNG, WebP, TIFF or HEIC")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="a file, or for DIR a folder")
    prompts = parser.add_argument_group(
        "prompts",
        "Points are pixels from the top left, as a viewer shows the picture. The first four can be repeated and "
        "mixed. With a folder of pictures, MASK may be a folder of masks with the same names.",
    )
    for flag, kind, metavar, text in (
        ("--dot", "Dot", "X,Y", "a point on the subject"),
        ("--line", "Line", "X,Y,X,Y,...", "a stroke along the subject"),
        ("--subject", "SubjectMask", "MASK", "a picture that is white on the subject"),
        ("--shadow-dot", "ShadowDot", "X,Y", "a point on the shadow itself"),
        ("--shadow-mask", "ShadowMask", "MASK", "a picture that is white on the shadow"),
        ("--all", "AllShadows", None, "every cast shadow"),
    ):
        nargs = None if metavar else 0
        prompts.add_argument(
            flag, action=_Prompt, dest="prompts", default=[], const=kind, metavar=metavar, nargs=nargs, help=text
        )
    parser.add_argument(
        "--strength", type=float, default=1.0, help="from 0 to 1; below 1 softens the shadow (default: 1)"
    )
    parser.add_argument("--save-mask", type=Path, metavar="FILE|DIR", help="also write the shadow's mask")
    add_weights(parser)

    parser = command(commands, "demo", demo)
    parser.add_argument("--port", type=at_least(1), help="default: the first free one from 7860")
    parser.add_argument("--no-browser", dest="browser", action="store_false", help="do not open the page")
    add_weights(parser)

    parser = command(commands, "export", export)
    parser.add_argument("-o", "--output", type=Path, default=Path("pacsrnet.onnx"), metavar="FILE")
    parser.add_argument(
        "--size", type=at_least(16), nargs="+", metavar="N", help="SIDE, or WIDTH HEIGHT (default: the working size)"
    )
    add_weights(parser, segmenter=False)


def _need(extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f'This needs the "{extra}" extra. Install it with: pip install {" ".join(modules)}')


def remove(args: argparse.Namespace) -> None:
    """Remove a shadow from a photo, or from each photo in a folder."""
    import pacsrnet
    from pacsrnet.inference.batch import plan, run

    prompts = [getattr(pacsrnet, kind)(*arguments) for kind, arguments in args.prompts]
    jobs = plan(args.image, args.output, prompts, args.save_mask)
    remover = pacsrnet.ShadowRemover.from_pretrained(args.weights, segmenter=args.segmenter)
    run(remover, jobs, args.strength, keep_going=args.image.is_dir())


def demo(args: argparse.Namespace) -> None:
    """Serve a web page on 127.0.0.1 for clicking shadows away."""
    _need("demo", "gradio")
    from pacsrnet.demo.page import serve
    from pacsrnet.inference.remover import ShadowRemover

    keep_freed_memory()
    serve(lambda: ShadowRemover.from_pretrained(args.weights, segmenter=args.segmenter), args.port, args.browser)


def export(args: argparse.Namespace) -> None:
    """Export the network to ONNX, at one picture size."""
    _need("onnx", "onnx", "onnxscript", "onnxruntime")
    from pacsrnet.inference.onnx_export import export_onnx
    from pacsrnet.models.weights import load_weights

    if args.output.suffix != ".onnx" or len(args.size or ()) > 2:
        raise InputError("The output must end in .onnx, and --size takes SIDE, or WIDTH HEIGHT.")
    weights = load_weights(args.weights)
    size = args.size or [weights.usage.size]
    difference = export_onnx(weights, args.output, width=size[0], height=size[-1])
    logging.getLogger(__name__).info("Wrote %s. onnxruntime is within %.1e of torch.", args.output, difference)
