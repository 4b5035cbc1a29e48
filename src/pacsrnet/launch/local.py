"""Running a sweep on this machine: a process per run, sharing its free GPUs, or its cores and memory."""

import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import psutil
import torch
from tqdm import tqdm

from pacsrnet.config.schema import Config
from pacsrnet.errors import RunError
from pacsrnet.launch.freeze import Launch
from pacsrnet.launch.status import progress
from pacsrnet.launch.sweep import Sweep, compare_sweep
from pacsrnet.models.config import OUR_PARTS
from pacsrnet.parts import TARGET
from pacsrnet.runs.lock import locked
from pacsrnet.runs.run import Run
from pacsrnet.runs.stopping import LIFELINE, StopRequest
from pacsrnet.training.hardware import Hardware, cpu_count, workers_beside_gpu

log = logging.getLogger(__name__)
_LOG_FILE = "train.log"
_OFFLINE_RUNS = "*/*/wandb/offline-run-*"
_REFRESH_SECONDS = 5
_BUSY = 0.1
"""A GPU with more of its memory in use is someone else's. A desktop's display takes less."""
_PROCESS_BYTES, _BYTES_PER_FEATURE = 1e9, 4e9 / 256**2
"""On a CPU, the paper-scale network's step on one 256 x 256 sample takes under 4 GB (docs/performance.md)."""


@dataclass(frozen=True)
class Slot:
    """One run's part of the machine."""

    cores: int
    gpus: Sequence[str] = ()

    def environment(self, config: Config) -> dict[str, str]:
        threads = max(1, self.cores // (len(self.gpus) or config.train.devices or 1))
        gpus = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}
        return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(threads), **gpus}

    def overrides(self, config: Config) -> list[str]:
        """Left to itself, each run would start loaders for all the machine's cores."""
        if not self.gpus or config.train.workers is not None:
            return []
        return [f"train.workers={workers_beside_gpu(self.cores // len(self.gpus))}"]

    def __str__(self) -> str:
        return f"{len(self.gpus)} GPU(s)" if self.gpus else f"{self.cores} core(s)"


def _memory_in_use() -> dict[str, float]:
    """The share of each GPU's memory, by its UUID. Asking torch would itself take memory on each."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=uuid,memory.used,memory.total", "--format=csv,noheader,nounits"]
    rows = (line.split(", ") for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines())
    return {row[0]: int(row[1]) / int(row[2]) for row in rows if len(row) == 3 and (row[1] + row[2]).isdecimal()}


def free_gpus(least: int) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. If fewer than `least` are free, that many of the emptiest."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")][:count] if visible else [str(n) for n in range(count)]
    in_use = _memory_in_use() if len(names) > least else {}
    used = {
        name: in_use.get(f"GPU-{torch.cuda.get_device_properties(number).uuid}", 0) if in_use else 0
        for number, name in enumerate(names)
    }
    free = [name for name in names if used[name] < _BUSY]
    chosen = free if len(free) >= least else sorted(names, key=used.__getitem__)[:least]
    if busy := [name for name in names if name not in chosen]:
        log.info("Leaving out GPU %s, which other work is using.", ", ".join(busy))
    return chosen


def _cpu_bytes(config: Config) -> float:
    hardware, ours = Hardware.plan(config), config.model.removal[TARGET] == OUR_PARTS["removal"]
    stride = config.model.stride if ours else 1
    features = hardware.micro_batch * (config.data.size / stride) ** 2
    return hardware.devices * (_PROCESS_BYTES + features * _BYTES_PER_FEATURE)


def share_out(configs: Sequence[Config], most: int | None) -> list[Slot]:
    """As many slots as can be used, since several small runs do more than one wide one. Spare devices widen them."""
    ranks, cores = max(config.train.devices or 1 for config in configs), cpu_count()
    wanted = min(len(configs), most or len(configs))
    if Hardware.plan(configs[0]).accelerator == "cuda":
        gpus = free_gpus(ranks)
        count = max(1, min(wanted, len(gpus) // ranks))
        each = len(gpus) // count
        return [Slot(max(1, cores // count), gpus[n * each : (n + 1) * each]) for n in range(count)]
    threads = os.environ.get("OMP_NUM_THREADS", "")
    by_cores = cores // (ranks * max(1, int(threads) if threads.isdecimal() else 1))
    by_memory = int(psutil.virtual_memory().available // max(map(_cpu_bytes, configs)))
    count = max(1, min(wanted, by_cores, by_memory))
    return [Slot(cores // count)] * count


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
        with nullcontext() if self.alone else (run.path / _LOG_FILE).open("ab") as file:
            process = subprocess.Popen(command, env=environment, stdout=file, stderr=file, pass_fds=self.lifeline[:1])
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
                self._say(run, f"Finished, with {db:.2f} dB on validation." if (db := progress(run)[2]) else "Done.")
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
