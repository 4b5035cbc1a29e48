"""The version of each kind of file, and the one place where older ones are brought up to date as they are read."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pacsrnet.errors import InputError
from pacsrnet.files import read_json, read_text

WEIGHTS, RUN, SWEEP, SCORES, MANIFEST, REPORT = 3, 3, 2, 2, 1, 1
"""Older weights read as they are: what formats 2 and 3 add defaults to our own parts."""
Content = dict[str, Any]


def check_format(what: object, content: Mapping[str, Any], known: int) -> None:
    """Refuse a file whose format version this release cannot read."""
    if not isinstance(found := content.get("format"), int) or found < 1:
        raise InputError(f"{what} has no valid format version, so pacsrnet did not write it.")
    if found > known:
        raise InputError(f"{what} has format version {found}, but this pacsrnet reads up to {known}. Upgrade pacsrnet.")


def read_record(folder: Path) -> Content:
    """A run's `run.json`, with the job in its `launch.json`. Before format 3, a failure showed only in their text."""
    record, launch = (read_json(folder / n) if (folder / n).is_file() else {} for n in ("run.json", "launch.json"))
    if (folder / "run.json").is_file():
        check_format(folder / "run.json", record, RUN)
    if record.get("format", 0) < 3 and record.get("status") != "finished":
        error = launch.get("error") or record.get("error")
        record |= {"status": "failed", "error": error} if error and not error.startswith("Stopped by") else {}
    return record | {"job": launch.get("job")}


def score_files(folder: Path, tests: Iterable[str] = ()) -> dict[str, Path]:
    """A run's own, by the name of their test set. The main one has none."""
    names = ["", *read_record(folder).get("tests", ()), *tests]
    return {name: folder / (f"metrics.{name}.json" if name else "metrics.json") for name in names}


def upgrade_checkpoint(checkpoint: Content) -> None:
    """Format 1 held `network` and `average` in one state. Later ones have the layout of `WeightAveraging`."""
    check_format("The checkpoint", checkpoint, RUN)
    if checkpoint["format"] == 1:
        state, step = checkpoint["state_dict"], checkpoint["global_step"]
        trained = {name: value for name, value in state.items() if name.startswith("network.")}
        checkpoint["current_model_state"] = trained
        checkpoint["state_dict"] = {name: state[name.replace("network.", "average.", 1)] for name in trained}
        checkpoint["averaging_state"] = {"n_averaged": next(iter(state.values())).new_tensor(step).long()}
        checkpoint["callbacks"] = {"MovingAverage": {"latest_update_step": step}}
    checkpoint["format"] = RUN


def read_checkpoint(path: Path) -> Content:
    """No code in it can run. Format 1 left its settings and its weights' header to the run's other files."""
    import torch
    import yaml
    from safetensors import safe_open

    checkpoint = torch.load(path, "cpu", weights_only=True, mmap=True)
    config, best = path.resolve().parents[1] / "config.yaml", path.with_name("best.safetensors")
    if checkpoint.get("format") == 1 and config.is_file() and best.is_file():
        with safe_open(best, "pt") as file:
            header = json.loads(file.metadata()["pacsrnet"]) | {"origin": {"step": checkpoint["global_step"]}}
        checkpoint |= {"weights": header, "hyper_parameters": {"config": yaml.safe_load(read_text(config))}}
    upgrade_checkpoint(checkpoint)
    return checkpoint


def read_sweep(path: Path, settings_hash: Callable[[Content], str]) -> Content:
    """Format 1 lists no data, but each run's folder ends with the hash of the settings and data that were planned."""
    check_format(path, sweep := read_json(path), SWEEP)
    for run in sweep["runs"] if sweep["format"] == 1 else ():
        settings = read_record(path.parent / run["folder"]).get("settings")
        run["data"] = settings["data"] if settings and run["folder"].endswith(settings_hash(settings)) else None
    return {"kind": "ablation", "notes": []} | sweep


def read_scores(path: Path) -> Content:
    """In format 1, only their wording told the notes apart, and only its name the dataset."""
    if "rows" not in (scores := read_json(path)):
        raise InputError(f"{path} holds no scores. Name a run folder, or a file from `eval` or `score --json`.")
    check_format(path, scores, SCORES)
    if scores["format"] > 1:
        return scores
    kinds = {"Warning": "warning", "Not used": "remark"}
    return scores | {
        "notes": {text: kinds.get(text.split(":")[0], "fact") for text in scores["notes"] if text[:5] != "Leak:"},
        "dataset": next((name for name in ("PCSRD (our", "ISTD+ layout") if name in scores["data"]), "")[:5],
        "leaks_checked": "splits" if "leaks" in scores else None,
        "trained_on": list(filter(None, [scores.get("weights", {}).get("data")])),
    }
