"""A scores file, and finding again the data, weights and pictures that it was made from."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pacsrnet.data.folder import Pairs, open_folder
from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.data.scenes.source import SceneSplit
from pacsrnet.devices import choose_device
from pacsrnet.errors import InputError, check_format
from pacsrnet.evaluation.batches import on_host
from pacsrnet.evaluation.methods import NetworkAlone, Pipeline
from pacsrnet.evaluation.questions import Method, questions
from pacsrnet.evaluation.result_files import ResultFiles
from pacsrnet.evaluation.scores import FORMAT, per_image_file
from pacsrnet.files import read_json, read_text
from pacsrnet.models.weights import load_weights


@dataclass(frozen=True)
class Entry:
    """A run folder's `metrics.json`, or a file from `eval` or `score`."""

    file: Path
    summary: dict[str, Any]
    trust: Sequence[str] = ()
    """The modules that its weights may import."""

    @classmethod
    def read(cls, path: Path, trust: Sequence[str] = ()) -> "Entry":
        file = path / "metrics.json" if path.is_dir() else path
        if not file.is_file():
            raise InputError(
                f"{file} does not exist. Name finished run folders, or files from `eval` or `score --json`."
            )
        summary = read_json(file)
        if "rows" not in summary:
            raise InputError(f"{file} holds no scores. Name a run folder, or a file from `eval` or `score --json`.")
        check_format(str(file), summary.get("format"), FORMAT)
        return cls(file, summary, trust)

    @property
    def name(self) -> str:
        return self.summary["name"] + (" (pipeline)" if self.summary["scored"] == "pipeline" else "")

    @property
    def is_run(self) -> bool:
        return self.file.name == "metrics.json" and self.file.with_name("history.json").is_file()

    def settings(self) -> dict[str, Any]:
        """What a run was trained with. Empty for other scores."""
        record = self.file.with_name("run.json")
        return read_json(record).get("settings", {}) if self.is_run and record.is_file() else {}

    @cached_property
    def method(self) -> Method:
        weights = load_weights(self.file.parent if self.is_run else self.summary["weights_path"], self.trust)
        if weights.origin != self.summary["weights"]:
            raise InputError("its weights have changed since they were scored")
        weights.network.to(choose_device())
        if self.summary["scored"] == "pipeline":
            return Pipeline.of(weights, self.summary["segmenter"])
        return NetworkAlone(weights, native=True)

    def results(self, held_out: HeldOut, samples: Sequence[Sample]) -> list[np.ndarray]:
        """The pictures that were scored, or a network's results with the true mask."""
        if self.summary["scored"] == "pictures":
            assert isinstance(held_out.samples, Pairs)
            files = ResultFiles(Path(self.summary["results_path"]), [pair.name for pair in held_out.samples.pairs])
            return [files.read(sample) for sample in samples]
        asked = [next(questions(sample, self.method.weights.usage.prompts)) for sample in samples]
        return [on_host(answer.image) for answer in self.method.answer(asked)]

    def worst(self, count: int) -> list[int]:
        """The places in the split of the samples that gained least, with the first prompt if there is one."""
        if not per_image_file(self.file).is_file():
            return []
        psnr: dict[str, dict[str, float]] = defaultdict(dict)
        for record in csv.DictReader(read_text(per_image_file(self.file)).splitlines()):
            psnr[record["row"]][record["name"]] = float(record["all.psnr"])
        after = psnr[list(self.summary["rows"])[:3][-1]]
        return np.argsort([after.get(name, np.inf) - before for name, before in psnr["input"].items()])[:count].tolist()


def find_samples(entries: Sequence[Entry], folders: Sequence[Path]) -> HeldOut:
    """The test set that the entries were scored on, from where they found it or from one of `folders`."""
    first = entries[0].summary
    if scenes := first["source"].get("scenes"):
        found = SceneSplit.from_source(scenes).held_out()
        if found.fingerprint == first["fingerprint"]:
            return found
    recorded = (Path(path) for entry in entries if (path := entry.summary["source"].get("path")))
    for folder in map(open_folder, dict.fromkeys([*folders, *filter(Path.is_dir, recorded)])):
        if folder.digest_of(folder.indices(first["split"])) == first["fingerprint"]:
            return folder.held_out(first["split"])
    raise InputError("the data that was scored is no longer where it was; pass it with --data")
