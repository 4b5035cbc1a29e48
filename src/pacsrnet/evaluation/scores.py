"""Scoring a whole split, and the scores file that `train`, `eval` and `score` write."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from pacsrnet.data.folder import Pairs
from pacsrnet.data.leaks import leaked
from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.evaluation.batches import batches, on_host
from pacsrnet.evaluation.evaluator import Evaluator
from pacsrnet.evaluation.questions import Answer, Method, imprecise_clicks, questions
from pacsrnet.evaluation.result_files import ResultFiles, size_of
from pacsrnet.files import csv_text, new_folder, write_json, write_text
from pacsrnet.pictures.plain import write_png
from pacsrnet.provenance import Code, code_version, hashed, source_files

if TYPE_CHECKING:
    from pacsrnet.models.weights import Weights

FORMAT = 1


@dataclass(frozen=True)
class Scores:
    summary: dict[str, Any]
    per_image: list[dict[str, Any]]

    def save(self, path: Path) -> None:
        """Write the summary to `path`, and the per-image scores beside it."""
        columns = list(dict.fromkeys(key for record in self.per_image for key in record))
        write_text(
            per_image_file(path), csv_text([columns, *([r.get(key) for key in columns] for r in self.per_image)])
        )
        write_json(path, self.summary)


def per_image_file(scores_file: Path) -> Path:
    return scores_file.with_name(f"{scores_file.stem}.per_image.csv")


def _in_batches(held_out: HeldOut, evaluator: Evaluator) -> Iterator[list[Sample]]:
    """The samples, whose untouched inputs are scored on the way."""
    places = tqdm(range(len(held_out.samples)), desc=f"Scoring {held_out.split}", delay=2, mininterval=2)
    for samples in batches(map(held_out.samples.__getitem__, places), lambda s: s.shadow.size, evaluator.device):
        evaluator.add(*(Answer("input", sample, sample.image) for sample in samples))
        yield samples


@cache
def _code(pipeline: bool) -> Code:
    """The files that can affect a score, other than a network's own."""
    without = ["pacsrnet.models.baselines", *([] if pipeline else ["pacsrnet.inference"])]
    return hashed(source_files([__name__, "pacsrnet.evaluation.methods"], without))


def _of_weights(weights: "Weights", held_out: HeldOut) -> dict[str, Any]:
    known = {"weights": weights.origin, "weights_digest": weights.digest()}
    if not weights.trained_on:
        return known | {"trained_on": list(filter(None, [weights.origin.get("data")]))}
    leaks = {"leaks": leaked(held_out.looks, weights.trained_on), "leaks_checked": "weights"}
    return known | leaks | {"trained_on": list(dict.fromkeys(data["name"] for data in weights.trained_on))}


def _scores(name: str, held_out: HeldOut, evaluator: Evaluator, **more: Any) -> Scores:
    summary = {
        "format": FORMAT,
        "name": name,
        "data": held_out.data,
        "split": held_out.split,
        "samples": len(held_out.samples),
        "fingerprint": held_out.fingerprint,
        "source": held_out.source,
        "resolution": "native" if evaluator.native else "256x256",
        "notes": list(held_out.notes),
        "leaks": dict(held_out.leaks or {}),
        "leaks_checked": None if held_out.leaks is None else "splits",
        "code": code_version() | {"files": _code(more["scored"] == "pipeline")},
        **more,
        "rows": evaluator.summary(),
        "intervals": {key: row.intervals() for key, row in evaluator.rows.items()},
        "left_out": evaluator.rows["input"].left_out(),
    }
    return Scores(summary, [{"row": key} | record for key, row in evaluator.rows.items() for record in row.records()])


def evaluate(
    name: str,
    method: Method,
    held_out: HeldOut,
    native: bool = False,
    save: Path | None = None,
    between_samples: Callable[[], None] = lambda: None,
    with_cost: bool = True,
) -> Scores:
    """Score weights with every prompt kind that both they and the data have. `save` gets a folder per row."""
    from pacsrnet.evaluation.cost import cost  # `score` needs no network.

    usage, network, alone = method.weights.usage, method.weights.network, method.scored == "network"
    device = next(network.parameters()).device
    evaluator, clicks = (
        Evaluator(native, brief, device if device.type == "cuda" else "cpu") for brief in (False, True)
    )
    with new_folder(save) if save else nullcontext() as folder:
        for samples in _in_batches(held_out, evaluator):
            between_samples()
            exact = [question for sample in samples for question in questions(sample, usage.prompts)]
            imprecise = [q for s in samples if s.subjects and "dot" in usage.prompts for q in imprecise_clicks(s)]
            answers = method.answer(exact + imprecise)
            evaluator.add(*answers[: len(exact)])
            clicks.add(*answers[len(exact) :])
            for answer in answers[: len(exact)]:
                if folder:
                    write_png(folder / answer.row / f"{answer.sample.name}.png", on_host(answer.image))
                if folder and answer.mask is not None:
                    write_png(folder / f"{answer.row}_mask" / f"{answer.sample.name}.png", on_host(answer.mask) >= 0.5)
    return _scores(
        name,
        held_out,
        evaluator,
        scored=method.scored,
        network_size=f"{usage.size}x{usage.size}" if samples[0].subjects or not alone else "native",
        **_of_weights(method.weights, held_out),
        training_code=[trained] if (trained := method.weights.origin.get("source_hash")) else [],
        robustness=clicks.summary(),
        **(cost(network)._asdict() if alone and with_cost else {}),
    )


def score_pictures(name: str, folder: Path, held_out: HeldOut, native: bool = False) -> Scores:
    """Score any method's pictures, which carry their samples' names."""
    assert isinstance(held_out.samples, Pairs)
    files, evaluator = ResultFiles(folder, [pair.name for pair in held_out.samples.pairs]), Evaluator(native)
    resized: Counter[str] = Counter()
    for samples in _in_batches(held_out, evaluator):
        answers = [Answer("result", sample, files.read(sample, native)) for sample in samples]
        evaluator.add(*answers)
        resized.update(size_of(a.image.shape) for a in answers if a.image.shape != a.sample.target.shape)
    more = {"results_path": str(folder.resolve()), "resized": dict(resized), "unused_results": files.unused}
    return _scores(name, held_out, evaluator, scored="pictures", **more)
