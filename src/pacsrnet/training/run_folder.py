"""A run's folder: its identity, its lock, its checkpoints and its history. Only rank 0 writes."""

import fcntl
import io
import logging
import pickle
import re
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from pacsrnet.config.load import config_yaml
from pacsrnet.config.schema import RUN_FORMAT, Config
from pacsrnet.data.scan import digest, file_digest
from pacsrnet.errors import InputError, check_format, listed
from pacsrnet.files import entries, read_json, write_bytes, write_json, write_text
from pacsrnet.models.weights import weights_file
from pacsrnet.provenance import code_version, package_versions

log = logging.getLogger(__name__)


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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder against other processes. A POSIX lock dies with its process and is not passed to forks."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(
                f"Another process is running in {folder}. Wait for it, or use another --run-dir."
            ) from error
        yield


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the temporary folder, and a move between disks is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_bytes(Path(path), buffer.getvalue())


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file, self.history_file = path / "run.json", path / "history.json"
        self.weights_file, self.metrics_file = path / "model.safetensors", path / "metrics.json"
        self.best_file = path / "checkpoints" / "best.safetensors"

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
        return self.record().get("status") == "finished" and self.metrics_file.is_file() and self.weights_file.is_file()

    def check(self, settings: dict[str, Any]) -> None:
        """Refuse a folder that holds another run, or files that a run would overwrite."""
        present = {path.name for path in entries(self.path)} if self.path.is_dir() else set()
        if not (record := self.record()):
            if taken := sorted(
                present & {"config.yaml", "checkpoints", "model.safetensors", "metrics.json", "report.html"}
            ):
                raise InputError(f"{self.path} is not a run folder, but holds {taken[0]}. Use another --run-dir.")
            return
        before = Config().result_settings() | record["settings"]  # Settings newer than the run had their defaults.
        keys = sorted(key for key in before.keys() | settings.keys() if before.get(key) != settings.get(key))
        if changes := [f"{key}: was {before.get(key)}, is now {settings.get(key)}" for key in keys]:
            raise InputError(f"{self.path} holds a run with other settings:{listed(changes)}\nUse another --run-dir.")

    def start(self, config: Config, settings: dict[str, Any], data: str, devices: str, step: int) -> None:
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
        saved = read_json(self.history_file) if self.history_file.is_file() else {}
        return {key: [row for row in saved.get(key, []) if row["step"] <= until] for key in ("train", "validation")}
