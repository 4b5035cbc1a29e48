"""Commands that measure: eval, score and report."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pacsrnet.allocator import keep_freed_memory
from pacsrnet.cli.arguments import Commands, Once, add_trust, add_weights, check_json, command
from pacsrnet.errors import InputError
from pacsrnet.files import real

if TYPE_CHECKING:
    from pacsrnet.evaluation.scores import Scores


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--split",
        choices=("train", "val", "test", "all"),
        help="default: test, or all if the data has none of its own and was not trained on",
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="write the scores here, and a per-image CSV beside it"
    )
    parser.add_argument("--name", help="what reports call this method")
    parser.add_argument("--native", action="store_true", help="score at each picture's own size, not at 256x256")


def register(commands: Commands) -> None:
    parser = command(commands, "eval", evaluate)
    parser.add_argument("--data", type=Path, action=Once, metavar="DIR", help="default: 200 held-out built-in scenes")
    _add_scoring(parser)
    parser.add_argument("--save", type=Path, metavar="DIR", help="write the results, a folder per row")
    parser.add_argument("--pipeline", action="store_true", help="score what `remove` gives, not the network alone")
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add_weights(parser)

    parser = command(commands, "score", score)
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a folder of pictures named as their samples")
    parser.add_argument("--data", type=Path, action=Once, metavar="DIR", required=True)
    _add_scoring(parser)

    parser = command(commands, "report", report)
    parser.add_argument("scores", type=Path, nargs="+", metavar="RUN_OR_SCORES")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--data", type=Path, action="append", default=[], metavar="DIR", help="where a dataset has moved to"
    )
    parser.add_argument(
        "--sample",
        action="append",
        default=[],
        metavar="NAME[@X,Y]",
        help="show this sample in the figures, enlarged at X,Y; repeat it for more",
    )
    add_trust(parser)


def _check_json(path: Path | None) -> None:
    """Earlier scores may be replaced, but not a run's own, nor any other file."""
    from pacsrnet.evaluation.scores import per_image_file

    check_json(path, "fingerprint", "left_out")
    beside = path and real(per_image_file(path))
    if beside and beside.exists() and not (beside.is_file() and beside.read_bytes()[:15] in (b"", b"row,name,photo,")):
        raise InputError(f"--json would overwrite {beside}, which this command did not write. Name another file.")


def _show(scores: "Scores", path: Path | None) -> None:
    from pacsrnet.reporting.tables import summary_text

    print(summary_text(scores.summary), end="")
    if path:
        scores.save(path)


def evaluate(args: argparse.Namespace) -> None:
    """Score weights on a dataset, by the field's protocol."""
    from pacsrnet.data.folder import open_folder
    from pacsrnet.data.scenes.source import SceneSplit
    from pacsrnet.devices import choose_device
    from pacsrnet.evaluation import scores
    from pacsrnet.evaluation.methods import NetworkAlone, Pipeline
    from pacsrnet.models.weights import load_weights, weights_file

    _check_json(args.json)
    keep_freed_memory()
    if not args.data and args.split == "all":
        raise InputError("--split all needs --data.")
    weights = load_weights(args.weights, args.trust)
    weights.network.to(choose_device(args.device))
    if args.data:
        folder = open_folder(args.data)
        fingerprints = [data["fingerprint"] for data in weights.trained_on]
        trained_here = (
            folder.fingerprint in fingerprints if fingerprints else folder.name in weights.origin.get("data", "")
        )
        held_out = folder.held_out(args.split or ("test" if folder.has_own_test or trained_here else "all"))
    else:
        held_out = SceneSplit(args.split or "test", 200, weights.usage.size).held_out()
    method = Pipeline.of(weights, args.segmenter) if args.pipeline else NetworkAlone(weights, args.native)
    name = args.name or weights.origin.get("name", "PACSRNet")
    result = scores.evaluate(name, method, held_out, args.native, args.save, with_cost=bool(args.json))
    result.summary["weights_path"] = args.weights and str(weights_file(args.weights).resolve())
    result.summary["segmenter"] = isinstance(method, Pipeline) and method.remover.segmenter is not None
    _show(result, args.json)


def score(args: argparse.Namespace) -> None:
    """Score any method's pictures with the same evaluator."""
    from pacsrnet.data.folder import open_folder
    from pacsrnet.evaluation.result_files import covers_only_test
    from pacsrnet.evaluation.scores import score_pictures

    _check_json(args.json)
    keep_freed_memory()
    folder = open_folder(args.data)
    whole = not folder.has_own_test and not covers_only_test(args.results, folder)
    held_out = folder.held_out(args.split or ("all" if whole else "test"))
    _show(score_pictures(args.name or args.results.resolve().name, args.results, held_out, args.native), args.json)


def report(args: argparse.Namespace) -> None:
    """Make tables, figures and a page from runs and scores."""
    from pacsrnet.reporting.report import write_report

    write_report(args.scores, args.output, args.data, args.sample, args.trust)
    print(f"Wrote {args.output / 'report.html'}, with tables.md, tables.tex, CSV files and figures beside it.")
