"""Scoring a whole split, and the scores file that `train`, `eval` and `score` write."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pacsrnet.data.decode import SUFFIXES, read_picture, write_png
from pacsrnet.data.folder import Pairs
from pacsrnet.data.layouts import sample_name
from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.errors import InputError, listed
from pacsrnet.evaluation.evaluator import Answer, Evaluator
from pacsrnet.evaluation.methods import Method, NetworkAlone, imprecise_clicks, questions
from pacsrnet.files import csv_text, files_in, new_folder, write_json, write_text
from pacsrnet.provenance import code_version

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


def _each_sample(held_out: HeldOut, evaluator: Evaluator) -> Iterator[Sample]:
    for index in tqdm(range(len(held_out.samples)), desc=f"Scoring {held_out.split}", delay=2, mininterval=2):
        sample = held_out.samples[index]
        evaluator.add(Answer("input", sample, sample.image))
        yield sample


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
        "code": code_version(),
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
) -> Scores:
    """Score weights with every prompt kind that both they and the data have. `save` gets a folder per row."""
    evaluator, clicks, usage = Evaluator(native), Evaluator(native, brief=True), method.weights.usage
    with new_folder(save) if save else nullcontext() as folder:
        for sample in _each_sample(held_out, evaluator):
            between_samples()
            exact = list(questions(sample, usage.prompts))
            imprecise = list(imprecise_clicks(sample)) if sample.subjects and "dot" in usage.prompts else []
            answers = method.answer(exact + imprecise)
            for answer in answers[len(exact) :]:
                clicks.add(answer)
            for answer in answers[: len(exact)]:
                evaluator.add(answer)
                if folder:
                    write_png(folder / answer.row / f"{sample.name}.png", answer.image)
                if folder and answer.mask is not None:
                    write_png(folder / f"{answer.row}_mask" / f"{sample.name}.png", answer.mask >= 0.5)
    alone = isinstance(method, NetworkAlone)
    return _scores(
        name,
        held_out,
        evaluator,
        scored="network" if alone else "pipeline",
        network_size=f"{usage.size}x{usage.size}" if sample.subjects or not alone else "native",
        weights=method.weights.origin,
        training_code=[trained] if (trained := method.weights.origin.get("source_hash")) else [],
        robustness=clicks.summary(),
    )


def result_files(folder: Path, names: list[str]) -> dict[str, Path]:
    """Each sample's picture in a method's results. A missing one is an error, never a smaller test set."""
    if not folder.is_dir():
        raise InputError(f"The results folder {folder} does not exist.")
    found = defaultdict(list)
    for path in files_in(folder, SUFFIXES):
        found[sample_name(path.name)].append(path)
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{folder} lacks {len(missing)} of {len(names)} results, as NAME.png or .jpg:{listed(missing)}"
        )
    if twice := [" and ".join(path.name for path in found[name]) for name in names if len(found[name]) > 1]:
        raise InputError(f"{folder} has two results for one sample:{listed(twice)}")
    return {name: found[name][0] for name in names}


def score_pictures(name: str, folder: Path, held_out: HeldOut, native: bool = False) -> Scores:
    """Score any method's pictures, which carry their samples' names."""
    assert isinstance(held_out.samples, Pairs)
    files, evaluator = result_files(folder, [pair.name for pair in held_out.samples.pairs]), Evaluator(native)
    for sample in _each_sample(held_out, evaluator):
        picture = read_picture(files[sample.name])
        if native and picture.shape != sample.target.shape:
            raise InputError(f"{files[sample.name]} is not the size of its target, which --native needs.")
        evaluator.add(Answer("result", sample, picture))
    return _scores(name, held_out, evaluator, scored="pictures", results_path=str(folder.resolve()))
