"""Signals that ask a run to save and stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from pacsrnet.errors import RunError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Stopped(RunError):
    """The run was saved and can be resumed. The exit status is the shell's for that signal."""

    def __init__(self, number: int, step: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"Stopped by {name} and saved at step {step}. The same command resumes.", 128 + number)
        self.signal, self.step = number, step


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
