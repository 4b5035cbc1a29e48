"""What rows are called, and what a reader or an author must be told of the scores in a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import mode
from typing import Any

from pacsrnet.errors import Note
from pacsrnet.evaluation.scores import Scores

Results = Mapping[str, Mapping[int, Scores]]
"""By label, then by seed. A label without seeds is a method whose runs failed."""
_ROW_NAMES = {"subject": "subject mask", "shadow_dot": "dot on shadow", "no_mask": "mask-free"}
_PAPER_NAMES = {"full": "PACSRNet", "removal_only": "PACSRNet†", "input": "Input"}
_PAPER_NAMES |= {"no_sfi": "w/o SFI", "no_sparse": "w/o sparse attention", "no_guidance": "w/o guidance"}
_PAPER_NAMES |= {n.lower(): n for n in ("BMNet", "HomoFormer", "Inpaint4Shadow", "ShadowDiffusion", "ShadowFormer")}


def paper_name(label: str, scores: Iterable[Scores] = ()) -> str:
    """What print calls one of our experiments. A network that is smaller than in its paper says so."""
    name = _PAPER_NAMES.get(label, label)
    return name + " (narrowed)" * (name != label and "w/o" not in name and any(each.narrowed for each in scores))


def row_name(key: str) -> str:
    return _ROW_NAMES.get(key, key.replace("_", " "))


def every(results: Results) -> list[Scores]:
    return [scores for seeds in results.values() for scores in seeds.values()]


def describe(scores: Scores) -> str:
    return f"{scores.data}, {scores.split} split, {scores.samples} samples, scored at {scores.resolution}"


def notes(results: Results) -> list[Note]:
    """For results on one test set."""
    counts, found = {label: len(seeds) for label, seeds in results.items() if seeds}, []
    if max(counts.values(), default=0) > 1:
        others = ", ".join(f"{paper_name(label)}: {n}" for label, n in counts.items() if n != mode(counts.values()))
        seeds = f"{mode(counts.values())} each{f'; {others}' if others else ''}"
        found.append(Note(f"Mean ± standard deviation over seeds ({seeds})."))
    if "removal_only" in results:
        found.append(Note("PACSRNet† is the removal module alone."))
    found += [note for scores in every(results) for note in scores.notes] + _about_rows(results)
    data = {label: s.training_data for label, seeds in results.items() for s in seeds.values() if s.training_data}
    if len(set(data.values())) > 1:
        found.append(Note(f"Trained on different data: {'; '.join(f'{label}: {x}' for label, x in data.items())}."))
    alike = defaultdict[object, list[str]](list)
    for label, scores in ((label, s) for label, seeds in results.items() for s in seeds.values() if s.weights_digest):
        alike[scores.weights_digest, scores.scored].append(paper_name(label))
    for names in (names for names in alike.values() if len(set(names)) > 1):
        found.append(Note(f"Warning: {' and '.join(dict.fromkeys(names))} have the same weights.", "warning"))
    trained = [scores.weights for scores in every(results) if "source_hash" in scores.weights]
    if files := _differing([scores.code for scores in every(results)]) | _differing(trained):
        found.append(Note(f"Warning: made by different code, in {', '.join(sorted(files))}.", "remark"))
    return list(dict.fromkeys(found))


def _differing(codes: Sequence[Mapping[str, Any]]) -> set[str]:
    """The files that these versions of the code disagree on. Releases up to 0.2.0 hashed only the whole package."""
    files = [code["files"] if all("files" in c for c in codes) else {"pacsrnet": code["source_hash"]} for code in codes]
    return {name for each in files for name in each if len({other.get(name, each[name]) for other in files}) > 1}


def _about_rows(results: Results) -> list[Note]:
    """Rows of which the same holds share a sentence."""
    rows, said = [label for label in results if results[label]], defaultdict[Note, dict[str, None]](dict)
    for label in rows:
        for sentence in (each for scores in results[label].values() for each in _findings(scores)):
            said[sentence][paper_name(label)] = None
    return [
        Note(sentence.replace("{}", "every row" if len(names) == len(rows) > 1 else ", ".join(names), 1), sentence.kind)
        for sentence, names in said.items()
    ]


def _findings(scores: Scores) -> Iterator[Note]:
    """Sentences with {} for the row's name."""
    if scores.resized:
        sizes = f" of {next(iter(scores.resized))}" if len(scores.resized) == 1 else ""
        yield Note(f"{{}}: {sum(scores.resized.values())} results{sizes} were resized to their targets' size.")
    if worse := scores.below_input():
        amount, rows = f"{max(worse.values()):.1f} dB", ", ".join(map(row_name, worse))
        yield Note(f"Warning: {{}} is up to {amount} worse than the untouched input ({rows}).", "warning")
    if scores.reused:
        yield Note("Warning: {} was reused, though the code that trains it has changed.", "warning")
    if scores.baseline:
        yield Note("For {}, the network is reimplemented here, and is not its authors' code.")
    if scores.narrowed:
        yield Note("For {}, the network is narrowed: it is smaller than in its paper.")
    if scores.network_size == "256x256" and scores.baseline in ("ShadowDiffusion", "Inpaint4Shadow"):
        yield Note("For {}, the network runs at 256x256, as its authors' code does.")
    if budget := (origin := scores.weights).get("budget"):
        start = f"fine-tuned from {origin['init_from']}" if origin["init_from"] else "trained from scratch"
        if scores.baseline == "Inpaint4Shadow" and not origin["init_from"]:
            start += " and without its inpainting pre-training"
        yield Note(f"The network of {{}} was {start}, with the {origin['recipe']} recipe ({budget}).")
    if "converted_from" in origin:
        yield Note(f"The weights of {{}} are the checkpoint {origin['converted_from']}, with no training here.")
    if scores.trained_on:
        yield Note(f"The weights of {{}} were trained on {' + '.join(scores.trained_on)}.")
    for split, count in scores.leaks.items():
        shown = f"{count} of {scores.samples} samples show a photo or scene"
        used = "trained" if split == "train" else "validated"
        known = f"Leak in {{}}: {shown} that it was {used} on."
        perhaps = f"Leak, if {{}} learnt from this data's {split} split: {shown} that occurs there too."
        yield Note(known if scores.leaks_checked == "weights" else perhaps, "warning")
    if scores.leaks_checked == "weights" and not scores.leaks:
        yield Note("No leaks in {}: no sample looks like a training or validation picture that the weights record.")
    elif not scores.leaks:
        more = ", beyond that this data's splits share no photo or scene" if scores.leaks_checked else ""
        yield Note(f"The training pictures of {{}} are not on record, so leaks were not checked{more}.")
