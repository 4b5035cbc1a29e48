"""What several commands' parsers share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = object


def command(commands: Commands, name: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
    """Add a command. Its function's docstring is its help."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least {least}")
        return int(text)

    return whole_number


def add_weights(parser: argparse.ArgumentParser, segmenter: bool = True) -> None:
    parser.add_argument(
        "--weights", type=Path, metavar="W", help="a weights file or run folder (default: the shipped weights)"
    )
    if segmenter:
        parser.add_argument(
            "--no-segmenter",
            dest="segmenter",
            action="store_false",
            help="give dots and lines to the network itself, not to SAM 2.1; needs no download",
        )
