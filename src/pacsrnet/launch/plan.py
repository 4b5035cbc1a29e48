"""`sweep.json`: which runs a sweep's table is made from. Paths are relative to it, so the folder can move."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from pacsrnet.config.schema import WandbConfig
from pacsrnet.errors import InputError, check_format
from pacsrnet.files import read_json, write_json
from pacsrnet.training.run_folder import RunFolder, settings_hash

PLAN_FILE = "sweep.json"
FORMAT = 2
Kind = Literal["ablation", "methods", "grid"]


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    seed: int
    folder: str
    data: str | None
    """The fingerprint of the data that it must have trained on."""
    trained: bool = True
    """If not, the table shows it only once it has finished, and does not miss it."""


@dataclass(frozen=True)
class Plan:
    kind: Kind
    runs: list[PlannedRun]
    invalid: dict[str, str]
    notes: list[str]
    wandb: WandbConfig

    def save(self, folder: Path) -> None:
        write_json(folder / PLAN_FILE, {"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        if not (file := folder / PLAN_FILE).is_file():
            raise InputError(f"{folder} is not a sweep's folder: it has no {PLAN_FILE}.")
        content = read_json(file)
        check_format(str(file), content.get("format"), FORMAT)
        try:
            if content["format"] == 1:
                content = _from_format_1(content, folder)
            runs = [PlannedRun(**run) for run in content["runs"]]
            return cls(content["kind"], runs, content["invalid"], content["notes"], WandbConfig(**content["wandb"]))
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{file} is damaged ({error!r}). Delete it, and give the sweep's command again."
            ) from error


def _from_format_1(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    """It lists no data, but each folder's name ends with the hash of the settings and data that were planned."""
    for run in content["runs"]:
        settings = RunFolder(folder / run["folder"]).record().get("settings")
        run["data"] = settings["data"] if settings and run["folder"].endswith(settings_hash(settings)) else None
    return content | {"kind": "ablation", "notes": []}
