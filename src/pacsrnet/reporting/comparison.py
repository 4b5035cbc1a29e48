"""What a sweep ends with: its runs in tables and side by side, and the paper's Table 2 with paired differences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Literal

from matplotlib.figure import Figure
from scipy.special import stdtrit

from pacsrnet.errors import Note
from pacsrnet.files import write_bytes, write_text
from pacsrnet.reporting import figures
from pacsrnet.reporting.captions import Results, describe, every, notes, paper_name
from pacsrnet.reporting.entries import Entry, chosen_samples, find_samples
from pacsrnet.reporting.plates import Picture, plain
from pacsrnet.reporting.table import Column, Interval, Number, Row, Table, latex_document
from pacsrnet.reporting.tables import (
    COSTS,
    MASKS,
    METRICS,
    RANKS,
    UNITS,
    costs,
    means,
    published,
    ranking,
    score_tables,
)

_SETTINGS = {"true_mask": "with the true mask", "end_to_end": "end to end"}
_COLUMNS = {f"all.{key}": column for key, column in METRICS.items()} | {"iou": MASKS["iou"]}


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
        comparable = {label: next(iter(_by_test_set(results)), results).get(label, {}) for label in results}
        tables = _ablation_tables(results, comparable, name)
        _write_figure(folder / name, Picture.of(name, "", _ablation_plot(comparable), pdf=True))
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
    tables = [replace(table, notes=[*table.notes, *map(Note, notes)]) for table in tables]
    shown = tables + published({scores.dataset for scores in every(results)}, ablation=kind == "ablation")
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
            for chosen in [{seed: scores for seed, scores in seeds.items() if scores.fingerprint == fingerprint}]
            if chosen or (not seeds and number == 0)
        }
        for number, fingerprint in enumerate(dict.fromkeys(scores.fingerprint for scores in every(results)))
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
    alike = {label: e for label, e in entries.items() if e.scores.fingerprint == first.scores.fingerprint}
    held_out = find_samples(list(alike.values()), [])
    shown = chosen_samples(held_out.samples)
    results = {label: entry.results(held_out, [each.sample for each in shown]) for label, entry in alike.items()}
    for plate, ending in zip(figures.side_by_side(results, shown), ("side-by-side", "errors"), strict=True):
        _write_figure(folder / f"{name}-{ending}", plate.picture(pdf=True))


def _write_figure(stem: Path, picture: Picture) -> None:
    for suffix, content in picture.files.items():
        write_bytes(stem.with_name(stem.name + suffix), content)


def paired_difference(variant: Mapping[int, float], base: Mapping[int, float]) -> tuple[float, float | None] | None:
    """The mean difference over shared seeds, and the half-width of its 95% t-interval, which one seed cannot give."""
    differences = [variant[seed] - base[seed] for seed in variant if seed in base]
    if (count := len(differences)) < 2:
        return (differences[0], None) if differences else None
    return fmean(differences), float(stdtrit(count - 1, 0.975) * stdev(differences) / count**0.5)


def _difference(results: Results, variant: str, setting: str) -> tuple[float, float | None] | None:
    """Of PSNR, from the first variant, which is the base."""
    ours, base = (
        {seed: value for seed, scores in results[name].items() if (value := scores.mean(setting, "all.psnr"))}
        for name in (variant, next(iter(results)))
    )
    return None if variant == next(iter(results)) else paired_difference(ours, base)


def _ablation_tables(results: Results, comparable: Results, name: str) -> list[Table]:
    """`comparable` is the part of `results` that was scored on the first one's test set."""
    lines = [f"Scores are of all regions. {RANKS}", UNITS]
    lines += [f"Differences from {paper_name(next(iter(results)))} are paired by seed, with t-intervals."]
    lines += [f"{v} was scored on another test set, so it is left out." for v in results if results[v] != comparable[v]]
    tables, reference = [], dict(enumerate(every(results)[:1]))
    for setting, words in _SETTINGS.items():
        keys = [key for key in _COLUMNS if key != "iou" or setting == "end_to_end"]
        rows = [Row("input", [None, *means(reference, "input", keys), *[None] * 4], None, "input", "Input")]
        for variant, seeds in comparable.items():
            mean, margin = _difference(comparable, variant, setting) or (None, None)
            cells = [Number(len(seeds)) if results[variant] else "failed", *means(seeds, setting, keys), *costs(seeds)]
            cells.append(None if mean is None else Number(mean))
            cells.append(None if mean is None or margin is None else Interval(mean - margin, mean + margin))
            worse = [row for scores in seeds.values() for row in scores.below_input()]
            harms = any((row == "true_mask") == (setting == "true_mask") for row in worse)
            rows.append(Row(variant, cells, None if harms else "", printed=paper_name(variant)))
        columns = [Column("Seeds"), *(_COLUMNS[key] for key in keys), *COSTS]
        columns += [Column("PSNR difference", 2, signed=True), Column("95% interval", 2, signed=True)]
        title = f"Ablations {words}" + "".join(f" on {describe(scores)}" for scores in reference.values())
        tables.append(
            Table(f"{name}-{setting}", title, "Variant", columns, rows, [*map(Note, lines), *notes(comparable)])
        )
    return tables


def _ablation_plot(results: Results) -> Figure:
    base, *variants = results
    figure = Figure((7, 1.2 + 0.35 * len(variants)), dpi=150, layout="constrained")
    for axes, (setting, words) in zip(figure.subplots(1, 2, sharey=True), _SETTINGS.items(), strict=True):
        for place, variant in enumerate(variants):
            if difference := _difference(results, variant, setting):
                axes.errorbar(difference[0], place, xerr=difference[1], fmt="o", color="C0", capsize=4)
        axes.axvline(0, color="grey", linewidth=1)
        axes.set_title(words.capitalize(), fontsize=9)
        axes.set_xlabel(plain(f"PSNR minus {paper_name(base)} (dB), with 95% interval"), fontsize=8)
        axes.set_yticks(range(len(variants)), [plain(paper_name(variant)) for variant in variants])
        axes.set_ylim(max(1, len(variants)) - 0.5, -0.5)
        axes.tick_params(labelsize=8)
    return figure
