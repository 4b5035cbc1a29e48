"""Commands that measure: eval, score, report and bench; and convert."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacsrnet.allocator import keep_freed_memory
from pacsrnet.cli.arguments import Commands, Once, add_skip_unpaired, add_trust, add_weights, at_least, command
from pacsrnet.errors import InputError, RunError
from pacsrnet.files import read_json, refuse_overwrite, write_json
from pacsrnet.formats import score_files

if TYPE_CHECKING:
    from pacsrnet.evaluation.scores import Scores

_ANOTHER = "Give --json another file."


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    usual = "default: test, or all if the data has none of its own and was not trained on"
    parser.add_argument("--split", choices=("train", "val", "test", "all"), help=usual)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the scores here, and a per-image CSV too")
    parser.add_argument("--name", help="what reports call this method")
    parser.add_argument("--native", action="store_true", help="score at each picture's own size, not at 256x256")
    parser.add_argument("--metrics", metavar="FILE", help="add the `metrics` of this YAML file")
    add_skip_unpaired(parser)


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
    parser.add_argument("--mask-free", action="store_true", help="the method had no mask, so tables rank it apart")
    _add_scoring(parser)

    parser = command(commands, "report", report)
    parser.add_argument("scores", type=Path, nargs="+", metavar="RUN_OR_SCORES")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--data", type=Path, action="append", default=[], metavar="DIR", help="a dataset's new place")
    parser.add_argument("--sample", action="append", default=[], metavar="NAME[@X,Y]", help="show it, enlarged at X,Y")
    add_trust(parser)

    parser = command(commands, "convert", convert)
    parser.add_argument("method", metavar="METHOD", help="a baseline's name, such as bmnet or homoformer")
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pth file from the method's own code")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a new .safetensors file")

    parser = command(commands, "bench", bench)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--check-gpu", action="store_true", help="check an H100 or H200; with --device cpu, a dry run")
    only = "time only these experiments' networks; the recipe is paper unless named"
    what.add_argument("--networks", type=lambda text: text.split(","), metavar="EXP[:RECIPE],...", help=only)
    parser.add_argument("--rounds", type=at_least(1), default=3, metavar="N", help="timed runs of each (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="on a GPU, skip the slow compiling")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: CUDA where there is one")


def _check_json(path: Path | None, *keys: str) -> None:
    """A command replaces the kind of file that it writes, which has these keys, but not a run's own scores."""

    def is_own(file: Path) -> bool:
        in_a_run = file.with_name("run.json").exists() and file in score_files(file.parent).values()
        return not file.stat().st_size or (read_json(file).keys() >= set(keys) and not in_a_run)

    if path:
        refuse_overwrite(path, _ANOTHER, is_own)
    if path and "rows" in keys:
        beside = path.with_name(f"{path.stem}.per_image.csv")
        refuse_overwrite(beside, _ANOTHER, lambda file: file.read_bytes()[:15] in (b"", b"row,name,photo,"))


def _metrics(file: str) -> Any:
    from pacsrnet.config.load import load_config
    from pacsrnet.evaluation.metrics import Added

    return Added(load_config(file).metrics)


def _show(scores: "Scores", path: Path | None) -> None:
    from pacsrnet.reporting.tables import summary_text

    print(summary_text(scores), end="")
    if path:
        scores.save(path)


def evaluate(args: argparse.Namespace) -> None:
    """Score weights on a dataset, by the field's protocol."""
    from pacsrnet.data.folders.folder import open_folder
    from pacsrnet.data.scenes.split import SceneSplit
    from pacsrnet.devices import choose_device
    from pacsrnet.evaluation import scoring
    from pacsrnet.evaluation.methods import NetworkAlone, WithPipeline
    from pacsrnet.models.weights import load_weights, weights_file

    _check_json(args.json, "rows", "fingerprint")
    keep_freed_memory()
    if not args.data and args.split == "all":
        raise InputError("--split all needs --data.")
    weights = load_weights(args.weights, args.trust)
    weights.network.to(choose_device(args.device))
    if args.data:
        folder = open_folder(args.data, args.skip_unpaired)
        known = [data["fingerprint"] for data in weights.trained_on]
        trained_here = folder.fingerprint in known if known else folder.name in weights.origin.get("data", "")
        held_out = folder.held_out(args.split or folder.usual_split(trained_here))
    else:
        held_out = SceneSplit(args.split or "test", 200, weights.usage.size).held_out()
    method = WithPipeline.of(weights, args.segmenter) if args.pipeline else NetworkAlone(weights, args.native)
    name = args.name or weights.origin.get("name", "PACSRNet")
    options: dict[str, Any] = {"with_cost": bool(args.json), "added": args.metrics and _metrics(args.metrics)}
    result = scoring.score_weights(name, method, held_out, args.native, args.save, **options)
    result.weights_path = args.weights and str(weights_file(args.weights).resolve())
    result.segmenter = isinstance(method, WithPipeline) and method.remover.segmenter is not None
    _show(result, args.json)


def score(args: argparse.Namespace) -> None:
    """Score any method's pictures with the same evaluator."""
    from pacsrnet.data.folders.folder import open_folder
    from pacsrnet.evaluation.result_files import covers_only_test
    from pacsrnet.evaluation.scoring import score_pictures

    _check_json(args.json, "rows", "fingerprint")
    keep_freed_memory()
    folder = open_folder(args.data, args.skip_unpaired)
    folder.require_targets()
    trained_here = not folder.has_own_test and covers_only_test(args.results, folder)
    held_out = folder.held_out(args.split or folder.usual_split(trained_here))
    name, row = args.name or args.results.resolve().name, "no_mask" if args.mask_free else "result"
    added = args.metrics and _metrics(args.metrics)
    _show(score_pictures(name, args.results, held_out, args.native, added, row), args.json)


def report(args: argparse.Namespace) -> None:
    """Make tables, figures and a page from runs and scores."""
    from pacsrnet.reporting.report import write_report

    write_report(args.scores, args.output, args.data, args.sample, args.trust)
    print(f"Wrote {args.output / 'report.html'}, with tables.md, tables.tex, CSV files and figures beside it.")


def convert(args: argparse.Namespace) -> None:
    """Turn a baseline's released checkpoint into a weights file."""
    from pacsrnet.models.baselines.convert import convert
    from pacsrnet.models.weights import read_weights

    weights, way_out = convert(args.method, args.checkpoint), "Name another file with -o."
    refuse_overwrite(args.output, way_out, lambda old: read_weights(old)[0]["origin"] == weights.origin)
    weights.save(args.output)
    print(f"Wrote {args.output}.")


def bench(args: argparse.Namespace) -> None:
    """Time our networks, the baselines, the loader and the evaluator on this machine."""
    from pacsrnet.bench.gpu_check import check_gpu
    from pacsrnet.bench.suite import run_benchmarks
    from pacsrnet.devices import choose_device

    _check_json(args.json, "benchmark", "machine")
    if args.check_gpu:
        figures = check_gpu(choose_device(args.device or "cuda"), args.compile)
    else:
        figures = run_benchmarks(choose_device(args.device), args.networks, args.rounds, args.compile)
    if args.json:
        write_json(args.json, figures)
    if failed := [check for check in figures.get("checks", ()) if check["passed"] is False]:
        raise RunError(f"{len(failed)} of {len(figures['checks'])} checks failed.")
