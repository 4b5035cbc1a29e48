"""Weights & Biases: online for those who are logged in, otherwise offline, and never a prompt."""

import logging
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import wandb
from lightning.pytorch.loggers import WandbLogger

from pacsrnet.config.schema import WandbConfig

log = logging.getLogger(__name__)

FINISH_SECONDS = 30
"""How long the last uploads may take. It must fit well within SLURM's warning of the time limit."""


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
    def init(mode: Literal["online", "offline"]) -> "wandb.Run":
        patience = {"init_timeout": float(os.environ.get("WANDB_INIT_TIMEOUT", 30)), "finish_timeout": FINISH_SECONDS}
        settings = wandb.Settings(console="off", silent=True, finish_timeout_raises=True, **patience)  # type: ignore[arg-type]
        place: dict[str, Any] = {"project": config.project, "entity": config.entity, "group": config.group}
        return wandb.init(mode=mode, dir=folder, resume="allow", settings=settings, **place, **run)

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
