"""The paper's Tables 1 and 3, imprecise clicks, and a grid's ranking, for results on one test set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pacsrnet.prompts.kinds import SUBJECT_KINDS
from pacsrnet.reporting.summaries import (
    COST_COLUMNS,
    METRICS,
    RMSE_NOTE,
    Results,
    Summary,
    below_input,
    cost_cells,
    describe,
    every,
    mean_of_rows,
    notes,
    over_seeds,
    own_notes,
    paper_name,
    remarks,
    row_name,
    training_notes,
)
from pacsrnet.reporting.table import Cell, Column, Interval, Number, Row, Table

_REGIONS = {"shadow": "Shadow", "non_shadow": "Non-shadow", "all": "All"}
REMOVAL_COLUMNS = [replace(column, group=group) for group in _REGIONS.values() for column in METRICS.values()]
_IOU, _BCE, _COLLATERAL = Column("IoU", 3, "↑"), Column("BCE", 4, "↓"), Column("Collateral", 3, "↓")
_RANKS = "The best is bold and the second underlined."
_INTERVALS = "Intervals are 95%, from a bootstrap over photos."


def _at(summary: Summary, *path: str) -> Any:
    found: Any = summary
    for key in path:
        found = found and found.get(key)
    return found


def _mean(seeds: Mapping[int, Summary], *path: str) -> Number | None:
    return over_seeds(_at(summary, *path) for summary in seeds.values())


def _interval(seeds: Mapping[int, Summary], *path: str) -> Interval | None:
    """Of a single run. Over several, their spread says more."""
    bounds = [_at(summary, "intervals", *path) for summary in seeds.values()]
    return Interval(*bounds[0]) if len(bounds) == 1 and bounds[0] else None


def _keys(seeds: Mapping[int, Summary]) -> list[str]:
    return list(dict.fromkeys(key for summary in seeds.values() for key in summary["rows"] if key != "input"))


def _has_own_target(key: str, seeds: Mapping[int, Summary]) -> bool:
    return key == "shadow_dot" and set(_keys(seeds)).isdisjoint(SUBJECT_KINDS)


def _row(label: str, key: str, cells: Sequence[Cell], seeds: Mapping[int, Summary]) -> Row:
    """A row that does harm is not ranked. Nor is a dot on a shadow without subjects, which has a target of its own."""
    prompt = f", {row_name(key)}" if len(_keys(seeds)) > 1 else ""
    apart = _has_own_target(key, seeds) or any(key in below_input(summary) for summary in seeds.values())
    block = "given" if key in ("true_mask", "result") else "prompted"
    return Row(label + prompt, cells, None if apart else "", block, paper_name(label) + prompt)


def _without_empty_columns(table: Table) -> Table:
    kept = [n for n, column in enumerate(table.columns) if column.group or any(row.cells[n] for row in table.rows)]
    rows = [replace(row, cells=[row.cells[n] for n in kept]) for row in table.rows]
    intervals = any(isinstance(cell, Interval) for row in rows for cell in row.cells)
    return replace(
        table, columns=[table.columns[n] for n in kept], rows=rows, remarks=[*[_INTERVALS] * intervals, *table.remarks]
    )


def _removal(results: Results, name: str) -> Table:
    def scores(seeds: Mapping[int, Summary], key: str) -> list[Cell]:
        return [_mean(seeds, "rows", key, region, metric) for region in _REGIONS for metric in METRICS]

    first = every(results)[0]
    rows = [
        _row(label, key, [*scores(seeds, key), *cost_cells(seeds), _interval(seeds, key, "all", "psnr")], seeds)
        for label, seeds in results.items()
        for key in _keys(seeds) or ["result"]
    ]
    rows = [row if results.get(row.label, True) else replace(row, cells=["failed", *row.cells[1:]]) for row in rows]
    lines = [_RANKS, RMSE_NOTE]
    if any(_keys(seeds) == ["true_mask"] for seeds in results.values()):
        lines.append("A network with no prompt named is given the true mask.")
    if any(_has_own_target(key, seeds) for seeds in results.values() for key in _keys(seeds)):
        lines.append("A dot on a shadow should remove only that shadow, so it has another target and is not ranked.")
    lines += [f"{n} pictures with no {r} region are left out of its means." for r, n in first["left_out"].items() if n]
    untouched = [*scores({0: first}, "input"), None, None, None]
    rows = [Row("input", untouched, None, "input", "Input"), *sorted(rows, key=lambda row: row.block)]
    columns = [*REMOVAL_COLUMNS, *COST_COLUMNS, Column("All PSNR interval", 2, printed=False)]
    return Table(
        name, f"Shadow removal on {describe(first)}", "Method", columns, rows, lines + notes(results), remarks(results)
    )


def _masks(results: Results, name: str) -> Table:
    rows = [
        _row(
            label,
            key,
            [iou, *(_mean(seeds, "rows", key, m) for m in ("bce", "collateral")), _interval(seeds, key, "iou")],
            seeds,
        )
        for label, seeds in results.items()
        for key in _keys(seeds)
        if (iou := _mean(seeds, "rows", key, "iou"))
    ]
    columns = [_IOU, _BCE, _COLLATERAL, Column("IoU interval", 3, printed=False)]
    lines = [
        _RANKS,
        "Collateral is the share of the shadows that should stay which the mask covers.",
        *_cautions(results),
    ]
    return Table(name, f"Predicted masks on {describe(every(results)[0])}", "Method", columns, rows, lines)


def _clicks(results: Results, name: str) -> Table:
    rows = []
    for label, seeds in results.items():
        errors = next((summary.get("robustness") or {} for summary in seeds.values()), {})
        paths = {"0": ("rows", "dot"), **{error: ("robustness", error) for error in errors}} if errors else {}
        for error, path in paths.items():
            cells = [_mean(seeds, *path, *metric) for metric in (("all", "psnr"), ("iou",), ("collateral",))]
            rows.append(Row(f"{label}, dot", [Number(int(error)), *cells], None, label, paper_name(label)))
    columns = [Column("Error (% of side)"), Column("All PSNR", 2, "↑"), _IOU, _COLLATERAL]
    return Table(
        name, f"Imprecise clicks on {describe(every(results)[0])}", "Method", columns, rows, _cautions(results)
    )


def _cautions(results: Results) -> list[str]:
    worse = [
        note for label, seeds in results.items() for s in seeds.values() for note in own_notes(paper_name(label), s)
    ]
    return [*dict.fromkeys(worse), *training_notes(results)]


def score_tables(results: Results, prefix: str = "") -> list[Table]:
    tables = [make(results, prefix + make.__name__.strip("_")) for make in (_removal, _masks, _clicks)]
    return [_without_empty_columns(table) for table in tables if table.rows]


def ranking(results: Results, name: str) -> Table:
    """Ordered and marked by validation alone, among rows that are validated with the same prompts."""
    rows = []
    for label, seeds in results.items():
        keys = _keys(seeds)
        validation = over_seeds(s.get("validation_psnr", _at(s, "weights", "validation_psnr")) for s in seeds.values())
        setting, league = "end_to_end" if len(keys) > 1 else "true_mask", " ".join(keys)
        test = [over_seeds(mean_of_rows(summary, setting, metric) for summary in seeds.values()) for metric in METRICS]
        cells = [Number(len(seeds)) if seeds else "failed", validation, *test, *cost_cells(seeds)]
        rows.append((not seeds, league, -validation.value if validation else 0, Row(label, cells, league, league)))
    columns = [Column("Seeds"), replace(METRICS["psnr"], group="Validation")]
    columns += [*(replace(column, group="Test", ranked=False) for column in METRICS.values()), *COST_COLUMNS]
    lines = ["Ranked by validation PSNR, never by the test scores.", _RANKS]
    lines += ["Scores are of all regions, as the mean over prompts, or else with the true mask.", RMSE_NOTE]
    if len({league for failed, league, *_ in rows if not failed}) > 1:
        lines.append("Rows with other prompts are validated differently, and are ranked apart.")
    title, ordered = f"Sweep on {describe(every(results)[0])}", [row for *_, row in sorted(rows, key=lambda r: r[:3])]
    return _without_empty_columns(Table(name, title, "Run", columns, ordered, lines + notes(results), remarks(results)))


def plain_rows(summary: Summary) -> list[list[Any]]:
    """One scores file as a header and rows of numbers."""
    masks = ("iou", "bce", "collateral")
    rows = [
        [key, *(row[region][name] for region in _REGIONS for name in METRICS), *map(row.get, masks)]
        for key, row in summary["rows"].items()
    ]
    return [["Row", *(f"{c.group} {c.name}" for c in REMOVAL_COLUMNS), "IoU", "BCE", "Collateral"], *rows]


def summary_text(summary: Summary) -> str:
    """One scores file, narrow enough for a terminal."""
    columns = [Column("Shadow PSNR", 2), Column("All PSNR", 2), Column("All SSIM", 4), Column("All Lab MAE", 3)]
    columns += [Column("IoU", 3), Column("Collateral", 3)]
    paths = [("shadow", "psnr"), *(("all", name) for name in METRICS), ("iou",), ("collateral",)]
    rows = [Row(row_name(key), [_mean({0: row}, *path) for path in paths]) for key, row in summary["rows"].items()]
    lines = [*summary["notes"], *own_notes(summary["name"], summary), *training_notes({summary["name"]: {0: summary}})]
    if unused := summary.get("unused_results"):
        lines.append(f"Not used: {unused} other picture(s) in {summary['results_path']}.")
    return Table("", describe(summary), "", columns, rows, lines).text()
