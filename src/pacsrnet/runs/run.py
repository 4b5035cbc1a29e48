"""A run and its folder. Only rank 0 writes there, or a launcher while the run is not going."""

import logging
import math
import pickle
import re
import uuid
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open

from pacsrnet.config.load import config_yaml
from pacsrnet.config.schema import Config
from pacsrnet.data.config import DataConfig
from pacsrnet.errors import InputError, listed
from pacsrnet.files import read_json, refuse_overwrite, unique_name, write_json, write_text
from pacsrnet.formats import RUN, read_checkpoint, read_record, score_files
from pacsrnet.provenance import code_version, differing, package_versions
from pacsrnet.runs.identity import Identity, settings_hash
from pacsrnet.runs.lock import is_locked

log = logging.getLogger(__name__)
Choice = Literal["refuse", "rerun", "rerun-changed", "reuse"]
"""What the user wants done with a run that is there already."""
State = Literal["not started", "queued", "running", "stopped", "failed", "finished"]
_OWN = (
    *("config.yaml", "checkpoints", "model.safetensors", "metrics.json", "metrics.per_image.csv", "report.html"),
    *("figures", "history.json", "csv", "tensorboard", "wandb", "behaviour.json", "run.json"),
)
"""What a run writes."""
_DAMAGE = (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, KeyError, EOFError, UnicodeError)


class Run:
    """`Run(path)` reads whatever run is there. One that is `planned` also knows what is wanted there."""

    identity: Identity
    choice: Choice

    def __init__(self, path: Path) -> None:
        self.path, self.history_file = path, path / "history.json"
        self.weights_file, self.metrics_file = path / "model.safetensors", path / "metrics.json"
        self.best_file = path / "checkpoints" / "best.safetensors"

    @classmethod
    def planned(cls, identity: Identity, path: Path | None = None, choice: Choice = "refuse") -> "Run":
        """Refuses a folder that holds another run, or files that a run would overwrite. Nothing is written."""
        run = cls(path or Path("runs", identity.config.name.replace("/", "_"), identity.folder_name))
        run.identity, run.choice, now = identity, choice, identity.settings
        if not (run.path / "run.json").exists():
            for name in (name for name in _OWN if name != "wandb"):
                refuse_overwrite(run.path / name, "That is not a run folder. Use another --run-dir.")
        for name in identity.config.data.tests.keys() - score_files(run.path).keys():
            refuse_overwrite(score_files(run.path, [name])[name], "Give the test set another name.")
        defaults = Config(data=DataConfig(prompts={})).result_settings()  # Of settings that are newer than the run.
        before = {key: defaults[key] for key in defaults if key in now} | run.record().get("settings", now)
        keys = sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))
        if changes := [f"{key}: was {before.get(key)}, is now {now.get(key)}" for key in keys]:
            raise InputError(f"{run.path} holds a run with other settings:{listed(changes)}\nUse another --run-dir.")
        return run

    @property
    def config(self) -> Config:
        return self.identity.config

    @property
    def label(self) -> str:
        return f"{self.config.name}, seed {self.config.seed}"

    def record(self) -> dict[str, Any]:
        return read_record(self.path)

    def update(self, **fields: Any) -> None:
        write_json(self.path / "run.json", self.record() | fields | {"format": RUN})

    def state(self, queue: Mapping[str, str] | None = None) -> State:
        """`queue` has the state of each SLURM job. A finished run that has lost its weights or scores is stopped."""
        record = self.record()
        with suppress(InputError, OSError, SafetensorError):
            if record.get("status") == "finished" and read_json(self.metrics_file):
                with safe_open(self.weights_file, "pt"):
                    return "finished"
        if queue and record["job"] in queue:
            return "running" if queue[record["job"]] == "RUNNING" else "queued"
        if is_locked(self.path):
            return "running"
        return "failed" if record.get("status") == "failed" else "stopped" if "attempts" in record else "not started"

    @property
    def begun(self) -> bool:
        """Whether any training is saved here."""
        return bool(self.saved_steps()) or self.best_file.is_file() or self.weights_file.is_file()

    def changed_files(self) -> list[str]:
        """Those that differ from the code that made this run, or that the user has accepted for it."""
        return differing(self.record().get("code", self.identity.code), self.identity.code) if self.begun else []

    @property
    def trains_again(self) -> bool:
        """Whether it is to be set aside. A run that other code made is refused unless the user has chosen."""
        if (changed := self.changed_files()) and self.choice == "refuse":
            raise InputError(
                f"{self.path} holds a run that other code made. These files differ:{listed(changed)}\n"
                "Add --rerun-changed to set it aside and train again, or --reuse to keep it, which its tables will "
                "say. --rerun trains every run again, changed or not."
            )
        return self.begun if self.choice == "rerun" else bool(changed) and self.choice == "rerun-changed"

    @property
    def done(self) -> bool:
        return self.trained and set(self.identity.scoring) <= set(self.record().get("scoring", ()))

    @property
    def trained(self) -> bool:
        """If so, at most a new test set or metric is left to score."""
        return not self.trains_again and self.state() == "finished"

    def prepare(self) -> None:
        """Do as the user chose: set the earlier run aside, or keep it under today's code from now on."""
        record, changed = self.record(), self.changed_files()
        if self.trains_again:
            place = self.path / "replaced" / unique_name()
            place.mkdir(parents=True)
            further = [f"metrics.{name}.{end}" for name in record.get("tests", ()) for end in ("json", "per_image.csv")]
            for name in filter(lambda name: (self.path / name).exists(), [*further, *_OWN]):  # The record goes last.
                (self.path / name).rename(place / name)
            log.info("The earlier run of %s is now in %s.", self.label, place)
        elif "attempts" in record and record.get("code") != self.identity.code:
            if "code" not in record:
                log.warning("%s is from an earlier release, so only edits from now on are noticed.", self.path)
            with suppress(OSError, InputError):  # The folder may be someone else's, to read only.
                self.update(code=self.identity.code, reused=bool(changed or record.get("reused")))
                for file in score_files(self.path).values() if changed else ():
                    write_json(file, read_json(file) | {"reused": True})

    @property
    def options(self) -> list[str]:
        """For a launcher's `train` command. Never --rerun, which each requeue would obey again."""
        return [f"--expect={settings_hash(self.identity.settings)}", *["--reuse"] * (self.choice == "reuse")]

    def hand_over(self) -> None:
        """Before a launcher starts it: its last failure and job no longer tell its state."""
        if self.record().get("status") in ("failed", "stopped"):
            self.update(status="stopped", error=None)
        self.note_job(None)

    def note_job(self, job: str | None) -> None:
        """In a file of its own, since the job may be writing the record already."""
        write_json(self.path / "launch.json", {"format": RUN, "job": job})

    def start(self, data: str, devices: str, step: int) -> None:
        record, now = self.record(), datetime.now(UTC).isoformat(timespec="seconds")
        attempt = {"time": now, "from_step": step, **code_version(), "devices": devices, "packages": package_versions()}
        self.update(
            status="started",
            error=None,
            code=self.identity.code,
            data=data,
            settings=self.identity.settings,
            wandb_id=record.get("wandb_id") or uuid.uuid4().hex[:12],
            attempts=[*record.get("attempts", []), attempt],
        )
        write_text(self.path / "config.yaml", config_yaml(self.config))
        for leftover in [*self.path.glob(".partial-*"), *self.path.glob("checkpoints/.partial-*")]:
            leftover.unlink()

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}.ckpt"

    def saved_steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)\.ckpt", path.name) for path in self.path.glob("checkpoints/*"))
        return sorted(int(match[1]) for match in names if match)

    def resume_step(self) -> int:
        """The step of the newest checkpoint that is whole, or 0."""
        for step in reversed(self.saved_steps()):
            with suppress(*_DAMAGE), zipfile.ZipFile(self.checkpoint(step)) as archive:
                if archive.testzip() is None:
                    return read_checkpoint(self.checkpoint(step))["global_step"]
            log.warning("Skipping the damaged checkpoint %s.", self.checkpoint(step))
        return 0

    def history(self, until: float = math.inf) -> dict[str, list[dict[str, Any]]]:
        """Logged values, as lists under `train` and `validation`."""
        saved = {}
        try:
            saved = read_json(self.history_file) if self.history_file.is_file() else {}
        except InputError:
            log.warning("%s is damaged, so the curves start anew. csv/ has the earlier values.", self.history_file)
        return {key: [row for row in saved.get(key, []) if row["step"] <= until] for key in ("train", "validation")}
