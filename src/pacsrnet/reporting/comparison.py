"""What a sweep ends with: its runs compared in tables, and side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pacsrnet.files import write_bytes, write_text
from pacsrnet.reporting import figures, plots
from pacsrnet.reporting.ablation import Ablation
from pacsrnet.reporting.choice import chosen_samples
from pacsrnet.reporting.entries import Entry, find_samples
from pacsrnet.reporting.published import published
from pacsrnet.reporting.summaries import Results, every
from pacsrnet.reporting.table import Column, Number, Row, Table, latex_document
from pacsrnet.reporting.tables import ranking, score_tables


def write_comparison(
    folder: Path, name: str, results: Results, kind: Literal["methods", "grid", "ablation"], notes: Sequence[str] = ()
) -> list[Table]:
    """Write NAME.md, .tex and .csv, and a LaTeX fragment and a CSV file for each table. Returns our tables.

    Args:
        results: Each row's scores by seed, in the order to show. A row without any is shown as failed.
        kind: `methods` is the paper's Table 1. `grid` is ranked on validation. Both give each test set tables of
            its own. `ablation` pairs each row with the first by seed, and draws the differences too.
        notes: More lines for the caption, such as what failed.
    """
    if kind == "ablation":
        tables = Ablation(results).tables(name)
        _write_figure(folder / name, plots.Picture.of(name, "", Ablation(results).plot(), pdf=True))
        main = tables[:1]
    else:
        test_sets = _by_test_set(results)
        prefixes = [f"{name}-set{n}-" if len(test_sets) > 1 else f"{name}-" for n in range(1, len(test_sets) + 1)]
        made = [
            [ranking(each, prefix + "ranking")] if kind == "grid" else score_tables(each, prefix)
            for each, prefix in zip(test_sets, prefixes, strict=True)
        ]
        failed = Table(
            f"{name}-failed", "No run finished", "Run", [Column("Seeds")], [Row(r, ["failed"]) for r in results]
        )
        main, tables = [each[0] for each in made] or [failed], [table for each in made for table in each] or [failed]
    tables = [replace(table, notes=[*table.notes, *notes]) for table in tables]
    shown = tables + published({summary["data"] for summary in every(results)}, ablation=kind == "ablation")
    write_text(folder / f"{name}.md", "\n".join(table.markdown() for table in shown))
    write_text(folder / f"{name}.tex", latex_document(shown))
    write_text(folder / f"{name}.csv", _joined(main).csv())
    for table in tables:
        write_text(folder / f"{table.name}.csv", table.csv())
        write_text(folder / f"{table.name}.tex", table.latex())
    return tables


def _by_test_set(results: Results) -> list[Results]:
    """Failed rows go with the first."""
    return [
        {
            label: chosen
            for label, seeds in results.items()
            for chosen in [{seed: summary for seed, summary in seeds.items() if summary["fingerprint"] == fingerprint}]
            if chosen or (not seeds and number == 0)
        }
        for number, fingerprint in enumerate(dict.fromkeys(summary["fingerprint"] for summary in every(results)))
    ]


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
    alike = {label: e for label, e in entries.items() if e.summary["fingerprint"] == first.summary["fingerprint"]}
    held_out = find_samples(list(alike.values()), [])
    shown = chosen_samples(held_out.samples)
    results = {label: entry.results(held_out, [each.sample for each in shown]) for label, entry in alike.items()}
    for plate, ending in zip(figures.side_by_side(results, shown), ("side-by-side", "errors"), strict=True):
        _write_figure(folder / f"{name}-{ending}", plate.picture(pdf=True))


def _write_figure(stem: Path, picture: plots.Picture) -> None:
    for suffix, content in picture.files.items():
        write_bytes(stem.with_name(stem.name + suffix), content)
