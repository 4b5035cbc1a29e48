"""The paper's Table 2 over seeds: means, spreads, and paired differences from the base."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, stdev

from matplotlib.figure import Figure
from scipy.special import stdtrit

from pacsrnet.reporting import summaries
from pacsrnet.reporting.plots import plain
from pacsrnet.reporting.summaries import COST_COLUMNS, METRICS, Results, mean_of_rows, over_seeds, paper_name
from pacsrnet.reporting.table import Cell, Column, Interval, Number, Row, Table

_SETTINGS = {"true_mask": "with the true mask", "end_to_end": "end to end"}
_COLUMNS = METRICS | {"iou": Column("IoU", 3, "↑")}


def paired_difference(variant: Mapping[int, float], base: Mapping[int, float]) -> tuple[float, float | None] | None:
    """The mean difference over shared seeds, and the half-width of its 95% t-interval, which one seed cannot give."""
    differences = [variant[seed] - base[seed] for seed in variant if seed in base]
    if (count := len(differences)) < 2:
        return (differences[0], None) if differences else None
    return fmean(differences), float(stdtrit(count - 1, 0.975) * stdev(differences) / count**0.5)


@dataclass(frozen=True)
class Ablation:
    results: Results
    """Each variant's scores by seed. The first variant is the base."""

    @property
    def base(self) -> str:
        return next(iter(self.results))

    @property
    def comparable(self) -> Results:
        """Without what was scored on another test set than the first result."""
        wanted = [summary["fingerprint"] for summary in summaries.every(self.results)[:1]]
        return {
            variant: {seed: summary for seed, summary in seeds.items() if summary["fingerprint"] in wanted}
            for variant, seeds in self.results.items()
        }

    def _values(self, variant: str, setting: str, metric: str) -> dict[int, float]:
        values = {seed: mean_of_rows(summary, setting, metric) for seed, summary in self.comparable[variant].items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def difference(self, variant: str, setting: str) -> tuple[float, float | None] | None:
        if variant == self.base:
            return None
        return paired_difference(self._values(variant, setting, "psnr"), self._values(self.base, setting, "psnr"))

    def _row(self, variant: str, setting: str, metrics: list[str]) -> Row:
        seeds, (mean, margin) = self.comparable[variant], self.difference(variant, setting) or (None, None)
        cells: list[Cell] = [
            Number(len(seeds)) if self.results[variant] else "failed",
            *(over_seeds(self._values(variant, setting, metric).values()) for metric in metrics),
            *summaries.cost_cells(seeds),
            None if mean is None else Number(mean),
            None if mean is None or margin is None else Interval(mean - margin, mean + margin),
        ]
        worse = {key for summary in seeds.values() for key in summaries.below_input(summary)}
        harms = worse & {"true_mask"} if setting == "true_mask" else worse - {"true_mask"}
        return Row(variant, cells, None if harms else "", printed=paper_name(variant))

    def tables(self, name: str = "ablation") -> list[Table]:
        results, reference = self.comparable, next(iter(summaries.every(self.results)), None)
        notes = [
            "Scores are of all regions. The best is bold and the second underlined.",
            f"Differences from {paper_name(self.base)} are paired by seed, with t-intervals.",
            summaries.RMSE_NOTE,
            *summaries.notes(results),
            *(
                f"{variant} was scored on another test set, so it is left out."
                for variant, seeds in self.results.items()
                if len(results[variant]) < len(seeds)
            ),
        ]
        tables = []
        for setting, words in _SETTINGS.items():
            metrics = [metric for metric in _COLUMNS if metric != "iou" or setting == "end_to_end"]
            rows = [self._row(variant, setting, metrics) for variant in results]
            if reference:
                untouched = [over_seeds([mean_of_rows(reference, "input", metric)]) for metric in metrics]
                rows.insert(0, Row("input", [None, *untouched, *[None] * 4], None, "input", "Input"))
            columns = [Column("Seeds"), *(_COLUMNS[metric] for metric in metrics), *COST_COLUMNS]
            columns += [Column("PSNR difference", 2, signed=True), Column("95% interval", 2, signed=True)]
            title = f"Ablations {words}" + (f" on {summaries.describe(reference)}" if reference else "")
            tables.append(
                Table(f"{name}-{setting}", title, "Variant", columns, rows, notes, summaries.remarks(results))
            )
        return tables

    def plot(self) -> Figure:
        variants = list(self.results)[1:]
        figure = Figure((7, 1.2 + 0.35 * len(variants)), dpi=150, layout="constrained")
        for axes, (setting, words) in zip(figure.subplots(1, 2, sharey=True), _SETTINGS.items(), strict=True):
            for place, variant in enumerate(variants):
                if difference := self.difference(variant, setting):
                    axes.errorbar(difference[0], place, xerr=difference[1], fmt="o", color="C0", capsize=4)
            axes.axvline(0, color="grey", linewidth=1)
            axes.set_title(words.capitalize(), fontsize=9)
            axes.set_xlabel(plain(f"PSNR minus {paper_name(self.base)} (dB), with 95% interval"), fontsize=8)
            axes.set_yticks(range(len(variants)), [plain(paper_name(variant)) for variant in variants])
            axes.set_ylim(max(1, len(variants)) - 0.5, -0.5)
            axes.tick_params(labelsize=8)
        return figure
