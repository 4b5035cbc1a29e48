"""Where a run's `self.log` goes: `history.json`, CSV, W&B, TensorBoard on request, and the user's own loggers."""

import math
import time
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from pacsrnet.config.schema import TrainConfig
from pacsrnet.errors import InputError
from pacsrnet.files import write_json
from pacsrnet.parts import build
from pacsrnet.training.run_folder import RunFolder

_SECTIONS = {"train": "train", "val": "validation"}


class HistoryLogger(Logger):
    """One curve across all attempts, for reports and `status`. Steps after the one resumed from are forgotten."""

    name, version = "history", ""

    def __init__(self, folder: RunFolder, step: int) -> None:
        super().__init__()
        self.file, self.written = folder.history_file, -math.inf
        self.rows = {part: {row["step"]: row for row in rows} for part, rows in folder.history(until=step).items()}

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in `config.yaml`."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for key, value in metrics.items():
            prefix, _, name = key.partition("/")
            if prefix in _SECTIONS and math.isfinite(value):
                self.rows[_SECTIONS[prefix]].setdefault(step, {"step": step})[name] = value
        if "val/psnr" in metrics or time.monotonic() > self.written + 30:
            self.write()

    @rank_zero_only
    def write(self) -> None:
        write_json(self.file, {part: list(rows.values()) for part, rows in self.rows.items()})
        self.written = time.monotonic()


def file_loggers(train: TrainConfig, folder: RunFolder) -> list[Logger]:
    """Each attempt gets its own `version_N`, since a `CSVLogger` starts its file anew."""
    loggers: list[Logger] = [CSVLogger(folder.path, "csv")]
    if train.tensorboard:
        try:
            loggers.append(TensorBoardLogger(folder.path, "tensorboard", version="", default_hp_metric=False))
        except ModuleNotFoundError as error:
            raise InputError("train.tensorboard needs TensorBoard. Install it with: pip install tensorboard") from error
    own = train.loggers.items()
    return loggers + [build(f"train.loggers.{name}", part, Logger, save_dir=str(folder.path)) for name, part in own]  # type: ignore[type-abstract]
