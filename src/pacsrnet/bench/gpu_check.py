"""`pacsrnet bench --check-gpu`: the speed that the paper recipe should have on an H100 or H200, and resuming."""

import gc
import logging
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from subprocess import Popen, TimeoutExpired
from typing import Any

import torch

from pacsrnet.bench.suite import FORMAT, Contestant, in_turns, machine
from pacsrnet.errors import InputError, RunError
from pacsrnet.runs.run import Run

log = logging.getLogger(__name__)
MANY, FEW = 16, 2
"""The paper recipe's samples per step, and each GPU's share of them among eight."""
_SCALES = {"cuda": ("paper", 256, 60), "cpu": ("smoke", 32, 6)}
"""The recipe, the pictures' side, and the steps between checkpoints."""
_PATIENCE = 900
"""Seconds to wait for a run, compiling included."""


def check_gpu(device: torch.device, compiled: bool) -> dict[str, Any]:
    """On the CPU, the same work at a tiny size, in which speeds are not judged."""
    on_gpu, where = device.type == "cuda", machine(device)
    if on_gpu and torch.cuda.get_device_properties(device).total_memory < 70 * 2**30:
        raise InputError("--check-gpu needs a GPU with 80 GB, which its targets are for. `pacsrnet bench` times any.")
    log.info("%s. ShadowFormer is our version, run eagerly. It may be faster than the released code.", where)
    with tempfile.TemporaryDirectory(prefix="pacsrnet-check-") as scratch:
        found = _measure(Path(scratch), device, compiled and on_gpu)
    speeds = speed_checks(found, least_rate=170 if "H200" in where else 140)
    checks: list[dict[str, Any]] = [{"check": text, "passed": passed if on_gpu else None} for text, passed in speeds]
    checks.append({"check": "Training saves on SIGTERM, and resumes from that step.", "passed": found["resumed"]})
    for check in checks:
        log.info("%-8s%s", {True: "pass", False: "FAIL", None: "dry run"}[check["passed"]], check["check"])
    return {"benchmark": FORMAT, "machine": where, "measured": found, "checks": checks}


def speed_checks(found: dict[str, Any], least_rate: float) -> Iterator[tuple[str, bool]]:
    for work, kind, least in (("A step", "step", 2), ("One picture", "forward", 1)):
        ours, theirs = 1e3 * found[kind]["removal_only"], 1e3 * found[kind]["shadowformer"]
        text = f"{work} takes {ours:.1f} ms in the removal module and {theirs:.1f} in ShadowFormer"
        yield f"{text}: {theirs / ours:.2f} times as fast (at least {least}).", theirs >= least * ours
    rate, share = found["rates"][MANY], (FEW / found["rates"][FEW]) / (MANY / found["rates"][MANY])
    yield f"`train full` sustains {rate:.0f} samples a second (at least {least_rate}).", rate >= least_rate
    yield f"Its step of {FEW} samples takes {share:.2f} of the time of {MANY} (at most 0.25).", share <= 0.25


def _measure(scratch: Path, device: torch.device, compiled: bool) -> dict[str, Any]:
    """Three steps compile side by side, to save minutes. Each is timed only when it has the device to itself."""
    recipe, side, interval = _SCALES[device.type]
    words = ["train", "full", f"--recipe={recipe}", f"data.size={side}", "wandb.mode=disabled", "train.devices=1"]
    words += [f"train.accelerator={device.type}", "train.max_steps=100000", f"train.compile={compiled}"]
    words += ["train.validations=1", f"train.checkpoint_every={interval}", f"train.log_every={interval // 6}"]
    runs = {samples: Run(scratch / f"batch{samples}") for samples in (MANY, FEW)}

    with _training(runs[FEW], words, FEW) as few, _training(runs[MANY], words, MANY) as many:
        rivals = {name: Contestant(f"{name}:{recipe}", side, device) for name in ("removal_only", "shadowformer")}
        steps = {name: each.step(MANY, compiled and each.ours) for name, each in rivals.items()}
        steps["removal_only"]()
        _time_and_stop(many, runs[MANY], interval)
        rates = {FEW: _time_and_stop(few, runs[FEW], interval)}

    step = in_turns(steps, device, 5)
    forward = in_turns({name: each.forward(side) for name, each in rivals.items()}, device, 5)
    steps.clear()
    gc.collect()
    torch.cuda.empty_cache()

    saved = max(runs[MANY].saved_steps())
    with _training(runs[MANY], words, MANY) as again:
        rates[MANY] = _time_and_stop(again, runs[MANY], interval)
    losses = {row["step"]: row.get("total", float("inf")) for row in runs[MANY].history()["train"]}
    before, after = (median(loss for at, loss in losses.items() if (at > saved) == later) for later in (False, True))
    began_at = runs[MANY].record()["attempts"][-1]["from_step"]
    resumed = many.returncode == 128 + signal.SIGTERM and began_at == saved and after < 2 * before
    return {"step": step, "forward": forward, "rates": rates, "resumed": resumed}


@contextmanager
def _training(run: Run, words: list[str], samples: int) -> Iterator[Popen[bytes]]:
    """Start or resume a real run, which does not outlive the block. Then show what it said, but no progress bar."""
    command = [sys.executable, "-m", "pacsrnet", *words, f"train.batch_size={samples}", f"--run-dir={run.path}"]
    said = run.path.with_suffix(".log")
    with said.open("wb") as file, Popen(command, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.kill()
            lines = re.sub(r"Training:.*?\]", "", said.read_text(errors="replace")).splitlines()
            log.info("%s\n", "\n".join(filter(str.strip, lines)))


def _time_and_stop(process: Popen[bytes], run: Run, interval: int) -> float:
    """Samples a second in the next whole interval between checkpoints. Then SIGTERM, as from a scheduler."""
    first, deadline = (max(run.saved_steps(), default=0) // interval + 1) * interval, time.monotonic() + _PATIENCE
    while max(run.saved_steps(), default=0) < first + interval:
        if process.poll() is not None or time.monotonic() > deadline:
            raise RunError(f"Training did not reach step {first + interval}. What it said is above.")
        time.sleep(0.05)
    rate = median(row["samples_per_second"] for row in run.history()["train"] if row["step"] > first)
    process.terminate()
    with suppress(TimeoutExpired):  # It is then killed, which fails the check.
        process.wait(_PATIENCE)
    return rate
