"""A scores file, the data, weights and pictures that it was made from, and the samples that figures show of them."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pacsrnet.data.folders.folder import Folder, Pairs
from pacsrnet.data.folders.pairs import sample_name
from pacsrnet.data.sample import HeldOut, Sample, Split, evenly_spaced
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.devices import choose_device
from pacsrnet.errors import InputError
from pacsrnet.evaluation.evaluator import Method, on_host, questions
from pacsrnet.evaluation.methods import NetworkAlone, WithPipeline
from pacsrnet.evaluation.result_files import ResultFiles
from pacsrnet.evaluation.scores import Scores, per_image_file
from pacsrnet.files import read_text
from pacsrnet.formats import score_files
from pacsrnet.models.weights import load_weights
from pacsrnet.runs.run import Run

_SHOWN, _CANDIDATES = 4, 12


@dataclass(frozen=True)
class Entry:
    """A run folder's `metrics.json`, or a file from `eval` or `score`."""

    file: Path
    scores: Scores
    trust: Sequence[str] = ()
    """The modules that its weights may import."""

    @classmethod
    def read(cls, path: Path, trust: Sequence[str] = ()) -> "Entry":
        file = path / "metrics.json" if path.is_dir() else path
        return cls(file, Scores.read(file), trust)

    @classmethod
    def all_in(cls, path: Path, trust: Sequence[str] = ()) -> list["Entry"]:
        """A run has one for each test set."""
        further = [file for test, file in score_files(path).items() if test and file.is_file()] if path.is_dir() else []
        return [cls.read(each, trust) for each in (path, *further)]

    @property
    def name(self) -> str:
        return self.scores.name + (" (pipeline)" if self.scores.scored == "pipeline" else "")

    @property
    def run(self) -> Run | None:
        in_a_run = self.file.with_name("history.json").is_file() and self.file in score_files(self.file.parent).values()
        return Run(self.file.parent) if in_a_run else None

    def settings(self) -> dict[str, Any]:
        """What a run was trained with. Empty for other scores."""
        return self.run.record().get("settings", {}) if self.run else {}

    @cached_property
    def method(self) -> Method:
        weights = load_weights(self.run.path if self.run else self.scores.weights_path, self.trust)
        if weights.origin != self.scores.weights:
            raise InputError("its weights have changed since they were scored")
        weights.network.to(choose_device())
        if self.scores.scored == "pipeline":
            return WithPipeline.of(weights, self.scores.segmenter)
        return NetworkAlone(weights, native=True)

    def results(self, held_out: HeldOut, samples: Sequence[Sample]) -> list[np.ndarray]:
        """The pictures that were scored, or a network's results with the true mask."""
        if self.scores.scored == "pictures":
            assert isinstance(held_out.samples, Pairs)
            files = ResultFiles(Path(self.scores.results_path), [pair.name for pair in held_out.samples.pairs])
            return [files.read(sample) for sample in samples]
        asked = [next(questions(sample, self.method.weights.usage.prompts)) for sample in samples]
        return [on_host(answer.image) for answer in self.method.answer(asked)]

    def worst(self, count: int) -> list[int]:
        """The places in the split of the samples that gained least, with the first prompt if there is one."""
        if not (per_image_file(self.file).is_file() and self.scores.rows["input"]["all.psnr"]):
            return []
        psnr: dict[str, dict[str, float]] = defaultdict(dict)
        for record in csv.DictReader(read_text(per_image_file(self.file)).splitlines()):
            psnr[record["row"]][record["name"]] = float(record["all.psnr"] or "nan")
        after = psnr[list(self.scores.rows)[:3][-1]]
        return np.argsort([after.get(name, np.inf) - before for name, before in psnr["input"].items()])[:count].tolist()


def find_samples(entries: Sequence[Entry], folders: Sequence[Path]) -> HeldOut:
    """The test set that the entries were scored on, from where they found it or from one of `folders`."""
    first = entries[0].scores
    if scenes := first.source.get("scenes"):
        found = SceneSplit.from_source(scenes).held_out()
        if found.fingerprint == first.fingerprint:
            return found
    recorded = (Path(path) for entry in entries if (path := entry.scores.source.get("path")))
    for folder in map(Folder, dict.fromkeys([*folders, *filter(Path.is_dir, recorded)])):
        if folder.digest_of(folder.indices(first.split)) == first.fingerprint:
            return folder.held_out(first.split)
    raise InputError("the data that was scored is no longer where it was; pass it with --data")


class Shown(NamedTuple):
    sample: Sample
    zoom: tuple[int, int] | None = None
    """The (x, y) that insets enlarge, if the user chose it."""


def _visibility(sample: Sample) -> float:
    """The shadow's depth, times its share of the picture's side."""
    depth = sample.target[sample.shadow].astype(np.float32) - sample.image[sample.shadow]
    return float(depth.mean() * min(0.2, sample.shadow.mean()) ** 0.5) if depth.size else -np.inf


def chosen_samples(samples: Split, wishes: Sequence[str] = ()) -> list[Shown]:
    """The samples that `wishes` name, or else those with the clearest shadows of a few different photos."""
    if wished := list(filter(None, (find(samples, wish) for wish in wishes))):
        return wished
    places: Sequence[int] = range(len(samples))
    if isinstance(samples, Pairs):
        places = sorted({pair.photo: place for place, pair in reversed(list(enumerate(samples.pairs)))}.values())
    some = (samples[places[n]] for n in evenly_spaced(len(places), _CANDIDATES))
    candidates = {sample: _visibility(sample) for sample in some}
    clearest = sorted(candidates, key=candidates.__getitem__, reverse=True)[:_SHOWN]
    return [Shown(sample) for sample in [each for each in clearest if candidates[each] > 0] or clearest]


def find(samples: Split, wish: str) -> Shown | None:
    """The sample for `NAME` or `NAME@X,Y`."""
    match = re.fullmatch(r"(.+)@(\d+),(\d+)", wish)
    name, zoom = (match[1], (int(match[2]), int(match[3]))) if match else (wish, None)
    if isinstance(samples, Pairs):
        places = [place for place, pair in enumerate(samples.pairs) if pair.name in (name, sample_name(name))]
        return Shown(samples[places[0]], zoom) if places else None
    number = name.partition("_")[0]  # A scene's name begins with its place.
    sample = samples[int(number)] if number.isdecimal() and int(number) < len(samples) else None
    return Shown(sample, zoom) if sample and name in (sample.name, sample.photo) else None
