"""Running a sweep on this machine: a process per run, and as many at once as there is room for."""

import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from tqdm import tqdm

from pacsrnet.errors import RunError
from pacsrnet.launch.freeze import Launch
from pacsrnet.launch.slots import Slot, share_out
from pacsrnet.launch.status import progress
from pacsrnet.launch.sweep import Sweep, compare_sweep
from pacsrnet.runs.lock import locked
from pacsrnet.runs.run import Run
from pacsrnet.runs.stopping import LIFELINE, StopRequest

log = logging.getLogger(__name__)
_LOG_FILE = "train.log"
_OFFLINE_RUNS = "*/*/wandb/offline-run-*"
_REFRESH_SECONDS = 5


@dataclass(frozen=True)
class _Child:
    run: Run
    slot: Slot
    process: subprocess.Popen[bytes]


class _Pool:
    """Keeps each slot busy. A run that is alone prints as `train` does; several write to their logs."""

    def __init__(self, job: Launch, runs: Sequence[Run], slots: Sequence[Slot]) -> None:
        self.job, self.runs, self.alone = job, runs, len(slots) == 1
        self.waiting, self.free, self.children = deque(runs), list(slots), list[_Child]()
        self.steps = {run.label: progress(run)[0] for run in runs}
        self.lifeline = os.pipe()

    def run(self, request: StopRequest) -> None:
        total, done = sum(run.config.train.max_steps for run in self.runs), sum(self.steps.values())
        hidden = self.alone or not sys.stderr.isatty()
        bar = tqdm(desc="All runs", total=total, initial=done, unit="step", smoothing=0, leave=False, disable=hidden)
        shown = time.monotonic()
        try:
            while (self.waiting or self.children) and not request.signal:
                while self.waiting and self.free:
                    self._start(self.waiting.popleft(), self.free.pop(0))
                time.sleep(0.1)
                for child in [child for child in self.children if child.process.poll() is not None]:
                    if not request.signal:
                        self._end(child)
                if time.monotonic() > shown + _REFRESH_SECONDS and not hidden:
                    self.steps |= {child.run.label: progress(child.run)[0] for child in self.children}
                    bar.update(sum(self.steps.values()) - bar.n)
                    shown = time.monotonic()
        finally:
            bar.close()
            for child in self.children:
                child.process.send_signal(request.signal or signal.SIGTERM)
            for child in self.children:
                child.process.wait()
            for end in self.lifeline:
                os.close(end)

    def _say(self, run: Run, news: str) -> None:
        with tqdm.external_write_mode():
            log.info("%s[%d/%d] %s: %s", "\n" * self.alone, self.runs.index(run) + 1, len(self.runs), run.label, news)

    def _start(self, run: Run, slot: Slot) -> None:
        saved = run.saved_steps()
        self._say(run, f"Resuming at step {saved[-1]}." if saved and not self.alone else "Starting.")
        run.hand_over()
        command = [sys.executable, "-m", "pacsrnet", "train", str(self.job.config_file(run))]
        command += [*slot.overrides(run.config), f"--run-dir={run.path}", *run.options]
        environment = os.environ | slot.environment(run.config)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.job.source), os.environ.get("PYTHONPATH")]))
        environment |= {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1", LIFELINE: str(self.lifeline[0])}
        with nullcontext() if self.alone else (run.path / _LOG_FILE).open("ab") as output:
            process = subprocess.Popen(
                command, env=environment, stdout=output, stderr=output, pass_fds=self.lifeline[:1]
            )
        self.children.append(_Child(run, slot, process))

    def _end(self, child: _Child) -> None:
        self.children.remove(child)
        run, status = child.run, child.process.returncode
        if status == -signal.SIGKILL and self.children:  # How the kernel ends a process when memory runs out.
            self._say(run, "Killed, perhaps for want of memory. It will resume, with one run fewer at a time.")
            self.waiting.appendleft(run)
            return
        self.free.append(child.slot)
        self.steps[run.label] = run.config.train.max_steps
        if run.state() == "finished":
            if not self.alone:
                self._say(run, f"Finished, with {progress(run)[2]:.2f} dB on validation.")
            return
        if not run.record().get("error"):
            where = "" if self.alone else f" See {run.path / _LOG_FILE}."
            run.update(status="failed", error=f"Its process ended with status {status}.{where}")
        self._say(run, f"Failed, and the other runs go on. {run.record()['error']}")


def _announce(sweep: Sweep, runs: Sequence[Run], slots: Sequence[Slot]) -> None:
    log.info("Training %d run(s) in %s, %d at a time on %s each.", len(runs), sweep.path, len(slots), slots[0])
    if len(slots) == 1:
        return  # Each run says the rest itself.
    log.info("Each writes to its %s, and `pacsrnet status` shows them all.", _LOG_FILE)
    if not slots[0].gpus and runs[0].config.recipe == "paper":
        log.warning("The paper recipe is meant for GPUs. On a CPU, `--recipe quick` takes minutes a run.")


def run_sweep(sweep: Sweep, most: int | None = None) -> None:
    """Skip finished runs, resume interrupted ones, and carry on past failures, which the table then names."""
    runs, request = [run for run in sweep.runs if not run.done], StopRequest()
    slots = share_out([run.config for run in runs], most) if runs else []
    with locked(sweep.path):
        for name, reason in sweep.plan.invalid.items():
            log.error("%s cannot run: %s", name, reason)
        for run in sweep.runs:
            if run.done:
                log.info("%s is finished.", run.label)
        sweep.prepare()
        if runs:
            _announce(sweep, runs, slots)
            job = Launch.under(sweep.path)
            job.freeze(runs)
            with request.listening():
                _Pool(job, runs, slots).run(request)
        if request.signal:
            name = signal.Signals(request.signal).name
            raise RunError(f"The sweep was stopped by {name}. The same command resumes it.", 128 + request.signal)
        if any(sweep.path.glob(_OFFLINE_RUNS)):
            place = shlex.quote(str(sweep.path))
            log.info("The runs logged to W&B offline. To upload: wandb sync %s/%s", place, _OFFLINE_RUNS)
        compare_sweep(sweep.path, sweep.modules)
