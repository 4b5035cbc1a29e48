"""The paper's Tables 1 to 3, imprecise clicks, and a grid's ranking, for results on one test set."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import yaml
from scipy.special import stdtrit

from pacsrnet.errors import Note
from pacsrnet.evaluation.scores import Scores
from pacsrnet.files import read_text
from pacsrnet.reporting.captions import Results, describe, every, notes, paper_name, row_name
from pacsrnet.reporting.table import Cell, Column, Interval, Number, Row, Table

METRICS = {"psnr": Column("PSNR", 2, "↑"), "ssim": Column("SSIM", 4, "↑"), "lab_mae": Column("RMSE", 3, "↓")}
_REGIONS = {"shadow": "Shadow", "non_shadow": "Non-shadow", "all": "All"}
REMOVAL = {f"{r}.{key}": replace(column, group=_REGIONS[r]) for r in _REGIONS for key, column in METRICS.items()}
MASKS = {"iou": Column("IoU", 3, "↑"), "bce": Column("BCE", 4, "↓"), "collateral": Column("Collateral", 3, "↓")}
COSTS = [Column("Params (M)", 2), Column("MACs (G)", 1)]
RANKS = "The best is bold and the second underlined."
_RMSE = "RMSE is the mean absolute error in Lab, as in the field's scoring script."
UNITS = f"{_RMSE} MACs are for one 256x256 picture."
SETTINGS = {"true_mask": "with the true mask", "end_to_end": "end to end"}
_PICTURE, _IOU = {f"all.{key}": column for key, column in METRICS.items()}, {"iou": MASKS["iou"]}
_BLOCKS = {"true_mask": "given the true mask", "result": "given the true mask", "no_mask": "without a mask"}
Seeds = Mapping[int, Scores]


def over_seeds(values: Iterable[float | None]) -> Number | None:
    known = [value for value in values if value is not None]
    return Number(fmean(known), stdev(known) if len(known) > 1 else None) if known else None


def with_added(columns: Mapping[str, Column], results: Results, group: str = "") -> dict[str, Column]:
    """And a column for each metric that the user added."""
    arrows = {name: arrow for scores in every(results) for name, arrow in scores.arrows.items()}
    return {**columns, **{f"all.{name}": Column(name, 4, arrow, group) for name, arrow in arrows.items()}}


def means(seeds: Seeds, setting: str, keys: Iterable[str]) -> list[Cell]:
    return [over_seeds(scores.mean(setting, key) for scores in seeds.values()) for key in keys]


def costs(seeds: Seeds) -> list[Cell]:
    counts = next(([s.parameters, s.macs] for s in seeds.values()), [None, None])
    return [
        Number(count / unit, digits=3 if count < unit / 10 else None) if count else None
        for count, unit in zip(counts, (1e6, 1e9), strict=True)
    ]


def _prompts(seeds: Seeds) -> list[str]:
    return list(dict.fromkeys(key for scores in seeds.values() for key in scores.rows if key != "input"))


def _row(label: str, seeds: Seeds, prompt: str, cells: Sequence[Cell], interval_of: str) -> Row:
    """A row that does harm is not ranked, nor one with a target of its own. Only a single run has an interval."""
    name = f", {row_name(prompt)}" if len(_prompts(seeds)) > 1 or prompt == "no_mask" else ""
    apart = any(scores.has_own_target(prompt) or prompt in scores.below_input() for scores in seeds.values())
    bounds = [scores.intervals.get(prompt, {}).get(interval_of) for scores in seeds.values()]
    cells = [*cells, Interval(*bounds[0]) if len(bounds) == 1 and bounds[0] else None]
    block = _BLOCKS.get(prompt, "prompted")
    return Row(label + name, cells, None if apart else block, block, paper_name(label, seeds.values()) + name)


def _ranks(rows: Sequence[Row]) -> str:
    blocks = sorted({row.block for row in rows})
    return RANKS + f" These kinds of row are ranked apart: {', '.join(blocks)}." * (len(blocks) > 1)


def _table(title: str, results: Results, columns: Sequence[Column], rows: Sequence[Row], *lines: str) -> Table:
    """Without the columns that no row fills."""
    table = Table("", f"{title} on {describe(every(results)[0])}", "Method", columns, rows)
    table = table.only([n for n, column in enumerate(columns) if column.group or any(row.cells[n] for row in rows)])
    intervals = any(isinstance(cell, Interval) for row in rows for cell in row.cells)
    remarks = [Note("Intervals are 95%, from a bootstrap over photos.", "remark")] * intervals
    return replace(table, notes=[*map(Note, lines), *notes(results), *remarks])


def _removal(results: Results) -> Table:
    first, lines, rows = every(results)[0], [UNITS], []
    measured = with_added(REMOVAL, results, "All")
    for label, seeds in results.items():
        for prompt in _prompts(seeds) or ["result"]:
            cells = means(seeds, prompt, measured) if seeds else ["failed", *[None] * (len(measured) - 1)]
            rows.append(_row(label, seeds, prompt, [*cells, *costs(seeds)], "all.psnr"))
    if any(_prompts(seeds) == ["true_mask"] for seeds in results.values()):
        lines.append("A network with no prompt named is given the true mask.")
    if any(scores.has_own_target(prompt) for scores in every(results) for prompt in scores.rows):
        lines.append("A dot on a shadow should remove only that shadow, so it has another target and is not ranked.")
    lines += [f"{n} pictures with no {r} region are left out of its means." for r, n in first.left_out.items() if n]
    untouched = Row("input", [*means({0: first}, "input", measured), None, None, None], None, "input", "Input")
    columns = [*measured.values(), *COSTS, Column("All PSNR interval", 2, printed=False)]
    rows.sort(key=lambda row: row.block)
    return _table("Shadow removal", results, columns, [untouched, *rows], _ranks(rows), *lines)


def _masks(results: Results) -> Table:
    rows = [
        _row(label, seeds, prompt, cells, "iou")
        for label, seeds in results.items()
        for prompt in _prompts(seeds)
        if any(cells := means(seeds, prompt, MASKS))
    ]
    columns = [*MASKS.values(), Column("IoU interval", 3, printed=False)]
    collateral = "Collateral is the share of the shadows that should stay which the mask covers."
    return _table("Predicted masks", results, columns, rows, RANKS, collateral)


def _clicks(results: Results) -> Table:
    rows = []
    for label, seeds in results.items():
        by_error = [{"0": scores.rows["dot"]} | scores.robustness for scores in seeds.values() if scores.robustness]
        printed = paper_name(label, seeds.values())
        for error in by_error[0] if by_error else ():
            cells = [over_seeds(each[error][key] for each in by_error) for key in ("all.psnr", "iou", "collateral")]
            rows.append(Row(f"{label}, dot", [Number(int(error)), *cells], None, label, printed))
    columns = [Column("Error (% of side)"), Column("All PSNR", 2, "↑"), MASKS["iou"], MASKS["collateral"]]
    return _table("Imprecise clicks", results, columns, rows)


def score_tables(results: Results, prefix: str = "") -> list[Table]:
    tables = {"removal": _removal(results), "masks": _masks(results), "clicks": _clicks(results)}
    if every(results)[0].rows["input"]["all.psnr"] is None:  # The data has no targets.
        del tables["removal"]
    return [replace(table, name=prefix + name) for name, table in tables.items() if table.rows]


def across(test_sets: Sequence[Results], name: str) -> Table:
    """Several test sets side by side, with their all-region scores."""
    firsts, columns, lines = [every(results)[0] for results in test_sets], list[tuple[Results, str, Column]](), []
    titles = [first.test or first.data.partition(" (")[0] for first in firsts]
    for number, (results, first, title) in enumerate(zip(test_sets, firsts, titles, strict=True), start=1):
        title += f" {number}" * (titles.count(title) > 1)
        keys = with_added(_PICTURE, results) | _IOU
        columns += [(results, key, replace(column, group=title)) for key, column in keys.items()]
        warnings = [f"On {title}: {note}" for note in notes(results) if note.kind == "warning"]
        lines += [f"Test set {number} is {describe(first)}.", *warnings]
    rows = []
    for label in dict.fromkeys(label for results in test_sets for label in results):
        seeds = dict(enumerate(scores for results in test_sets for scores in results.get(label, {}).values()))
        for prompt in _prompts(seeds):
            cells = [means(results.get(label, {}), prompt, [key])[0] for results, key, _ in columns]
            rows.append(_row(label, seeds, prompt, cells, ""))
    untouched = [means({0: every(results)[0]}, "input", [key])[0] for results, key, _ in columns]
    shared = set.intersection(*({note for note in notes(each) if note.kind == "fact"} for each in test_sets))
    said = [*map(Note, [_ranks(rows), _RMSE, *lines]), *(n for n in notes(test_sets[0]) if n in shared)]
    rows = [Row("input", untouched, None, "input", "Input"), *sorted(rows, key=lambda row: row.block)]
    table = Table(name, "All regions on each test set", "Method", [column for *_, column in columns], rows, said)
    return table.only([n for n in range(len(columns)) if any(row.cells[n] for row in rows)])


def ranking(results: Results, name: str) -> Table:
    """Ordered and marked by validation alone, among rows that are validated with the same prompts."""
    by_iou = all("validation_iou" in scores.weights for scores in every(results))
    key, tested = ("iou", MASKS) if by_iou else ("psnr", with_added(_PICTURE, results))
    by, rows = (METRICS | MASKS)[key], []
    for label, seeds in results.items():
        validation = over_seeds(scores.weights.get(f"validation_{key}") for scores in seeds.values())
        setting, league = "true_mask" if _prompts(seeds) == ["true_mask"] else "end_to_end", " ".join(_prompts(seeds))
        test = means(seeds, setting, tested)
        cells = [Number(len(seeds)) if seeds else "failed", validation, *test, *costs(seeds)]
        rows.append((not seeds, league, -validation.value if validation else 0, Row(label, cells, league, league)))
    columns = [Column("Seeds"), replace(by, group="Validation")]
    columns += [*(replace(column, group="Test", ranked=False) for column in tested.values()), *COSTS]
    lines = [f"Ranked by validation {by.name}, never by the test scores.", RANKS]
    lines += ["Scores are of all regions, as the mean over prompts, or else with the true mask.", UNITS]
    if len({league for failed, league, *_ in rows if not failed}) > 1:
        lines.append("Rows with other prompts are validated differently, and are ranked apart.")
    ordered = [row for *_, row in sorted(rows, key=lambda row: row[:3])]
    return replace(_table("Sweep", results, columns, ordered, *lines), name=name, corner="Run")


def summary_text(scores: Scores) -> str:
    """One scores file, narrow enough for a terminal."""
    columns = {"shadow.psnr": Column("Shadow PSNR", 2), "all.psnr": Column("All PSNR", 2)}
    columns |= {"all.ssim": Column("All SSIM", 4), "all.lab_mae": Column("All Lab MAE", 3)}
    columns |= {f"all.{name}": Column(name, 4) for name in scores.arrows}
    columns |= {"iou": Column("IoU", 3), "collateral": Column("Collateral", 3)}
    rows = [Row(row_name(prompt), means({0: scores}, prompt, columns)) for prompt in scores.rows]
    return Table("", describe(scores), "", list(columns.values()), rows, notes({scores.name: {0: scores}})).text()


def published(datasets: Collection[str], ablation: bool = False) -> list[Table]:
    """The paper's own tables for these datasets: Tables 1 and 3, or its Table 2. They never share a table with ours."""
    tables, columns = [], {"masks": [MASKS["iou"], MASKS["bce"]], "ablation": list(METRICS.values())}
    for name, table in yaml.safe_load(read_text(Path(__file__).with_name("published.yaml"))).items():
        if table["dataset"] in datasets and ablation == (name == "ablation"):
            rows = [
                Row(method, [Number(float(text), digits=len(text.partition(".")[2])) for text in values.split()])
                for method, values in table["rows"].items()
            ]
            said = [Note("Published by Chen et al. (IJCAI 2025), not measured here.")]
            if name != "istd":
                said.append(Note("Their split was not released, so these do not compare directly with ours."))
            title, own = f"Published in the paper: {table['title']}", columns.get(name, list(REMOVAL.values()))
            tables.append(Table(f"published-{name}", title, "Method", own, rows, said))
    return tables


def paired_difference(variant: Mapping[int, float], base: Mapping[int, float]) -> tuple[float, float | None] | None:
    """The mean difference over shared seeds, and the half-width of its 95% t-interval, which one seed cannot give."""
    differences = [variant[seed] - base[seed] for seed in variant if seed in base]
    if (count := len(differences)) < 2:
        return (differences[0], None) if differences else None
    return fmean(differences), float(stdtrit(count - 1, 0.975) * stdev(differences) / count**0.5)


def _psnrs(seeds: Seeds, setting: str) -> dict[int, float]:
    return {seed: value for seed, scores in seeds.items() if (value := scores.mean(setting, "all.psnr"))}


def from_base(results: Results, variant: str, setting: str) -> tuple[float, float | None] | None:
    """Of PSNR, from the first variant, which is the base."""
    base = next(iter(results))
    return None if variant == base else paired_difference(*(_psnrs(results[name], setting) for name in (variant, base)))


def _with_interval(difference: tuple[float, float | None] | None) -> list[Cell]:
    if difference is None:
        return [None, None]
    mean, margin = difference
    return [Number(mean), None if margin is None else Interval(mean - margin, mean + margin)]


def ablation_tables(results: Results, comparable: Results, name: str) -> list[Table]:
    """`comparable` is the part of `results` that was scored on the first one's test set."""
    lines = [f"Scores are of all regions. {RANKS}", UNITS]
    lines += [f"Differences from {paper_name(next(iter(results)))} are paired by seed, with t-intervals."]
    gaps = {v: paired_difference(*(_psnrs(seeds, each) for each in SETTINGS)) for v, seeds in comparable.items()}
    lines += ["The mask gap is a row's PSNR with the true mask, minus its own end to end."] * any(gaps.values())
    lines += [f"{v} was scored on another test set, so it is left out." for v in results if results[v] != comparable[v]]
    tables, reference, said = [], dict(enumerate(every(results)[:1])), [*map(Note, lines), *notes(comparable)]
    for setting, words in SETTINGS.items():
        keys = with_added(_PICTURE, results) | (_IOU if setting == "end_to_end" else {})
        gapped = setting == "true_mask" and any(gaps.values())
        rows = [
            Row("input", [None, *means(reference, "input", keys), *[None] * (4 + 2 * gapped)], None, "input", "Input")
        ]
        for variant, seeds in comparable.items():
            cells = [Number(len(seeds)) if results[variant] else "failed", *means(seeds, setting, keys), *costs(seeds)]
            cells += _with_interval(from_base(comparable, variant, setting))
            cells += _with_interval(gaps[variant]) * gapped
            worse = [row for scores in seeds.values() for row in scores.below_input()]
            harms = any((row == "true_mask") == (setting == "true_mask") for row in worse)
            league = None if harms else "no_mask" * ("no_mask" in _prompts(seeds))
            rows.append(Row(variant, cells, league, printed=paper_name(variant, seeds.values())))
        columns = [Column("Seeds"), *keys.values(), *COSTS]
        columns += [Column("PSNR difference", 2, signed=True), Column("95% interval", 2, signed=True)]
        columns += [Column("Mask gap", 2, signed=True), Column("Gap's interval", 2, signed=True)] * gapped
        title = f"Ablations {words}" + "".join(f" on {describe(scores)}" for scores in reference.values())
        tables.append(Table(f"{name}-{setting}", title, "Variant", columns, rows, said))
    return tables
