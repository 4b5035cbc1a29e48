"""What passes between a launcher and the `train` process that it starts. Importing this loads no library."""

import os
import signal
import threading
from pathlib import Path
from typing import Any

from pacsrnet.errors import check_format
from pacsrnet.files import read_json, write_json

LIFELINE = "PACSRNET_LIFELINE"
"""Names the reading end of a pipe that only the launcher can write to."""
REQUEUE_FLAG = "PACSRNET_REQUEUE_FLAG"
"""Names a file that the batch script looks for."""
_FORMAT = 1


def stop_with_launcher() -> None:
    """Save and stop once the launcher has gone, however it ended: the kernel then closes its end of the pipe."""

    def watch(pipe: int) -> None:
        os.read(pipe, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if descriptor := os.environ.pop(LIFELINE, None):
        threading.Thread(target=watch, args=(int(descriptor),), daemon=True).start()


def ask_for_requeue() -> None:
    """Tell the batch script, if there is one. An exit status cannot: srun reports the highest of all ranks'."""
    if flag := os.environ.get(REQUEUE_FLAG):
        Path(flag).touch()


class Ticket:
    """A launcher's note in a run folder: the run's SLURM job, and any failure that the run could not record itself."""

    NAME = "launch.json"

    def __init__(self, folder: Path) -> None:
        self.file = folder / self.NAME

    def _read(self) -> dict[str, Any]:
        content = read_json(self.file) if self.file.is_file() else {"format": _FORMAT}
        check_format(str(self.file), content.get("format"), _FORMAT)
        return content

    @property
    def job(self) -> str | None:
        return self._read().get("job")

    @property
    def error(self) -> str | None:
        return self._read().get("error")

    def issue(self, job: str | None = None) -> None:
        write_json(self.file, {"format": _FORMAT, "job": job})

    def fail(self, error: str) -> None:
        write_json(self.file, {"format": _FORMAT, "job": self.job, "error": error})

    def newer_than(self, other: Path) -> bool:
        return self.file.is_file() and (not other.is_file() or self.file.stat().st_mtime > other.stat().st_mtime)
