"""A run's folder: its identity, its checkpoints and its history. Only rank 0 writes."""

import logging
import pickle
import re
import uuid
import zipfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from pacsrnet.config.load import config_yaml
from pacsrnet.config.schema import RUN_FORMAT, Config
from pacsrnet.errors import InputError, check_format, listed
from pacsrnet.files import digest, entries, file_digest, read_json, write_json, write_text
from pacsrnet.models.weights import weights_file
from pacsrnet.provenance import Code, code_version, differing, package_versions
from pacsrnet.training.lock import is_locked

log = logging.getLogger(__name__)
_OWN = (
    *("config.yaml", "checkpoints", "model.safetensors", "metrics.json", "metrics.per_image.csv", "report.html"),
    *("figures", "history.json", "csv", "tensorboard", "wandb", "behaviour.json", "run.json"),
)
"""What a run writes."""


def identity(config: Config, data_fingerprint: str) -> dict[str, Any]:
    """Everything that must be equal for one run to continue another."""
    start = config.train.init_from and file_digest(weights_file(config.train.init_from))
    return config.result_settings() | {"data": data_fingerprint, "train.init_from": start}


def run_id(config: Config, settings: dict[str, Any]) -> str:
    return f"{config.recipe}-seed{config.seed}-{settings_hash(settings)}"


def settings_hash(settings: dict[str, Any]) -> str:
    """Of what differs from the defaults, so that a setting added later leaves earlier runs' names alone."""
    defaults = Config().result_settings()
    return digest([{key: value for key, value in settings.items() if value != defaults.get(key)}])[:8]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file, self.history_file = path / "run.json", path / "history.json"
        self.weights_file, self.metrics_file = path / "model.safetensors", path / "metrics.json"
        self.best_file = path / "checkpoints" / "best.safetensors"
        self.compile_cache = path / "compile-cache"

    def record(self) -> dict[str, Any]:
        """Empty before the run has started."""
        if not self.record_file.is_file():
            return {}
        record = read_json(self.record_file)
        check_format(str(self.record_file), record.get("format"), RUN_FORMAT)
        return record

    def update(self, **fields: Any) -> None:
        write_json(self.record_file, self.record() | fields)

    @property
    def finished(self) -> bool:
        """With whole weights and scores. A run that has lost either makes them again from its checkpoints."""
        if self.record().get("status") != "finished":
            return False
        try:
            read_json(self.metrics_file)
            with safe_open(self.weights_file, "pt"):
                return True
        except (InputError, OSError, SafetensorError):
            return False

    @property
    def running(self) -> bool:
        return is_locked(self.path)

    @property
    def begun(self) -> bool:
        """Whether any training is saved here."""
        return bool(self.saved_steps()) or self.best_file.is_file() or self.weights_file.is_file()

    def changed_files(self, code: Code) -> list[str]:
        """Those in which `code` differs from the code that made this run, or that the user has accepted for it."""
        return differing(self.record().get("code", code), code) if self.begun else []

    def accept(self, code: Code) -> None:
        """Keep the run under this code from now on, and note in its record and scores which files differed."""
        record, changed = self.record(), self.changed_files(code)
        if record and "code" not in record and self.begun:
            log.warning("%s is from an earlier release, so only edits from now on are noticed.", self.path)
        if not record or record.get("code") == code:
            return
        with suppress(OSError, InputError):  # The folder may be someone else's, to read only.
            if changed and self.finished:
                write_json(self.metrics_file, read_json(self.metrics_file) | {"reused": True})
            self.update(code=code, reused=bool(self.begun and (changed or record.get("reused"))))

    def set_aside(self) -> Path:
        """Move the run's own files into `replaced/`. The record goes last, so the folder stays a run's."""
        place = self.path / "replaced" / f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        place.mkdir(parents=True)
        for name in _OWN:
            if (self.path / name).exists():
                (self.path / name).rename(place / name)
        return place

    def check(self, settings: dict[str, Any]) -> None:
        """Refuse a folder that holds another run, or files that a run would overwrite."""
        present = {path.name for path in entries(self.path)} if self.path.is_dir() else set()
        if not (record := self.record()):
            if taken := [name for name in _OWN if name in present - {"wandb"} and (self.path / name).exists()]:
                raise InputError(f"{self.path} is not a run folder, but holds {taken[0]}. Use another --run-dir.")
            return
        before = Config().result_settings() | record["settings"]  # Settings newer than the run had their defaults.
        keys = sorted(key for key in before.keys() | settings.keys() if before.get(key) != settings.get(key))
        if changes := [f"{key}: was {before.get(key)}, is now {settings.get(key)}" for key in keys]:
            raise InputError(f"{self.path} holds a run with other settings:{listed(changes)}\nUse another --run-dir.")

    def start(self, config: Config, settings: dict[str, Any], data: str, devices: str, step: int, code: Code) -> None:
        self.accept(code)
        record = self.record()
        attempt = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "from_step": step,
            **code_version(),
            "devices": devices,
            "packages": package_versions(),
        }
        self.update(
            format=RUN_FORMAT,
            status="started",
            error=None,
            code=code,
            data=data,
            settings=settings,
            wandb_id=record.get("wandb_id") or uuid.uuid4().hex[:12],
            attempts=[*record.get("attempts", []), attempt],
        )
        write_text(self.path / "config.yaml", config_yaml(config))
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
            try:
                with zipfile.ZipFile(self.checkpoint(step)) as archive:
                    if archive.testzip() is not None:
                        raise zipfile.BadZipFile("a checksum is wrong")
                version = torch.load(self.checkpoint(step), "cpu", weights_only=True, mmap=True)["format"]
            except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, KeyError, EOFError, ValueError) as error:
                log.warning("Skipping the damaged checkpoint %s: %s", self.checkpoint(step), str(error)[:100])
                continue
            check_format(str(self.checkpoint(step)), version, RUN_FORMAT)
            return step
        return 0

    def history(self, until: float = float("inf")) -> dict[str, list[dict[str, Any]]]:
        """Logged values, as lists under `train` and `validation`."""
        saved = {}
        try:
            saved = read_json(self.history_file) if self.history_file.is_file() else {}
        except InputError:
            log.warning(
                "%s is damaged, so the curves start anew. csv/ still has the earlier values.", self.history_file
            )
        return {key: [row for row in saved.get(key, []) if row["step"] <= until] for key in ("train", "validation")}
