"""Running a sweep on this machine, one process per run."""

import logging
import signal
import subprocess
import sys

from pacsrnet.errors import RunError
from pacsrnet.launch.comparison import compare_sweep
from pacsrnet.launch.sweep import Sweep
from pacsrnet.training.run_folder import locked
from pacsrnet.training.stopping import StopRequest

log = logging.getLogger(__name__)


def _wait(command: list[str], request: StopRequest) -> int:
    """Run a command, passing on a request to stop."""
    with subprocess.Popen(command) as child:
        while not request.signal:
            try:
                return child.wait(timeout=0.2)
            except subprocess.TimeoutExpired:
                continue
        child.send_signal(request.signal)
        return child.wait()


def run_sweep(sweep: Sweep) -> None:
    """Skip finished runs, resume interrupted ones, and carry on past failures, which the table then names."""
    request = StopRequest()
    with locked(sweep.folder), request.listening():
        sweep.save(sweep.folder / "sweep.json")
        for name, reason in sweep.invalid.items():
            log.error("%s cannot run: %s", name, reason)
        for number, run in enumerate(sweep.runs, start=1):
            log.info("\n[%d/%d] %s%s", number, len(sweep.runs), run.label, " is finished." * run.folder.finished)
            if run.folder.finished:
                continue
            config = run.freeze(sweep.folder / "configs")
            status = _wait(
                [sys.executable, "-m", "pacsrnet", "train", str(config), f"--run-dir={run.folder.path}"], request
            )
            if request.signal:
                name = signal.Signals(request.signal).name
                raise RunError(f"The sweep was stopped by {name}. The same command resumes it.", 128 + request.signal)
            if status:
                log.error("%s failed with status %d. The other runs go on.", run.label, status)
        compare_sweep(sweep.folder / "sweep.json")
