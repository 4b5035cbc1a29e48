"""Reports across runs and scored methods: tables, figures and one self-contained page."""

import base64
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2

from pacsrnet.data.sample import HeldOut
from pacsrnet.errors import InputError, listed
from pacsrnet.files import bytes_digest, file_digest, read_json, real, refuse_overwrite, write_bytes, write_json
from pacsrnet.formats import REPORT, check_format
from pacsrnet.reporting import figures
from pacsrnet.reporting.captions import Results, describe, paper_name
from pacsrnet.reporting.entries import Entry, chosen_samples, find, find_samples
from pacsrnet.reporting.plates import Picture, Plate, curves
from pacsrnet.reporting.table import Table, latex_document
from pacsrnet.reporting.tables import across, published, score_tables

log = logging.getLogger(__name__)
RECORD = ".pacsrnet-report.json"
"""For each file that a report wrote, the digests that it may have."""
Methods = Mapping[str, Sequence[Entry]]
"""By label. Several entries are the seeds of one experiment."""


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[Table]
    pictures: Sequence[Picture] = ()
    notes: list[str] = field(default_factory=list)


def _methods(entries: Sequence[Entry]) -> Methods:
    """Runs that differ only in their seed are one method. Methods that share a name get their place as well."""
    groups: list[list[Entry]] = []
    for entry in entries:
        home = next((group for group in groups if all(_other_seed(entry, member) for member in group)), None)
        if home is None:
            groups.append(home := [])
        home.append(entry)
    uses, labelled = Counter(group[0].name for group in groups), {}
    for first, *others in groups:
        short = first.file.resolve().parent.name if first.run else first.file.stem
        labels = [f"{first.name} ({place})" for place in (short, first.file)] if uses[first.name] > 1 else [first.name]
        labelled[next((label for label in labels if label not in labelled), labels[-1])] = [first, *others]
    return labelled


def _other_seed(first: Entry, second: Entry) -> bool:
    ours, theirs = first.settings(), second.settings()
    differing = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
    return first.name == second.name and differing == {"seed"}


def _plates(methods: Methods, held_out: HeldOut, wishes: Sequence[str], notes: list[str]) -> list[Plate]:
    """Each method's figures, of its first seed. A method that cannot be shown gets a line in `notes`."""
    shown, results, plates = chosen_samples(held_out.samples, wishes), {}, []
    samples = [each.sample for each in shown]
    subjects = [] if wishes else figures.one_photo(held_out.samples)
    for number, (label, (entry, *_)) in enumerate(methods.items(), start=1):
        native = entry.scores.resolution == "native"
        try:
            results[paper_name(label, [entry.scores])] = entry.results(held_out, samples)
            if entry.scores.scored == "pictures":
                continue
            method, worst = entry.method, [held_out.samples[place] for place in entry.worst(4)]
            own = list(figures.weights_figures(method, subjects or samples[:3], samples, native))
            own += [figures.worst_cases(method, worst, native)] if worst else []
        except (InputError, OSError) as error:
            notes.append(f"No pictures of {label}: {error}")
            continue
        tag = f"-{number}" if len(methods) > 1 else ""
        plates += [replace(plate, name=plate.name + tag, caption=f"{label}. {plate.caption}") for plate in own]
    compared = figures.side_by_side(results, shown, native) if results and samples[0].has_target else []
    return compared + plates if len(results) > 1 else plates + compared


def _results(methods: Methods) -> Results:
    return {label: dict(enumerate(entry.scores for entry in seeds)) for label, seeds in methods.items()}


def _overview(test_sets: Sequence[Methods]) -> list[Section]:
    """One table of all the test sets, if a method is on several."""
    if len(labels := [label for methods in test_sets for label in methods]) == len(set(labels)):
        return []
    return [Section("All test sets", [across(list(map(_results, test_sets)), "tests")])]


def _section(methods: Methods, held_out: HeldOut | str, prefix: str, wishes: Sequence[str], paper: bool) -> Section:
    """`held_out` may be the reason that the data is not at hand. `paper` draws at full size, and as PDF too."""
    notes, pictures = [], []
    if isinstance(held_out, str):
        notes.append(f"No pictures: {held_out}.")
    else:
        plates = _plates(methods, held_out, wishes, notes)
        pictures = [plate.picture(pdf=True) if paper else plate.picture(pdf=False, largest=256) for plate in plates]
    histories = [
        (label if len(seeds) == 1 else f"{label}, seed {entry.settings()['seed']}", entry.run.history())
        for label, seeds in methods.items()
        for entry in seeds
        if entry.run and not entry.scores.test
    ]
    if plot := curves(histories):
        pictures.append(Picture.of("curves", "Training curves.", plot, pdf=paper))
    for note in notes:
        log.warning(note)
    results = _results(methods)
    title = describe(next(iter(results.values()))[0])
    return Section(title, score_tables(results, prefix), [replace(p, name=prefix + p.name) for p in pictures], notes)


def _page(title: str, sections: Sequence[Section]) -> dict[str, bytes]:
    """The page and its figures, by file name."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pacsrnet.reporting", "."), autoescape=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    pictures = [picture for section in sections for picture in section.pictures]
    files = {f"figures/{p.name}{suffix}": content for p in pictures for suffix, content in p.files.items()}
    page = pages.get_template("report.html.jinja").render(title=title, sections=sections)
    return files | {"report.html": page.encode(errors="backslashreplace")}


def write_run_report(folder: Path, tests: Mapping[str, HeldOut], trust: Sequence[str] = ()) -> None:
    """`tests` has the main test set under an empty name."""
    sets = {e.scores.test: {e.name: [e]} for e in Entry.all_in(folder, trust) if e.scores.test in tests}
    sections = [_section(methods, tests[test], test and f"{test}-", (), paper=False) for test, methods in sets.items()]
    _write(folder, _page(next(iter(sets[""])), _overview(list(sets.values())) + sections))


def _located(entries: Sequence[Entry], data: Sequence[Path]) -> HeldOut | str:
    try:
        return find_samples(entries, data)
    except (InputError, OSError) as error:
        return str(error)


def write_report(
    paths: Sequence[Path], out: Path, data: Sequence[Path] = (), samples: Sequence[str] = (), trust: Sequence[str] = ()
) -> list[Table]:
    """Each test set gets its own tables and figures. `samples` names those to show. Returns our tables."""
    test_sets, out = defaultdict(list), real(out)
    for entry in {entry.file.resolve(): entry for path in paths for entry in Entry.all_in(path, trust)}.values():
        test_sets[entry.scores.fingerprint, entry.scores.resolution].append(entry)
    _recorded(out, ("report.html", "tables.md", "tables.tex"))
    located = [_located(entries, data) for entries in test_sets.values()]
    at_hand = [each.samples for each in located if isinstance(each, HeldOut)]
    if unknown := [wish for wish in samples if not any(find(split, wish) for split in at_hand)]:
        raise InputError(f"The scored data at hand has no such sample (per_image.csv has the names):{listed(unknown)}")
    sections = _overview(list(map(_methods, test_sets.values()))) + [
        _section(_methods(entries), held_out, f"set{n}-" if len(test_sets) > 1 else "", samples, paper=True)
        for n, (entries, held_out) in enumerate(zip(test_sets.values(), located, strict=True), start=1)
    ]
    ours = [table for section in sections for table in section.tables]
    theirs = published({entries[0].scores.dataset for entries in test_sets.values()})
    texts = {f"{table.name}.csv": table.csv() for table in ours + theirs}
    texts |= {f"{table.name}.tex": table.latex() for table in ours + theirs}
    texts["tables.md"] = "\n".join(table.markdown() for table in ours + theirs)
    texts["tables.tex"] = latex_document(ours + theirs)
    page = _page("Results", sections + ([Section("The paper's own figures", theirs)] if theirs else []))
    _replace(out, {name: text.encode(errors="backslashreplace") for name, text in texts.items()} | page)
    return ours


def _recorded(folder: Path, names: Iterable[str]) -> dict[str, list[str]]:
    """The earlier report's record, after refusing any of these files that is not as that report left it."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder for the report.")
    record: dict[str, Any] = read_json(folder / RECORD) if (folder / RECORD).is_file() else {"format": REPORT}
    check_format(folder / RECORD, record, REPORT)
    files = {name: ids for name, ids in record.get("files", {}).items() if re.fullmatch(r"(figures/)?\w[\w.-]*", name)}
    way_out = "A report did not write it, or it was edited since. Move it, or name another folder with -o."
    for name in names:
        refuse_overwrite(folder / name, way_out, lambda path: file_digest(path) in files.get(name, ()))  # noqa: B023
    return files


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_bytes(folder / name, content)
    write_json(folder / RECORD, {"format": REPORT, "files": {name: [bytes_digest(files[name])] for name in files}})


def _replace(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, and delete the earlier report's others unless they were edited."""
    earlier, now = _recorded(folder, files), {name: [bytes_digest(data)] for name, data in files.items()}
    both = {name: earlier.get(name, []) + now.get(name, []) for name in earlier | now}
    write_json(folder / RECORD, {"format": REPORT, "files": both})  # An interruption leaves some of each.
    for name in earlier.keys() - now.keys():
        if (folder / name).is_file() and file_digest(folder / name) in earlier[name]:
            (folder / name).unlink()
    _write(folder, files)
