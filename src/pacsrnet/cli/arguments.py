"""What several commands' parsers share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def command(commands: Commands, name: str, run: Callable[..., None], text: str = "") -> argparse.ArgumentParser:
    """Add a command. Its help is `text`, or else its function's docstring."""
    parser = commands.add_parser(name, help=text or run.__doc__, description=text or run.__doc__)
    parser.set_defaults(run=run)
    return parser


class Once(argparse.Action):
    """For an option whose second value would silently replace its first."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: object, option: str | None = None
    ) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{option} was given twice, and takes one value. Run the command once for each.")
        setattr(args, self.dest, value)


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least {least}")
        return int(text)

    return whole_number


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="append", default=[], metavar="MODULE", help="let weights import this module of yours"
    )


def add_weights(parser: argparse.ArgumentParser, segmenter: bool = True) -> None:
    parser.add_argument("--weights", type=Path, metavar="W", help="a weights file or run folder (default: shipped)")
    add_trust(parser)
    if segmenter:
        parser.add_argument(
            "--no-segmenter",
            dest="segmenter",
            action="store_false",
            help="give dots and lines to the network itself, not to SAM 2.1; needs no download",
        )


def add_skip_unpaired(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip-unpaired", action="store_true", help="leave out the data's files that have no partner")
