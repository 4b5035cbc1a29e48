"""The paper's Table 2 over seeds: means, spreads, and paired differences from the base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from matplotlib.figure import Figure
from scipy import stats

from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS
from pacsrnet.reporting.plots import plain, png
from pacsrnet.reporting.tables import Summary, Table, describe, different_code

_SETTINGS = {"true_mask": "with the true mask", "end_to_end": "end to end"}
_DIGITS = {"psnr": 2, "ssim": 4, "lab_mae": 3, "iou": 3}


def paired_difference(variant: Mapping[int, float], base: Mapping[int, float]) -> tuple[float, float | None] | None:
    """The mean difference over shared seeds, and the half-width of its 95% t-interval, which one seed cannot give."""
    differences = [variant[seed] - base[seed] for seed in variant if seed in base]
    if len(differences) < 2:
        return (differences[0], None) if differences else None
    return fmean(differences), float(stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences))


def _value(summary: Summary, setting: str, metric: str) -> float | None:
    """End to end is the mean over the paper's prompts, or on data without subjects over the shadow prompts."""
    rows = summary["rows"]
    prompts = [kind for kind in SUBJECT_KINDS if kind in rows] or [kind for kind in SHADOW_KINDS if kind in rows]
    chosen = [rows[name] for name in (prompts if setting == "end_to_end" else [setting])]
    values = [value for row in chosen if (value := row["all"].get(metric, row.get(metric))) is not None]
    return fmean(values) if values else None


def _spread(values: Sequence[float], digits: int) -> str:
    if len(values) < 2:
        return f"{values[0]:.{digits}f}" if values else "-"
    return f"{fmean(values):.{digits}f} ± {stdev(values):.{digits}f}"


@dataclass(frozen=True)
class Ablation:
    results: Mapping[str, Mapping[int, Summary]]
    """Each variant's scores by seed. The first variant is the base."""
    failures: Sequence[str] = ()

    @property
    def base(self) -> str:
        return next(iter(self.results))

    @property
    def _reference(self) -> Summary | None:
        return next((summary for seeds in self.results.values() for summary in seeds.values()), None)

    def _comparable(self, variant: str) -> dict[int, Summary]:
        wanted = self._reference and self._reference["fingerprint"]
        return {seed: summary for seed, summary in self.results[variant].items() if summary["fingerprint"] == wanted}

    def _values(self, variant: str, setting: str, metric: str) -> dict[int, float]:
        values = {seed: _value(summary, setting, metric) for seed, summary in self._comparable(variant).items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def difference(self, variant: str, setting: str) -> tuple[float, float | None] | None:
        if variant == self.base:
            return None
        return paired_difference(self._values(variant, setting, "psnr"), self._values(self.base, setting, "psnr"))

    def _row(self, variant: str, setting: str) -> list[str]:
        cells = [_spread(list(self._values(variant, setting, m).values()), digits) for m, digits in _DIGITS.items()]
        mean, margin = self.difference(variant, setting) or (None, None)
        interval = "-" if mean is None or margin is None else f"{mean - margin:+.2f} to {mean + margin:+.2f}"
        seeds = str(len(self._comparable(variant))) if self.results[variant] else "failed"
        return [variant, seeds, *cells, "-" if mean is None else f"{mean:+.2f}", interval]

    def tables(self) -> list[Table]:
        reference = self._reference
        header = [
            "Variant",
            "Seeds",
            "PSNR",
            "SSIM",
            "RMSE (Lab MAE)",
            "IoU",
            f"PSNR minus {self.base}",
            "95% interval",
        ]
        untouched = []
        if reference:
            row = reference["rows"]["input"]["all"]
            untouched = [
                ["input", "-", *(_spread([row[m]] if m in row else [], d) for m, d in _DIGITS.items()), "-", "-"]
            ]
        hashes = [
            (name, sorted({h for s in seeds.values() for h in s["training_code"]}))
            for name, seeds in self.results.items()
        ]
        notes = [
            "All-region mean ± standard deviation over seeds. Differences are paired by seed, with t-intervals.",
            *(
                f"{name} was scored on another test set, so it is left out."
                for name, seeds in self.results.items()
                if len(self._comparable(name)) < len(seeds)
            ),
            *different_code(hashes),
            *self.failures,
        ]
        where = f": {describe(reference)}" if reference else ""
        return [
            Table(
                f"ablation-{setting}",
                f"Ablations {words}{where}",
                header,
                [*untouched, *(self._row(variant, setting) for variant in self.results)],
                notes if setting == "end_to_end" else [],
            )
            for setting, words in _SETTINGS.items()
        ]

    def plot(self) -> bytes:
        variants = list(self.results)[1:]
        figure = Figure((9, 1.4 + 0.45 * len(variants)), layout="constrained")
        for axes, (setting, words) in zip(figure.subplots(1, 2, sharey=True), _SETTINGS.items(), strict=True):
            for place, variant in enumerate(variants):
                if difference := self.difference(variant, setting):
                    axes.errorbar(difference[0], place, xerr=difference[1], fmt="o", color="C0", capsize=4)
            axes.axvline(0, color="grey", linewidth=1)
            axes.set(title=words.capitalize(), xlabel=plain(f"PSNR minus {self.base} (dB), with 95% interval"))
            axes.set_yticks(range(len(variants)), map(plain, variants))
            axes.set_ylim(max(1, len(variants)) - 0.5, -0.5)
        return png(figure)
