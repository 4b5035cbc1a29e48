"""The `pacsrnet` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import argparse
import errno
import io
import logging
import sys
from collections.abc import Sequence

from pacsrnet.cli import datasets, experiments, photos, results
from pacsrnet.errors import InputError, RunError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="pacsrnet",
        description="Point at a subject in a photo, and its shadow goes while every other shadow stays.",
        epilog="Example: pacsrnet remove photo.jpg --dot 412,230 -o out.jpg",
    )
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (photos, experiments, datasets, results):
        group.register(commands)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    top = parser()
    args, rest = top.parse_known_args(argv)
    if hasattr(args, "overrides") and not any(word.startswith("-") for word in rest):
        args.overrides += rest  # argparse gives up on positionals that follow an option.
    elif rest:
        top.error(f"unrecognised arguments: {' '.join(rest)}")

    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("pacsrnet")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stdout)], False
    log.setLevel(logging.INFO)
    try:
        args.run(args)
    except InputError as error:
        return _fail(str(error), 2)
    except RunError as error:
        return _fail(str(error), error.status)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return _fail(f"{error.strerror}. What was saved before is intact: free some space and run again.", 1)
        return _fail(str(error), 2)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    finally:
        log.handlers, log.propagate = [], True
    return 0


def _fail(message: str, status: int) -> int:
    print(f"pacsrnet: {message}", file=sys.stderr)
    return status
