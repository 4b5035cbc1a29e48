"""Tables of scores, and their Markdown, LaTeX and CSV forms. In each, users' text stays text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pacsrnet.files import csv_text

Summary = Mapping[str, Any]
"""The content of a scores file."""

ROW_LABELS = {
    "input": "input",
    "true_mask": "true mask",
    "dot": "dot",
    "line": "line",
    "subject": "subject mask",
    "shadow_dot": "dot on shadow",
    "all_shadows": "all shadows",
}
_REGIONS = {"shadow": "Shadow", "non_shadow": "Non-shadow", "all": "All"}
_METRICS = {"psnr": ("PSNR", 2), "ssim": ("SSIM", 4), "lab_mae": ("RMSE (Lab MAE)", 3)}
REMOVAL_COLUMNS = [f"{region} {name}" for region in _REGIONS.values() for name, _ in _METRICS.values()]


@dataclass(frozen=True)
class Table:
    name: str
    """A file name for it."""
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)

    def markdown(self) -> str:
        lines = [list(map(_markdown, self.header)), [":--"] + ["--:"] * (len(self.header) - 1)]
        lines += [list(map(_markdown, row)) for row in self.rows]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join([f"## {_markdown(self.title)}", body, *map(_markdown, self.notes)]) + "\n"

    def latex(self) -> str:
        """A float that needs booktabs and graphicx."""
        header, *rows = ("{}" + " & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        lines = [
            r"\begin{table}[!htbp]\centering",
            rf"\caption{{{_latex(' '.join([self.title + '.', *self.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def csv(self) -> str:
        return csv_text([self.header, *self.rows])

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(len(line[column]) for line in lines) for column in range(len(self.header))]
        aligned = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]
        return "\n".join([self.title, *aligned, *self.notes]) + "\n"


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "†": r"\dag{}", "\n": " "}
)


def _latex(text: str) -> str:
    return text.translate(_LATEX)


def number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _interval(bounds: Sequence[float] | None, digits: int) -> str:
    return f"{bounds[0]:.{digits}f} to {bounds[1]:.{digits}f}" if bounds else "-"


def describe(summary: Summary) -> str:
    return (
        f"{summary['data']}, {summary['split']} split, {summary['samples']} samples, scored at {summary['resolution']}"
    )


def row_label(summary: Summary, row: str) -> str:
    pipeline = " (pipeline)" if summary["scored"] == "pipeline" else ""
    return summary["name"] if row == "result" else f"{summary['name']}{pipeline}, {ROW_LABELS[row]}"


def score_tables(summaries: Sequence[Summary], prefix: str = "") -> list[Table]:
    """The paper's Tables 1 and 3, and imprecise clicks, for scores on one test set."""
    first = summaries[0]
    entries = [("input", first, "input")]
    entries += [(row_label(s, row), s, row) for s in summaries for row in s["rows"] if row != "input"]
    removal, masks = [], []
    for label, summary, key in entries:
        row, bounds = summary["rows"][key], summary["intervals"][key]
        cells = [number(row[region][name], digits) for region in _REGIONS for name, (_, digits) in _METRICS.items()]
        removal.append([label, *cells, _interval(bounds["all"]["psnr"], 2)])
        if "iou" in row:
            found = number(row["iou"], 3), _interval(bounds["iou"], 3)
            masks.append([label, *found, number(row["bce"], 4), number(row["collateral"], 3)])
    clicks = [
        [row_label(s, "dot"), error, number(row["all"]["psnr"], 2), number(row["iou"], 3), number(row["collateral"], 3)]
        for s in summaries
        if s.get("robustness")
        for error, row in {"0": s["rows"]["dot"], **s["robustness"]}.items()
    ]
    notes = [*first["notes"], "Intervals are 95%, from a bootstrap over photos.", *_code_notes(summaries)]
    notes += [
        f"{n} pictures with no {region} region are left out of its means."
        for region, n in first["left_out"].items()
        if n
    ]
    tables = [
        Table(
            f"{prefix}removal",
            f"Removal: {describe(first)}",
            ["Method", *REMOVAL_COLUMNS, "All PSNR interval"],
            removal,
            notes,
        ),
        Table(
            f"{prefix}masks",
            f"Predicted masks: {describe(first)}",
            ["Method", "IoU", "IoU interval", "BCE", "Collateral"],
            masks,
        ),
        Table(
            f"{prefix}clicks",
            f"Imprecise clicks: {describe(first)}",
            ["Method", "Error (% of side)", "All PSNR", "IoU", "Collateral"],
            clicks,
        ),
    ]
    return [table for table in tables if table.rows]


def _code_notes(summaries: Sequence[Summary]) -> list[str]:
    hashes = [(s["name"], sorted({s["code"]["source_hash"], *s.get("training_code", ())})) for s in summaries]
    return different_code(hashes)


def different_code(hashes: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """A warning if the named results do not all have one source hash."""
    if len({value for _, values in hashes for value in values}) < 2:
        return []
    return ["Warning: made by different code. " + "; ".join(f"{name}: {', '.join(v)}" for name, v in hashes) + "."]


def plain_rows(summary: Summary) -> list[list[Any]]:
    """One scores file as a header and rows of numbers."""
    masks = ("iou", "bce", "collateral")
    rows = [
        [key, *(row[region][name] for region in _REGIONS for name in _METRICS), *map(row.get, masks)]
        for key, row in summary["rows"].items()
    ]
    return [["Row", *REMOVAL_COLUMNS, "IoU", "BCE", "Collateral"], *rows]


def summary_text(summary: Summary) -> str:
    """One scores file, narrow enough for a terminal."""
    header = ["", "Shadow PSNR", "All PSNR", "All SSIM", "All Lab MAE", "IoU", "Collateral"]
    rows = [
        [
            ROW_LABELS.get(key, key),
            number(row["shadow"]["psnr"], 2),
            *(number(row["all"][name], digits) for name, (_, digits) in _METRICS.items()),
            *(number(row.get(name), 3) for name in ("iou", "collateral")),
        ]
        for key, row in summary["rows"].items()
    ]
    return Table("", describe(summary), header, rows, summary["notes"]).text()
