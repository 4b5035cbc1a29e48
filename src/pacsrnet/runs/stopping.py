"""Signals that ask a run to save and stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from pacsrnet.errors import RunError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
LIFELINE = "PACSRNET_LIFELINE"
"""Names the reading end of a pipe that only the launcher can write to."""
REQUEUE_FLAG = "PACSRNET_REQUEUE_FLAG"
"""Names a file that asks the batch script to requeue. An exit status cannot: srun reports the highest of all ranks'."""


class Stopped(RunError):
    """The run was saved and can be resumed. The exit status is the shell's for that signal."""

    def __init__(self, number: int, step: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"Stopped by {name} and saved at step {step}. The same command resumes.", 128 + number)
        self.signal = number


class StopRequest:
    """Notes a signal. The training loop acts on it between steps, where all ranks can agree."""

    signal = 0

    def listen(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._note)

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self.listen()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if not self.signal or number != signal.SIGUSR1:  # A cancellation outranks a request to requeue.
            self.signal = number


def stop_with_launcher() -> None:
    """Save and stop once the launcher has gone, however it ended: the kernel then closes its end of the pipe."""

    def watch(pipe: int) -> None:
        os.read(pipe, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if descriptor := os.environ.pop(LIFELINE, None):
        threading.Thread(target=watch, args=(int(descriptor),), daemon=True).start()
