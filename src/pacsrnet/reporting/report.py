"""Reports across runs and scored methods: tables, figures and one self-contained page."""

import base64
import csv
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pacsrnet.data.decode import read_picture
from pacsrnet.data.folder import open_folder
from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.data.scenes.source import SceneSplit
from pacsrnet.errors import InputError, check_format
from pacsrnet.evaluation.methods import Method, NetworkAlone, Pipeline
from pacsrnet.evaluation.scores import FORMAT, per_image_file, result_files
from pacsrnet.files import read_json, read_text, write_bytes, write_text
from pacsrnet.inference.remover import ShadowRemover
from pacsrnet.models.weights import load_weights
from pacsrnet.reporting import figures, plots
from pacsrnet.reporting.figures import Picture
from pacsrnet.reporting.published import PUBLISHED
from pacsrnet.reporting.tables import Table, describe, row_label, score_tables

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """A run folder's `metrics.json`, or a file from `eval` or `score`."""

    file: Path
    summary: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Entry":
        file = path / "metrics.json" if path.is_dir() else path
        if not file.is_file():
            raise InputError(
                f"{file} does not exist. Name finished run folders, or files from `eval` or `score --json`."
            )
        summary = read_json(file)
        check_format(str(file), summary.get("format"), FORMAT)
        if "rows" not in summary:
            raise InputError(f"{file} holds no scores. Name a run folder, or a file from `eval` or `score --json`.")
        return cls(file, summary)

    @property
    def name(self) -> str:
        return self.summary["name"]

    @property
    def is_run(self) -> bool:
        return self.file.name == "metrics.json" and self.file.with_name("history.json").is_file()

    @property
    def main_row(self) -> str:
        rows = [row for row in self.summary["rows"] if row != "input"]
        return rows[1] if len(rows) > 1 else rows[0]

    def method(self) -> Method:
        weights = load_weights(self.file.parent if self.is_run else self.summary["weights_path"])
        if weights.origin != self.summary["weights"]:
            raise InputError("its weights have changed since they were scored")
        if self.summary["scored"] == "pipeline":
            return Pipeline(ShadowRemover(weights, segmenter=self.summary["segmenter"]))
        return NetworkAlone(weights, native=True)

    def worst(self, count: int) -> list[int]:
        """The places in the split of the samples that gained least."""
        psnr: dict[str, dict[str, float]] = defaultdict(dict)
        for record in csv.DictReader(read_text(per_image_file(self.file)).splitlines()):
            psnr[record["row"]][record["name"]] = float(record["all.psnr"])
        gains = [psnr[self.main_row].get(name, np.inf) - before for name, before in psnr["input"].items()]
        return np.argsort(gains)[:count].tolist()


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[Table]
    pictures: Sequence[Picture] = ()
    notes: Sequence[str] = ()


def _find_samples(entries: Sequence[Entry], folders: Sequence[Path]) -> HeldOut:
    """The test set that the entries were scored on, from where they found it or from one of `folders`."""
    first = entries[0].summary
    if scenes := first["source"].get("scenes"):
        found = SceneSplit(**scenes | {"photos": [Path(path) for path in scenes["photos"]]}).held_out()
        if found.fingerprint == first["fingerprint"]:
            return found
    recorded = (Path(path) for entry in entries if (path := entry.summary["source"].get("path")))
    for folder in dict.fromkeys([*folders, *filter(Path.is_dir, recorded)]):
        if (found := open_folder(folder).held_out(first["split"])).fingerprint == first["fingerprint"]:
            return found
    raise InputError("the data that was scored is no longer where it was; pass it with --data")


def _entry_pictures(entry: Entry, held_out: HeldOut) -> tuple[list[Picture], Callable[[Sample], np.ndarray]]:
    """An entry's own figures, and a function that gives its result for a sample."""
    if entry.summary["scored"] == "pictures":
        names = [sample.name for sample in figures.spread(held_out.samples, 4)]
        files = result_files(Path(entry.summary["results_path"]), names)
        return [], lambda sample: read_picture(files[sample.name])
    method = entry.method()
    worst = figures.worst_cases(method, [held_out.samples[index] for index in entry.worst(4)])
    return [*figures.weights_figures(method, held_out.samples), worst], figures.first_result(method)


def _section(entries: Sequence[Entry], prefix: str, find_samples: Callable[[], HeldOut]) -> Section:
    pictures, results, notes = [], [], []
    try:
        held_out = find_samples()
    except (InputError, OSError) as error:
        notes.append(f"No pictures: {error}.")
    else:
        for number, entry in enumerate(entries, start=1):
            try:
                own, result = _entry_pictures(entry, held_out)
            except (InputError, OSError) as error:
                notes.append(f"No pictures of {entry.name}: {error}")
                continue
            results.append((row_label(entry.summary, entry.main_row), result))
            tag = f"-{number}" if len(entries) > 1 else ""
            pictures += [Picture(p.name + tag, f"{entry.name}. {p.caption}", p.png) for p in own]
        if results:
            pictures.insert(0 if len(results) > 1 else len(pictures), figures.side_by_side(results, held_out.samples))
    if histories := [(e.name, read_json(e.file.with_name("history.json"))) for e in entries if e.is_run]:
        pictures.append(Picture("curves", "Training curves.", plots.curves(histories)))
    for note in notes:
        log.warning(note)
    tables = score_tables([entry.summary for entry in entries], prefix)
    return Section(describe(entries[0].summary), tables, [replace(p, name=prefix + p.name) for p in pictures], notes)


def _named_apart(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Entries that share a name get their folder's or file's as well."""
    uses = Counter((entry.name, entry.summary["scored"]) for entry in entries)
    for entry in entries:
        place = entry.file.resolve().parent.name if entry.is_run else entry.file.stem
        shared = uses[entry.name, entry.summary["scored"]] > 1
        yield replace(entry, summary=entry.summary | {"name": f"{entry.name} ({place})"}) if shared else entry


def _write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pacsrnet.reporting", "."), autoescape=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    for picture in (picture for section in sections for picture in section.pictures):
        write_bytes(path.parent / "figures" / f"{picture.name}.png", picture.png)
    write_text(path, pages.get_template("report.html.jinja").render(title=title, sections=sections))


def latex_document(tables: Sequence[Table]) -> str:
    preamble = "\\documentclass{article}\n\\usepackage[margin=2cm]{geometry}\n\\usepackage{booktabs,graphicx}\n"
    floats = "".join(table.latex() + ("\\clearpage\n" if n % 4 == 3 else "\n") for n, table in enumerate(tables))
    return f"{preamble}\\begin{{document}}\n\n{floats}\\end{{document}}\n"


def write_run_report(folder: Path, held_out: HeldOut) -> None:
    entry = Entry.read(folder)
    _write_page(folder / "report.html", entry.name, [_section([entry], "", lambda: held_out)])


def write_report(paths: Sequence[Path], out: Path, data: Sequence[Path] = ()) -> list[Table]:
    """Each test set gets its own tables and figures. Returns our tables."""
    test_sets = defaultdict(list)
    for entry in map(Entry.read, dict.fromkeys(paths)):
        test_sets[entry.summary["fingerprint"], entry.summary["resolution"]].append(entry)
    sections = [
        _section(
            list(_named_apart(entries)), f"set{n}-" if len(test_sets) > 1 else "", partial(_find_samples, entries, data)
        )
        for n, entries in enumerate(test_sets.values(), start=1)
    ]
    ours = [table for section in sections for table in section.tables]
    for table in [*ours, *PUBLISHED]:
        write_text(out / f"{table.name}.csv", table.csv())
    write_text(out / "tables.md", "\n".join(table.markdown() for table in [*ours, *PUBLISHED]))
    write_text(out / "tables.tex", latex_document([*ours, *PUBLISHED]))
    _write_page(out / "report.html", "Results", [*sections, Section("The paper's own figures", PUBLISHED)])
    return ours
