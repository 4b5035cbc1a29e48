"""What a sweep ends with: its runs in tables and side by side, or the ablations' differences from their base."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from pacsrnet.errors import InputError, Note
from pacsrnet.evaluation.scores import Scores
from pacsrnet.files import write_bytes, write_text
from pacsrnet.reporting import figures
from pacsrnet.reporting.captions import Results, every, paper_name
from pacsrnet.reporting.entries import Entry, chosen_samples, find_samples
from pacsrnet.reporting.plates import Picture, plain
from pacsrnet.reporting.table import Column, Number, Row, Table, latex_document
from pacsrnet.reporting.tables import SETTINGS, ablation_tables, across, from_base, published, ranking, score_tables


def write_comparison(
    folder: Path, name: str, results: Results, kind: str, notes: Sequence[str] = (), /, **further: Results
) -> list[Table]:
    """Write NAME.md, .tex and .csv, and a LaTeX fragment and a CSV file for each table. Returns our tables.

    Args:
        results: Each row's scores by seed, in the order to show. A row without any is shown as failed.
        kind: `methods` is the paper's Table 1. `grid` is ranked on validation. Both give each test set tables of
            its own. `ablation` pairs each row with the first by seed, and draws the differences too.
        notes: More lines for the caption, such as what failed.
        further: The same rows on each of `data.tests`, by its name.
    """
    if kind == "ablation":
        comparable = {label: next(iter(_by_test_set(results)), results).get(label, {}) for label in results}
        tables = ablation_tables(results, comparable, name)
        _write_figure(folder / name, Picture.of(name, "", _ablation_plot(comparable), pdf=True))
        main = tables[:1]
    else:
        test_sets = _by_test_set(results)
        prefixes = [f"{name}-set{n}-" if len(test_sets) > 1 else f"{name}-" for n in range(1, len(test_sets) + 1)]
        made = [
            [ranking(each, prefix + "ranking")] if kind == "grid" else score_tables(each, prefix)
            for each, prefix in zip(test_sets, prefixes, strict=True)
        ]
        rows = [Row(label, ["failed"]) for label in results]
        made = made or [[Table(f"{name}-failed", "No run finished", "Run", [Column("Seeds")], rows)]]
        main, tables = [each[0] for each in made], [table for each in made for table in each]
    if further:
        tables += [table for test, each in further.items() for table in score_tables(each, f"{name}-{test}-")]
        tables.insert(0, across([_by_test_set(results)[0], *further.values()], f"{name}-tests"))
    tables = [replace(table, notes=[*table.notes, *map(Note, notes)]) for table in tables]
    datasets = {scores.dataset for each in (results, *further.values()) for scores in every(each)}
    shown = tables + published(datasets, ablation=kind == "ablation")
    write_text(folder / f"{name}.md", "\n".join(table.markdown() for table in shown))
    write_text(folder / f"{name}.tex", latex_document(shown))
    write_text(folder / f"{name}.csv", _joined(main).csv())
    for table in tables:
        write_text(folder / f"{table.name}.csv", table.csv())
        write_text(folder / f"{table.name}.tex", table.latex())
    return tables


def _by_test_set(results: Results) -> list[Results]:
    """Failed rows go with the first."""
    test_sets = {scores.fingerprint: dict[str, dict[int, Scores]]() for scores in every(results)}
    for label, seeds in results.items():
        for seed, scores in seeds.items():
            test_sets[scores.fingerprint].setdefault(label, {})[seed] = scores
        if test_sets and not seeds:
            next(iter(test_sets.values()))[label] = {}
    return list(test_sets.values())


def _joined(tables: Sequence[Table]) -> Table:
    """The rows of several test sets' tables as one, with each set's number in a last column."""
    if len(tables) == 1:
        return tables[0]
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    rows = [
        replace(row, cells=[*map(dict(zip(table.columns, row.cells, strict=True)).get, columns), Number(number)])
        for number, table in enumerate(tables, start=1)
        for row in table.rows
    ]
    return replace(tables[0], columns=[*columns, Column("Test set")], rows=rows)


def write_side_by_side(folder: Path, name: str, runs: Mapping[str, Path], trust: Sequence[str] = ()) -> None:
    """Write NAME-side-by-side and NAME-errors, as PNG and PDF, for the finished runs on the first one's test set."""
    entries = {label: Entry.read(path, trust) for label, path in runs.items()}
    first = next(iter(entries.values()))
    alike = {label: e for label, e in entries.items() if e.scores.fingerprint == first.scores.fingerprint}
    held_out = find_samples(list(alike.values()), [])
    shown = chosen_samples(held_out.samples)
    if not (samples := [each.sample for each in shown])[0].has_target:
        raise InputError("the data has no shadow-free pictures.")
    results = {paper_name(label, [entry.scores]): entry.results(held_out, samples) for label, entry in alike.items()}
    for plate, ending in zip(figures.side_by_side(results, shown, False), ("side-by-side", "errors"), strict=True):
        _write_figure(folder / f"{name}-{ending}", plate.picture(pdf=True))


def _write_figure(stem: Path, picture: Picture) -> None:
    for suffix, content in picture.files.items():
        write_bytes(stem.with_name(stem.name + suffix), content)


def _ablation_plot(results: Results) -> Figure:
    base, *variants = results
    figure = Figure((7, 1.2 + 0.35 * len(variants)), dpi=150, layout="constrained")
    for axes, (setting, words) in zip(figure.subplots(1, 2, sharey=True), SETTINGS.items(), strict=True):
        for place, variant in enumerate(variants):
            if difference := from_base(results, variant, setting):
                axes.errorbar(difference[0], place, xerr=difference[1], fmt="o", color="C0", capsize=4)
        axes.axvline(0, color="grey", linewidth=1)
        axes.set_title(words.capitalize(), fontsize=9)
        axes.set_xlabel(plain(f"PSNR minus {paper_name(base)} (dB), with 95% interval"), fontsize=8)
        axes.set_yticks(range(len(variants)), [plain(paper_name(variant)) for variant in variants])
        axes.set_ylim(max(1, len(variants)) - 0.5, -0.5)
        axes.tick_params(labelsize=8)
    return figure
