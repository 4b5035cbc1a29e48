"""Scoring a whole split: weights, or any method's pictures."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pacsrnet.data.folders.folder import Pairs
from pacsrnet.data.sample import HeldOut, Sample, leaked
from pacsrnet.errors import Note
from pacsrnet.evaluation.evaluator import Answer, Evaluator, Method, batches, imprecise_clicks, on_host, questions
from pacsrnet.evaluation.metrics import Added
from pacsrnet.evaluation.result_files import ResultFiles, size_of
from pacsrnet.evaluation.scores import Scores
from pacsrnet.files import new_folder
from pacsrnet.pictures.plain import write_png
from pacsrnet.provenance import code_version, hashed, source_files


def _in_batches(held_out: HeldOut, evaluator: Evaluator) -> Iterator[list[Sample]]:
    """The samples, whose untouched inputs are scored on the way."""
    places = tqdm(range(len(held_out.samples)), desc=f"Scoring {held_out.split}", delay=2, mininterval=2)
    for samples in batches(map(held_out.samples.__getitem__, places), lambda s: s.shadow.size, evaluator.device):
        evaluator.add(*(Answer("input", sample, sample.image) for sample in samples))
        yield samples


def score_weights(
    name: str,
    method: Method,
    held_out: HeldOut,
    native: bool = False,
    save: Path | None = None,
    between_samples: Callable[[], None] = lambda: None,
    with_cost: bool = True,
    added: Added | None = None,
) -> Scores:
    """Score weights with every prompt kind that both they and the data have. `save` gets a folder per row."""
    from pacsrnet.evaluation.methods import cost  # `score` needs no network.

    usage, network, alone = method.weights.usage, method.weights.network, method.scored == "network"
    device = next(network.parameters()).device
    evaluator = Evaluator(native, device=device if device.type == "cuda" else "cpu", added=added)
    clicks = Evaluator(native, brief=True, device=evaluator.device)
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
    scores, weights = _scores(name, method.scored, held_out, evaluator), method.weights
    scores.weights, scores.weights_digest, scores.robustness = weights.origin, weights.digest(), clicks.summary()
    side = usage.size if samples[0].subjects or not alone else network.test_size
    scores.network_size = f"{side}x{side}" if side else "native"
    scores.baseline, scores.narrowed = network.config.baseline, network.config.narrowed
    scores.parameters, scores.macs = cost(network) if alone and with_cost else (None, None)
    names = [data["name"] for data in weights.trained_on] or filter(None, [weights.origin.get("data")])
    scores.trained_on = list(dict.fromkeys(names))
    if weights.trained_on:
        scores.leaks, scores.leaks_checked = leaked(held_out.looks, weights.trained_on), "weights"
    return scores


def score_pictures(
    name: str, folder: Path, held_out: HeldOut, native: bool = False, added: Added | None = None, row: str = "result"
) -> Scores:
    """The pictures carry their samples' names."""
    assert isinstance(held_out.samples, Pairs)
    files = ResultFiles(folder, [pair.name for pair in held_out.samples.pairs])
    evaluator = Evaluator(native, added=added)
    resized: Counter[str] = Counter()
    for samples in _in_batches(held_out, evaluator):
        answers = [Answer(row, sample, files.read(sample, native)) for sample in samples]
        evaluator.add(*answers)
        resized.update(size_of(a.image.shape) for a in answers if a.image.shape != a.sample.target.shape)
    scores = _scores(name, "pictures", held_out, evaluator)
    scores.notes += [Note(f"Not used: {files.unused} other picture(s) in {folder}.", "remark")] * bool(files.unused)
    return replace(scores, results_path=str(folder.resolve()), resized=dict(resized))


def _scores(name: str, scored: Any, held_out: HeldOut, evaluator: Evaluator) -> Scores:
    without = ["pacsrnet.models.baselines", *([] if scored == "pipeline" else ["pacsrnet.inference"])]
    return Scores(
        name,
        scored,
        held_out.data,
        held_out.split,
        len(held_out.samples),
        held_out.fingerprint,
        resolution="native" if evaluator.native else "256x256",
        rows=evaluator.summary(),
        code=code_version() | {"files": hashed(source_files([__name__], without))},
        arrows=evaluator.added.arrows,
        source=held_out.source,
        dataset=held_out.dataset,
        notes=list(held_out.notes),
        intervals={key: row.intervals() for key, row in evaluator.rows.items()},
        left_out=evaluator.rows["input"].left_out(),
        leaks=dict(held_out.leaks or {}),
        leaks_checked=None if held_out.leaks is None else "splits",
        per_image=[{"row": key} | record for key, row in evaluator.rows.items() for record in row.records()],
    )
