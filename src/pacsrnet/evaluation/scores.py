"""The scores file that `train`, `eval` and `score` write, and that every table is made from."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pacsrnet.errors import InputError, Note
from pacsrnet.files import csv_text, write_json, write_text
from pacsrnet.formats import SCORES, read_scores
from pacsrnet.parts import flatten
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS

Rows = dict[str, dict[str, Any]]
"""By row, such as `dot`, then by a metric's key, such as `all.psnr` or `iou`."""
_BY_ROW = ("rows", "intervals", "robustness")


@dataclass
class Scores:
    """`docs/scoring.md` explains the fields. Scores compare only where the fingerprints are equal."""

    name: str
    scored: Literal["network", "pipeline", "pictures"]
    data: str
    split: str
    samples: int
    fingerprint: str
    resolution: str
    rows: Rows
    code: dict[str, Any]
    source: dict[str, Any] = field(default_factory=dict)
    dataset: str = ""
    notes: list[Note] = field(default_factory=list)
    intervals: Rows = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    leaks: dict[str, int] = field(default_factory=dict)
    leaks_checked: Literal["weights", "splits"] | None = None
    arrows: dict[str, Any] = field(default_factory=dict)
    test: str = ""
    # Of weights:
    baseline: str = ""
    narrowed: bool = False
    weights: dict[str, Any] = field(default_factory=dict)
    weights_digest: str | None = None
    weights_path: str | None = None
    trained_on: list[str] = field(default_factory=list)
    training_data: str | None = None
    reused: bool = False
    segmenter: bool = False
    network_size: str | None = None
    parameters: int | None = None
    macs: int | None = None
    robustness: Rows = field(default_factory=dict)
    # Of pictures:
    results_path: str = ""
    resized: dict[str, int] = field(default_factory=dict)
    per_image: list[dict[str, Any]] = field(default_factory=list)
    """It is saved as a CSV file beside the others."""

    @classmethod
    def read(cls, path: Path) -> "Scores":
        if not path.is_file():
            raise InputError(f"{path} does not exist. Name finished run folders, or files from `eval` or `score`.")
        content = read_scores(path)
        try:
            content |= {key: {n: dict(flatten(row)) for n, row in content.get(key, {}).items()} for key in _BY_ROW}
            content["notes"] = [Note(*note) for note in content["notes"].items()]
            return cls(**{each.name: content[each.name] for each in fields(cls) if each.name in content})
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Score it again.") from error

    def save(self, path: Path) -> None:
        content = {"format": SCORES, **vars(self), "notes": {note: note.kind for note in self.notes}}
        content |= {key: {name: _nested(row) for name, row in getattr(self, key).items()} for key in _BY_ROW}
        columns = list(dict.fromkeys(key for record in content.pop("per_image") for key in record))
        write_text(per_image_file(path), csv_text([columns, *(map(record.get, columns) for record in self.per_image)]))
        write_json(path, content)

    def below_input(self) -> dict[str, float]:
        """The rows that are over 1 dB worse than the untouched input, and by how much."""
        psnr = {key: row["all.psnr"] for key, row in self.rows.items() if not self.has_own_target(key)}
        return {key: psnr["input"] - value for key, value in psnr.items() if value and value < psnr["input"] - 1}

    def has_own_target(self, row: str) -> bool:
        """Without subjects, a dot on a shadow should remove that shadow alone."""
        return row == "shadow_dot" and self.rows.keys().isdisjoint(SUBJECT_KINDS)

    def mean(self, setting: str, key: str) -> float | None:
        """Of a row. `end_to_end` is the mean over the paper's prompts, or without subjects the shadow prompts."""
        kinds = (*SHADOW_KINDS, "no_mask") if self.rows.keys().isdisjoint(SUBJECT_KINDS) else SUBJECT_KINDS
        prompts = [kind for kind in kinds if kind in self.rows]
        values = [self.rows.get(name, {}).get(key) for name in (prompts if setting == "end_to_end" else [setting])]
        return fmean(values) if values and None not in values else None  # type: ignore[arg-type]


def per_image_file(scores_file: Path) -> Path:
    return scores_file.with_name(f"{scores_file.stem}.per_image.csv")


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        region, _, name = key.rpartition(".")
        (nested.setdefault(region, {}) if region else nested)[name] = value
    return nested
