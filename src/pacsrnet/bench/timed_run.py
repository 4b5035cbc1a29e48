"""A real `pacsrnet train` in a process of its own, which is timed, stopped and resumed."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from pacsrnet.errors import RunError
from pacsrnet.training.run_folder import RunFolder

_PATIENCE = 900
"""Seconds to wait for a checkpoint, compiling included."""


class TimedRun:
    """It saves every `interval` steps, and logs six times as often."""

    def __init__(self, path: Path, words: Sequence[str], interval: int) -> None:
        self.folder, self.interval, self.log = RunFolder(path), interval, path.with_suffix(".log")
        self.command = [sys.executable, "-m", "pacsrnet", "train", *words, f"--run-dir={path}", "wandb.mode=disabled"]
        self.command += ["train.devices=1", "train.validations=1", f"train.checkpoint_every={interval}"]
        self.command += [f"train.log_every={max(1, interval // 6)}"]
        self.process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start or resume it. It does not outlive the block."""
        with self.log.open("ab") as log, subprocess.Popen(self.command, stdout=log, stderr=log) as self.process:
            try:
                yield
            finally:
                self.process.kill()

    @property
    def said(self) -> str:
        """What it printed, such as why a part is not compiled, without the progress bar."""
        lines = re.sub(r"Training:.*?\]", "", self.log.read_text(errors="replace")).splitlines()
        return "\n".join(filter(str.strip, lines))

    @property
    def saved(self) -> int:
        return max(self.folder.saved_steps(), default=0)

    def wait_for(self, step: int) -> None:
        assert self.process is not None
        deadline = time.monotonic() + _PATIENCE
        while self.saved < step:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"`{' '.join(self.command[2:])}` did not reach step {step}:\n{self.said[-2000:]}")
            time.sleep(0.05)

    def samples_per_second(self) -> float:
        """The median over the next whole interval, which leaves out starting and saving."""
        first = (self.saved // self.interval + 1) * self.interval
        self.wait_for(first + self.interval)
        return median(row["samples_per_second"] for row in self.folder.history()["train"] if row["step"] > first)

    def stop(self) -> bool:
        """Send SIGTERM, as a scheduler does. Returns whether the run said that it saved."""
        assert self.process is not None
        self.process.terminate()
        try:
            return self.process.wait(_PATIENCE) == 128 + signal.SIGTERM
        except subprocess.TimeoutExpired as error:
            raise RunError("Training did not stop on SIGTERM.") from error

    def continued_from(self, step: int) -> bool:
        """Whether its last attempt began at this step, with losses like those before."""
        losses = {row["step"]: row.get("total", float("inf")) for row in self.folder.history()["train"]}
        before, after = ([loss for at, loss in losses.items() if (at > step) == later] for later in (False, True))
        return self.folder.record()["attempts"][-1]["from_step"] == step and median(after) < 2 * median(before)
