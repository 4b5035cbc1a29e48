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

from pacsrnet.config.schema import WandbConfig

log = logging.getLogger(__name__)


class Tracker:
    """Logs to a W&B run, or without one does nothing. If W&B fails, logging ends and the work goes on."""

    def __init__(self, run: "wandb.Run | None" = None) -> None:
        self.run = run

    def use(self, action: Callable[["wandb.Run"], object]) -> None:
        try:
            if self.run:
                action(self.run)
        except Exception as error:  # Its service process raises many kinds when it is gone.
            log.warning("W&B logging has stopped: %s", error)
            self.run = None

    def log(self, step: int, values: Mapping[str, Any]) -> None:
        # Steps may repeat after a resume, which W&B's own step counter would refuse.
        self.use(lambda run: run.log({"step": step, **values}))

    def picture(self, step: int, name: str, picture: np.ndarray | str) -> None:
        self.use(lambda run: run.log({"step": step, name: wandb.Image(picture)}))

    def table(self, name: str, rows: Sequence[Sequence[Any]]) -> None:
        """`rows` begins with the header."""
        self.use(lambda run: run.log({name: wandb.Table(columns=list(rows[0]), data=[list(row) for row in rows[1:]])}))

    def summarise(self, values: Mapping[str, Any]) -> None:
        self.use(lambda run: run.summary.update(dict(values)))


def _start(folder: Path, config: WandbConfig, /, **run: Any) -> "wandb.Run":
    def init(mode: Literal["online", "offline"]) -> "wandb.Run":
        patience = float(os.environ.get("WANDB_INIT_TIMEOUT", 30))
        settings = wandb.Settings(console="off", silent=True, init_timeout=patience, finish_timeout=300)
        resume: Literal["allow"] | None = "allow" if mode == "online" else None
        place: dict[str, Any] = {"project": config.project, "entity": config.entity, "group": config.group}
        return wandb.init(mode=mode, dir=folder, resume=resume, settings=settings, **place, **run)

    if config.mode == "auto" and os.environ.get("WANDB_MODE") not in ("offline", "dryrun"):
        try:
            if wandb.login(prompt=False, verify=False):
                return init("online")
        except (wandb.Error, TimeoutError, ValueError) as error:
            log.warning("W&B cannot be reached, so this run logs offline: %s", error)
            wandb.teardown()
    return init("offline")


@contextmanager
def tracking(folder: Path, config: WandbConfig, /, **run: Any) -> Iterator[Tracker]:
    """A W&B run with its files in `folder`. `run` goes to `wandb.init`; an `id` used before continues that run."""
    if "disabled" in (config.mode, os.environ.get("WANDB_MODE")):
        yield Tracker()
        return
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ.pop("WANDB_SERVICE", None)  # A parent's service could not be restarted for the fall back to offline.
    os.environ["WANDB_DATA_DIR"] = str(folder.resolve() / "wandb")  # Tables wait here until they are synced.
    started, failed = _start(folder, config, **run), True
    started.define_metric("*", step_metric="step")
    if not started.offline:
        log.info("W&B: %s", started.url)
    tracker, offline = Tracker(started), started.offline
    try:
        yield tracker
        failed = False
    finally:
        tracker.use(lambda run: run.finish(exit_code=int(failed)))
        if offline:
            log.info("W&B logged offline. To upload: wandb sync %s/offline-run-*", shlex.quote(str(folder / "wandb")))
