"""Reading scores files for tables: numbers over seeds, and what a reader must be told of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from pacsrnet.data.unused import NOT_USED
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS
from pacsrnet.reporting.table import Cell, Column, Number

Summary = Mapping[str, Any]
"""The content of a scores file."""
Results = Mapping[str, Mapping[int, Summary]]
"""By label, then by seed. A label without seeds is a method whose runs failed."""

METRICS = {"psnr": Column("PSNR", 2, "↑"), "ssim": Column("SSIM", 4, "↑"), "lab_mae": Column("RMSE", 3, "↓")}
COST_COLUMNS = [Column("Params (M)", 2), Column("MACs (G)", 1)]
RMSE_NOTE = "RMSE is the mean absolute error in Lab, as in the field's scoring script."
_ROW_NAMES = {"true_mask": "true mask", "subject": "subject mask", "shadow_dot": "dot on shadow"}
_PAPER_NAMES = {
    "full": "PACSRNet",
    "removal_only": "PACSRNet†",
    "no_sfi": "w/o SFI",
    "no_sparse": "w/o sparse attention",
    "no_guidance": "w/o guidance",
    "input": "Input",
    **{name.lower(): name for name in ("BMNet", "HomoFormer", "Inpaint4Shadow", "ShadowDiffusion", "ShadowFormer")},
}


def paper_name(label: str) -> str:
    """What print calls one of our experiments."""
    return _PAPER_NAMES.get(label, label)


def row_name(key: str) -> str:
    return _ROW_NAMES.get(key, key.replace("_", " "))


def every(results: Results) -> list[Summary]:
    return [summary for seeds in results.values() for summary in seeds.values()]


def describe(summary: Summary) -> str:
    return (
        f"{summary['data']}, {summary['split']} split, {summary['samples']} samples, scored at {summary['resolution']}"
    )


def over_seeds(values: Iterable[float | None]) -> Number | None:
    known = [value for value in values if value is not None]
    return Number(fmean(known), stdev(known) if len(known) > 1 else None) if known else None


def mean_of_rows(summary: Summary, setting: str, metric: str) -> float | None:
    """Of all regions. `end_to_end` is the mean over the paper's prompts, or without subjects the shadow prompts."""
    rows = summary["rows"]
    prompts = [kind for kind in SUBJECT_KINDS if kind in rows] or [kind for kind in SHADOW_KINDS if kind in rows]
    chosen = [rows[name] for name in (prompts if setting == "end_to_end" else [setting])]
    values = [value for row in chosen if (value := row["all"].get(metric, row.get(metric))) is not None]
    return fmean(values) if values else None


def cost_cells(seeds: Mapping[int, Summary]) -> list[Cell]:
    cells: list[Cell] = []
    for key, unit in (("parameters", 1e6), ("macs", 1e9)):
        count = next(filter(None, (summary.get(key) for summary in seeds.values())), None)
        cells.append(Number(count / unit, digits=3 if count < unit / 10 else None) if count else None)
    return cells


def notes(results: Results) -> list[str]:
    """What a reader needs, for results on one test set."""
    counts = {label: len(seeds) for label, seeds in results.items() if seeds}
    usual, lines = Counter(counts.values()).most_common(1), []
    if max(counts.values(), default=0) > 1:
        others = ", ".join(f"{paper_name(label)}: {n}" for label, n in counts.items() if n != usual[0][0])
        lines.append(f"Mean ± standard deviation over seeds ({usual[0][0]} each{f'; {others}' if others else ''}).")
    if "removal_only" in results:
        lines.append("PACSRNet† is the removal module alone.")
    if any(summary.get("macs") for summary in every(results)):
        lines.append("MACs are for one 256x256 picture.")
    lines += dict.fromkeys(
        note for s in every(results) for note in s["notes"] if not note.startswith((NOT_USED, "Leak"))
    )
    for label, seeds in results.items():
        lines += dict.fromkeys(note for summary in seeds.values() for note in own_notes(paper_name(label), summary))
    fingerprints = {
        label: s["training_data"] for label, seeds in results.items() for s in seeds.values() if s.get("training_data")
    }
    if len(set(fingerprints.values())) > 1:
        lines.append(f"Trained on different data: {'; '.join(f'{label}: {x}' for label, x in fingerprints.items())}.")
    return lines + training_notes(results) + _twins(results)


def _twins(results: Results) -> list[str]:
    labels = defaultdict[tuple[str, str], dict[str, None]](dict)
    for label, seeds in results.items():
        for summary in (each for each in seeds.values() if "weights_digest" in each):
            labels[summary["weights_digest"], summary["scored"]][paper_name(label)] = None
    twins = dict.fromkeys(" and ".join(names) for names in labels.values() if len(names) > 1)
    return [f"Warning: {names} have the same weights, so what differs between them has no effect." for names in twins]


def training_notes(results: Results) -> list[str]:
    """What each row trained on, and whether that takes in these samples. Rows that agree share a sentence."""
    rows, said = [label for label in results if results[label]], defaultdict[str, dict[str, None]](dict)
    for label in rows:
        for sentence in (each for summary in results[label].values() for each in _training(summary)):
            said[sentence][paper_name(label)] = None
    return [
        sentence.replace("{}", "every row" if len(names) == len(rows) > 1 else ", ".join(names), 1)
        for sentence, names in said.items()
    ]


def _training(summary: Summary) -> Iterator[str]:
    """Sentences with {} for the row's name."""
    if names := summary.get("trained_on", [summary.get("weights", {}).get("data")]):
        yield from ["The weights of {} were trained on " + " + ".join(names) + "."] if all(names) else ()
    checked, counts = summary.get("leaks_checked", "splits" if "leaks" in summary else None), summary.get("leaks", {})
    for split, count in counts.items():
        shown = f"{count} of {summary['samples']} samples show a photo or scene"
        if checked == "weights":
            yield f"Leak in {{}}: {shown} that it was {'trained' if split == 'train' else 'validated'} on."
        else:
            yield f"Leak, if {{}} learnt from this data's {split} split: {shown} that occurs there too."
    if checked == "weights" and not counts:
        yield "No leaks in {}: no sample looks like a training or validation picture that the weights record."
    elif not counts:
        more = ", beyond that this data's splits share no photo or scene" if checked else ""
        yield f"The training pictures of {{}} are not on record, so leaks were not checked{more}."


def below_input(summary: Summary) -> dict[str, float]:
    """The rows that are over 1 dB worse than the untouched input, and by how much."""
    psnr = {key: row["all"]["psnr"] for key, row in summary["rows"].items()}
    if psnr.keys().isdisjoint(SUBJECT_KINDS):
        psnr.pop("shadow_dot", None)  # It has another target.
    return {key: psnr["input"] - value for key, value in psnr.items() if value < psnr["input"] - 1}


def own_notes(label: str, summary: Summary) -> list[str]:
    lines = []
    if resized := summary.get("resized"):
        sizes = f" of {next(iter(resized))}" if len(resized) == 1 else ""
        lines.append(f"{label}: {sum(resized.values())} results{sizes} were resized, as their targets' size differs.")
    if worse := below_input(summary):
        lines.append(
            f"Warning: {label} is up to {max(worse.values()):.1f} dB worse than the untouched input "
            f"({', '.join(map(row_name, worse))})."
        )
    if summary.get("reused"):
        lines.append(f"Warning: {label} was reused, though the code that trains it has changed.")
    return lines


def remarks(results: Results) -> list[str]:
    """What an author should check: unused files, and whether one version of the source made every result."""
    lines = list(dict.fromkeys(note for s in every(results) for note in s["notes"] if note.startswith(NOT_USED)))
    summaries = every(results)
    scoring, training = (
        [s["code"] for s in summaries],
        [s["weights"] for s in summaries if "source_hash" in s.get("weights", ())],
    )
    if all("files" in code for code in scoring + training):
        differing = {
            name for codes in (scoring, training) for name in _disagreements([code["files"] for code in codes])
        }
        return lines + [f"Warning: made by different code, in {', '.join(sorted(differing))}."] * bool(differing)
    hashes = {
        label: sorted({h for s in seeds.values() for h in (s["code"]["source_hash"], *s.get("training_code", ()))})
        for label, seeds in results.items()
        if seeds
    }
    if len({value for values in hashes.values() for value in values}) > 1:
        lines.append(
            f"Warning: made by different code. {'; '.join(f'{k}: ' + ', '.join(v) for k, v in hashes.items())}."
        )
    return lines


def _disagreements(codes: Sequence[Mapping[str, str]]) -> set[str]:
    return {name for code in codes for name in code if len({each[name] for each in codes if name in each}) > 1}
