"""Where `self.log` goes: history.json, CSV, TensorBoard, the user's own loggers, and W&B."""

import logging
import math
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import wandb
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from pacsrnet.config.schema import TrainConfig, WandbConfig
from pacsrnet.errors import InputError
from pacsrnet.files import write_json
from pacsrnet.parts import build
from pacsrnet.runs.run import Run

log = logging.getLogger(__name__)
_SECTIONS = {"train": "train", "val": "validation"}
FINISH_SECONDS = 30
"""How long the last uploads may take. It must fit well within SLURM's warning of the time limit."""


class HistoryLogger(Logger):
    """One curve across all attempts, for reports and `status`. Steps after the one resumed from are forgotten."""

    name, version = "history", ""

    def __init__(self, run: Run, step: int) -> None:
        super().__init__()
        self.file, self.written = run.history_file, -math.inf
        self.rows = {part: {row["step"]: row for row in rows} for part, rows in run.history(until=step).items()}

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in `config.yaml`."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for key, value in metrics.items():
            prefix, _, name = key.partition("/")
            if prefix in _SECTIONS and math.isfinite(value):
                self.rows[_SECTIONS[prefix]].setdefault(step, {"step": step})[name] = value
        if {"val/psnr", "val/iou"} & metrics.keys() or time.monotonic() > self.written + 30:
            self.write()

    @rank_zero_only
    def write(self) -> None:
        write_json(self.file, {part: list(rows.values()) for part, rows in self.rows.items()})
        self.written = time.monotonic()


def file_loggers(train: TrainConfig, run: Run) -> list[Logger]:
    """Each attempt gets its own `version_N`, since a `CSVLogger` starts its file anew."""
    loggers: list[Logger] = [CSVLogger(run.path, "csv")]
    if train.tensorboard:
        try:
            loggers.append(TensorBoardLogger(run.path, "tensorboard", version="", default_hp_metric=False))
        except ModuleNotFoundError as error:
            raise InputError("train.tensorboard needs TensorBoard. Install it with: pip install tensorboard") from error
    own = train.loggers.items()
    return loggers + [build(f"train.loggers.{name}", part, Logger, save_dir=str(run.path)) for name, part in own]  # type: ignore[type-abstract]


class FailSafeWandbLogger(WandbLogger):
    """Logs to a W&B run, or without one does nothing. If W&B fails, logging ends and the work goes on."""

    def __init__(self, run: "wandb.Run | None" = None) -> None:
        super().__init__(experiment=run)
        self.run = run

    def use(self, action: Callable[["wandb.Run"], object]) -> None:
        try:
            if self.run:
                action(self.run)
        except Exception as error:  # Its service process raises many kinds when it is gone.
            log.warning("W&B logging has stopped: %s", error)
            self.run = None

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run was started with them."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.use(lambda _: WandbLogger.log_metrics(self, metrics, step))

    def picture(self, step: int, name: str, picture: np.ndarray | str) -> None:
        self.use(lambda _: self.log_metrics({name: wandb.Image(picture)}, step))

    def table(self, name: str, rows: Sequence[Sequence[Any]]) -> None:
        """`rows` begins with the header."""
        self.use(lambda _: self.log_table(name, list(rows[0]), [list(row) for row in rows[1:]]))

    def summarise(self, values: Mapping[str, Any]) -> None:
        self.use(lambda run: run.summary.update(dict(values)))


def _start(folder: Path, config: WandbConfig, /, **run: Any) -> "wandb.Run":
    """Online for those who are logged in, otherwise offline, and never a prompt."""

    def init(mode: Literal["online", "offline"]) -> "wandb.Run":
        patience = {"init_timeout": float(os.environ.get("WANDB_INIT_TIMEOUT", 30)), "finish_timeout": FINISH_SECONDS}
        settings = wandb.Settings(console="off", silent=True, finish_timeout_raises=True, **patience)  # type: ignore[arg-type]
        place: dict[str, Any] = {"project": config.project, "entity": config.entity, "group": config.group}
        return wandb.init(mode=mode, dir=folder.resolve(), resume="allow", settings=settings, **place, **run)

    if config.mode == "auto" and os.environ.get("WANDB_MODE") not in ("offline", "dryrun"):
        try:
            if wandb.login(prompt=False, verify=False):
                return init("online")
        except (wandb.Error, TimeoutError, ValueError) as error:
            log.warning("W&B cannot be reached, so this run logs offline: %s", error)
            wandb.teardown()
    return init("offline")


@contextmanager
def tracking(folder: Path, config: WandbConfig, /, **run: Any) -> Iterator[FailSafeWandbLogger]:
    """A W&B run with its files in `folder`. `run` goes to `wandb.init`; an `id` used before continues that run."""
    if "disabled" in (config.mode, os.environ.get("WANDB_MODE")):
        yield FailSafeWandbLogger()
        return
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ.pop("WANDB_SERVICE", None)  # A parent's service could not be restarted for the fall back to offline.
    os.environ["WANDB_DATA_DIR"] = str(folder.resolve() / "wandb")  # Tables wait here until they are synced.
    try:
        started = _start(folder, config, **run)
    except Exception as error:  # As in `use`.
        log.warning("W&B did not start, so this run goes on without it: %s", error)
        started = None
    logger, failed = FailSafeWandbLogger(started), True
    # Steps may repeat after a resume, which W&B's own step counter would refuse.
    logger.use(lambda run: run.define_metric("*", step_metric="trainer/global_step"))
    if online := started and not started.offline:
        logger.use(lambda run: log.info("W&B: %s", run.url))
    try:
        yield logger
        failed = False
    finally:
        logger.use(lambda run: run.finish(exit_code=int(failed)))
        if started and not (online and logger.run):
            place = shlex.quote(str(folder / "wandb"))
            runs = f"--include-online {place}/run-*" if online else f"{place}/offline-run-*"
            log.info("W&B %s. To upload: wandb sync %s", "did not get everything" if online else "logged offline", runs)
