"""Commands for people with a photo: remove, demo and export."""

import argparse
import atexit
import gc
import importlib.util
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pacsrnet
from pacsrnet.allocator import keep_freed_memory
from pacsrnet.cli.arguments import Commands, add_weights, at_least, command
from pacsrnet.errors import InputError
from pacsrnet.files import refuse_overwrite


def _prompt(kind: str, form: str, text: str) -> tuple[object, ...]:
    """An option's value as the name of a prompt's class and its arguments, since the classes are slow to import."""
    if form == "MASK":
        return kind, Path(text)
    with suppress(ValueError):
        values = [float(value) for value in text.split(",")]
        points = list(zip(values[::2], values[1::2], strict=True))
        if (len(points) > 1) == (kind == "Line"):
            return (kind, points) if kind == "Line" else (kind, *values)
    raise argparse.ArgumentTypeError(f"'{text}' is not of the form {form}")


def register(commands: Commands) -> None:
    parser = command(commands, "remove", remove)
    parser.add_argument("image", type=Path, metavar="IMAGE|DIR", help="a photo, or a folder with its subfolders")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="a file, or for DIR a folder")
    prompts = parser.add_argument_group(
        "prompts",
        "Points are pixels from the top left, as a viewer shows the picture. Prompts can be repeated and mixed, "
        "and apply in order. With a folder of pictures, MASK may be a folder of masks with the same names.",
    )
    add = partial(prompts.add_argument, action="append", dest="prompts", default=[])
    for flag, kind, form, text in (
        ("--dot", "Dot", "X,Y", "a point on the subject"),
        ("--line", "Line", "X,Y,X,Y,...", "a stroke along the subject"),
        ("--add", "Add", "X,Y", "a point on a part that the last dot or line did not select"),
        ("--subtract", "Subtract", "X,Y", "a point on a part that it should not have selected"),
        ("--subject", "SubjectMask", "MASK", "a picture that is white on the subject"),
        ("--shadow-dot", "ShadowDot", "X,Y", "a point on the shadow itself"),
        ("--shadow-mask", "ShadowMask", "MASK", "a picture that is white on the shadow"),
        ("--keep", "Keep", "MASK", "a picture that is white where the photo's own pixels come back"),
    ):
        add(flag, type=partial(_prompt, kind, form), metavar=form, help=text)
    add("--all", action="append_const", const=("AllShadows",), help="every cast shadow")
    parts = ("white", "black", "opaque", "transparent")
    add("--marks", choices=parts, help="which part of the MASK before it marks, if that can be read two ways")
    parser.add_argument("--strength", type=float, default=1.0, help="from 0 to 1 (default); less softens the shadow")
    for flag, text in (
        ("--save-mask", "the shadow's mask"),
        ("--save-subject", "the mask of the subjects selected"),
        ("--save-both", "one mask of subjects and shadows, for an inpainting tool"),
    ):
        parser.add_argument(flag, type=Path, metavar="FILE|DIR", help=f"also write {text}")
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist, but never an input")
    parser.add_argument(
        "--quality", type=int, metavar="Q", help="from 1 to 100, for JPEG (default: 95), AVIF (90) and WebP (lossless)"
    )
    _add_remover(parser)

    parser = command(commands, "demo", demo)
    parser.add_argument("--port", type=at_least(1), help="default: the first free one from 7860")
    parser.add_argument("--no-browser", dest="browser", action="store_false", help="do not open the page")
    _add_remover(parser)

    parser = command(commands, "export", export)
    parser.add_argument("-o", "--output", type=Path, default=Path("pacsrnet.onnx"), metavar="FILE")
    parser.add_argument(
        "--size", type=at_least(16), nargs="+", metavar="N", help="SIDE, or WIDTH HEIGHT (default: the working size)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    add_weights(parser, segmenter=False)


def _add_remover(parser: argparse.ArgumentParser) -> None:
    add_weights(parser)
    parser.add_argument("--device", metavar="D", help="cpu, cuda, cuda:1, mps... (default: CUDA if it works, else cpu)")


def _remover(args: argparse.Namespace) -> "pacsrnet.ShadowRemover":
    return pacsrnet.ShadowRemover.from_pretrained(
        args.weights, segmenter=args.segmenter, device=args.device, trust=args.trust
    )


def _need(extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f'This needs the "{extra}" extra. Install it with: pip install {" ".join(modules)}')


def remove(args: argparse.Namespace) -> None:
    """Remove a shadow from a photo, or from each photo in a folder."""
    gc.set_threshold(200_000)  # Importing torch and transformers makes many objects, and next to no garbage.
    atexit.register(gc.freeze)
    keep_freed_memory()
    from pacsrnet.cli.photo_files import PhotoFiles

    prompts: list[Any] = []
    for given in args.prompts:
        if isinstance(given, tuple):
            prompts.append(getattr(pacsrnet, given[0])(*given[1:]))
        elif masks := [at for at, prompt in enumerate(prompts) if hasattr(prompt, "marks")]:
            prompts[masks[-1]] = replace(prompts[masks[-1]], marks=given)
        else:
            raise InputError("Put --marks after the mask that it is about.")
    outputs = {what: path for what in ("save_mask", "save_subject", "save_both") if (path := getattr(args, what))}
    files = PhotoFiles(args.image, prompts, {"save": args.output} | outputs, args.overwrite)
    files.write(_remover(args), args.strength, args.quality)


def demo(args: argparse.Namespace) -> None:
    """Serve the editor on 127.0.0.1, to click and brush shadows away."""
    _need("demo", "starlette", "uvicorn")
    from pacsrnet.demo.app import serve

    options = ["--weights", str(args.weights.absolute())] if args.weights else []
    options += [word for module in args.trust for word in ("--trust", module)]
    options += ["--device", args.device] if args.device else []
    options += [] if args.segmenter else ["--no-segmenter"]
    keep_freed_memory()
    serve(lambda: _remover(args), options, args.port, args.browser)


def export(args: argparse.Namespace) -> None:
    """Export the network to ONNX, at one picture size."""
    _need("onnx", "onnx", "onnxscript", "onnxruntime")
    from pacsrnet.export import export_onnx
    from pacsrnet.models.weights import load_weights

    if args.output.suffix != ".onnx" or len(args.size or ()) > 2:
        raise InputError("The output must end in .onnx, and --size takes SIDE, or WIDTH HEIGHT.")
    refuse_overwrite(args.output, "Name another file, or replace it with --overwrite.", lambda _: args.overwrite)
    weights = load_weights(args.weights, args.trust)
    size = args.size or [weights.usage.size]
    difference = export_onnx(weights, args.output, width=size[0], height=size[-1])
    logging.getLogger(__name__).info("Wrote %s. onnxruntime is within %.1e of torch.", args.output, difference)
