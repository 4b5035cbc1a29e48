"""A table of numbers, and its Markdown, LaTeX, CSV and terminal forms. In each, users' text stays text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple

from jinja2 import Environment, PackageLoader
from pylatexenc.latexencode import unicode_to_latex

from pacsrnet.errors import Note
from pacsrnet.files import csv_text


class Number(NamedTuple):
    value: float
    spread: float | None = None
    """The standard deviation over seeds."""
    digits: int | None = None
    """In place of its column's."""


class Interval(NamedTuple):
    low: float
    high: float


Cell = Number | Interval | str | None


@dataclass(frozen=True)
class Column:
    name: str
    digits: int = 0
    better: Literal["", "↑", "↓"] = ""
    """The arrow in its heading. A column with one is ranked, unless `ranked` is off."""
    group: str = ""
    ranked: bool = True
    signed: bool = False
    printed: bool = True
    """Whether the LaTeX has it."""

    @property
    def heading(self) -> str:
        return f"{self.name} {self.better}".strip()

    def text(self, cell: Cell) -> str:
        if cell is None or isinstance(cell, str):
            return cell or "-"
        digits = cell.digits if isinstance(cell, Number) and cell.digits is not None else self.digits
        form = f"{'+' * self.signed}.{digits}f"
        if isinstance(cell, Interval):
            return f"{cell.low:{form}} to {cell.high:{form}}"
        return f"{cell.value:{form}}" + ("" if cell.spread is None else f" ± {cell.spread:.{digits}f}")


@dataclass(frozen=True)
class Row:
    label: str
    cells: Sequence[Cell]
    league: str | None = ""
    """It is ranked among the rows of its league. None is not ranked."""
    block: str = ""
    """A rule parts rows of different blocks."""
    printed: str = ""
    """Its label in the LaTeX, if that differs."""


class Ranked(NamedTuple):
    text: str
    place: int
    """1 for the best of its column, 2 for the second, or else 0."""


@dataclass(frozen=True)
class Table:
    name: str
    """A file name for it, and its LaTeX label after `tab:`."""
    title: str
    corner: str
    """The heading of the rows' labels."""
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[Note] = ()
    """The LaTeX has remarks as comments, and the others in its caption."""

    def only(self, columns: Sequence[int]) -> "Table":
        rows = [replace(row, cells=[row.cells[index] for index in columns]) for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in columns], rows=rows)

    def shown(self) -> list[list[Ranked]]:
        """Each row's cells. Numbers that print alike share a place."""

        def score(row: Row, index: int) -> float | None:
            column, cell = self.columns[index], row.cells[index]
            if row.league is None or not (column.better and column.ranked and isinstance(cell, Number)):
                return None
            return float(column.text(cell._replace(spread=None))) * (1 if column.better == "↓" else -1)

        def place(row: Row, index: int) -> int:
            rivals = [s for other in self.rows if other.league == row.league and (s := score(other, index)) is not None]
            best, own = sorted(set(rivals))[:2], score(row, index)
            return 1 + best.index(own) if own in best and len(best) > 1 else 0

        return [
            [Ranked(column.text(row.cells[n]), place(row, n)) for n, column in enumerate(self.columns)]
            for row in self.rows
        ]

    def groups(self) -> list[tuple[str, int]]:
        """The header's upper line: each name and how many columns it spans. Empty if there is none."""
        spans = [(group, len(list(members))) for group, members in groupby(c.group for c in self.columns)]
        return spans if any(group for group, _ in spans) else []

    def _header(self) -> list[str]:
        return [self.corner, *(f"{column.group} {column.heading}".strip() for column in self.columns)]

    def records(self) -> list[list[Any]]:
        """A header, then rows of plain numbers. Spreads and an interval's ends get columns of their own."""
        fields: list[tuple[str, list[Any]]] = [(self.corner, [row.label for row in self.rows])]
        for index, column in enumerate(self.columns):
            name, cells = f"{column.group} {column.name}".strip(), [row.cells[index] for row in self.rows]
            parts = {"value": name, "spread": f"{name} std", "low": f"{name} low", "high": f"{name} high"}
            values = {title: [getattr(cell, part, None) for cell in cells] for part, title in parts.items()}
            filled = [(title, each) for title, each in values.items() if any(x is not None for x in each)]
            fields += [(t, [x and round(x, 6) for x in each]) for t, each in filled] or [(name, values[name])]
        return [list(line) for line in zip(*([title, *each] for title, each in fields), strict=True)]

    def csv(self) -> str:
        return csv_text(self.records())

    def text(self) -> str:
        lines = [self._header()]
        lines += [[row.label, *(c.text for c in cells)] for row, cells in zip(self.rows, self.shown(), strict=True)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        words = [True, *(any(isinstance(row.cells[n], str) for row in self.rows) for n in range(len(self.columns)))]
        form = "  ".join(f"{{:{'<' if left else '>'}{width}}}" for left, width in zip(words, widths, strict=True))
        aligned = [form.format(*line).rstrip() for line in lines]
        return "\n".join([self.title, *aligned, *self.notes]) + "\n"

    def markdown(self) -> str:
        lines = [list(map(_markdown, self._header())), [":--"] + ["--:"] * len(self.columns)]
        for row, cells in zip(self.rows, self.shown(), strict=True):
            marked = (("{}", "**{}**", "<ins>{}</ins>")[cell.place].format(_markdown(cell.text)) for cell in cells)
            lines.append([_markdown(row.label), *marked])
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join([f"## {_markdown(self.title)}", body, *map(_markdown, self.notes)]) + "\n"

    def latex(self) -> str:
        """A labelled float, for \\input. A wide one spans both columns of a paper."""
        table = self.only([index for index, column in enumerate(self.columns) if column.printed])
        aligned = ["c" if any(" ± " in c.text for c in cells) else "r" for cells in zip(*table.shown(), strict=True)]
        label, template = re.sub("[^A-Za-z0-9]+", "-", self.name), _TEMPLATES.get_template("table.tex.jinja")
        return template.render(table=table, header=table._latex_header(), aligned="".join(aligned), label=label)

    def _latex_header(self) -> list[str]:
        names, rules, start = [""], "", 2
        lower = [_latex(self.corner), *(_latex(column.heading).replace(" $", r"\,$") for column in self.columns)]
        for group, span in self.groups():
            if group:
                names.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(group)}}}")
            for place in () if group else range(start - 1, start - 1 + span):  # A unit goes under its name.
                upper, _, lower[place] = lower[place].rpartition(" ")
                names.append(upper)
            rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" if group else ""
            start += span
        return [*([" & ".join(names) + r" \\", rules] if rules else []), " & ".join(lower) + r" \\"]


def latex_document(tables: Sequence[Table]) -> str:
    preamble = "\\documentclass{article}\n\\usepackage[margin=2cm]{geometry}\n\\usepackage{booktabs,graphicx}\n"
    floats = "".join(table.latex() + ("\\clearpage\n" if n % 4 == 3 else "\n") for n, table in enumerate(tables))
    return f"{preamble}\\begin{{document}}\n\n{floats}\\end{{document}}\n"


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


_LATEX = {"±": r"$\pm$", "†": r"$^\dagger$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "|": r"\textbar{}"}
_LATEX |= {"µ": r"$\mu$", "<": r"\textless{}", ">": r"\textgreater{}", **{character: character for character in "\"'`"}}
_IN_T1_ONLY = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų˛‚„‹›"  # noqa: RUF001
_TYPESET = re.compile("[ -~¡-·¹-ňŊ-žΑ-ΡΣ-Ωα-ω–—‘’‚“”„•…‹›€™←→−√∞≈≠≤≥]")  # noqa: RUF001
"""What pdfLaTeX sets with no further package."""


def _latex(text: str) -> str:
    """Any other character is shown by its code point, so that the table always compiles."""

    def written(character: str) -> str:
        if character in _LATEX or not _TYPESET.match(character):
            return _LATEX.get(character, f"[U+{ord(character):04X}]")
        latex = unicode_to_latex(character, replacement_latex_protection="braces-after-macro")
        return rf"{{\fontencoding{{T1}}\selectfont {latex}}}" if character in _IN_T1_ONLY else latex

    plain = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub(r"(?<=\d)x(?=\d)", r"$\\times$", "".join(map(written, plain)))


def _latex_cell(cell: Ranked) -> str:
    mean, _, spread = cell.text.partition(" ± ")
    mean = "--" if mean == "-" else re.sub(r"[+-](?=\d)", r"$\g<0>$", _latex(mean))
    marked = (mean, rf"\textbf{{{mean}}}", rf"\underline{{{mean}}}")[cell.place]
    return marked + (rf"{{\tiny$\pm${spread.removeprefix('0')}}}" if spread else "")


_TEMPLATES = Environment("<%", "%>", "<<", ">>", trim_blocks=True, loader=PackageLoader("pacsrnet.reporting", "."))
"""LaTeX needs the braces for itself."""
_TEMPLATES.filters |= {"latex": _latex, "cell": _latex_cell}
