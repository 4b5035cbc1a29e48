"""`pacsrnet bench --check-gpu`: the speed that the paper recipe should have on an H100 or H200, and resuming."""

import gc
import logging
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pacsrnet.bench.measure import Work, in_turns, machine
from pacsrnet.bench.networks import Contestant
from pacsrnet.bench.suite import FORMAT
from pacsrnet.bench.timed_run import TimedRun
from pacsrnet.config.load import load_config
from pacsrnet.errors import InputError

log = logging.getLogger(__name__)
MANY, FEW = 16, 2
"""The paper recipe's samples per step, and each GPU's share of them among eight."""


class Scale(NamedTuple):
    recipe: str
    side: int
    interval: int
    """Steps between a training run's checkpoints."""


SCALES = {"cuda": Scale("paper", 256, 60), "cpu": Scale("smoke", 32, 6)}


class Measured(NamedTuple):
    step: dict[str, float]
    """Seconds, for `removal_only` and `shadowformer`."""
    forward: dict[str, float]
    rates: dict[int, float]
    """The whole network's samples a second in training, by samples per step."""
    resumed: bool


def check_gpu(device: torch.device, compiled: bool) -> dict[str, Any]:
    """On the CPU, the same work at a tiny size, in which speeds are not judged."""
    began, on_gpu, where = time.monotonic(), device.type == "cuda", machine(device)
    if on_gpu and torch.cuda.get_device_properties(device).total_memory < 70 * 2**30:
        raise InputError("--check-gpu needs a GPU with 80 GB, which its targets are for. `pacsrnet bench` times any.")
    log.info("%s. ShadowFormer is our version, run eagerly. It may be faster than the released code.", where)
    with tempfile.TemporaryDirectory(prefix="pacsrnet-check-") as scratch:
        found = _measure(Path(scratch), device, compiled and on_gpu)
    checks: list[dict[str, Any]] = [
        {"check": text, "passed": passed if on_gpu else None}
        for text, passed in speed_checks(found, least_rate=170 if "H200" in where else 140)
    ]
    checks.append({"check": "Training saves on SIGTERM, and resumes from that step.", "passed": found.resumed})
    log.info("")
    for check in checks:
        log.info("%-8s%s", {True: "pass", False: "FAIL", None: "dry run"}[check["passed"]], check["check"])
    log.info("The checks took %.0f s.", time.monotonic() - began)
    return {"benchmark": FORMAT, "machine": where, "measured": found._asdict(), "checks": checks}


def speed_checks(found: Measured, least_rate: float) -> list[tuple[str, bool]]:
    def against_shadowformer(work: str, seconds: dict[str, float], least: int) -> tuple[str, bool]:
        ours, theirs = 1e3 * seconds["removal_only"], 1e3 * seconds["shadowformer"]
        text = f"{work} takes {ours:.1f} ms in the removal module and {theirs:.1f} in ShadowFormer"
        return f"{text}: {theirs / ours:.2f} times as fast (at least {least}).", theirs >= least * ours

    rate, share = found.rates[MANY], (FEW / found.rates[FEW]) / (MANY / found.rates[MANY])
    return [
        against_shadowformer("A step", found.step, 2),
        against_shadowformer("One picture", found.forward, 1),
        (f"`train full` sustains {rate:.0f} samples a second (at least {least_rate}).", rate >= least_rate),
        (f"Its step of {FEW} samples takes {share:.2f} of the time of {MANY} (at most 0.25).", share <= 0.25),
    ]


def _measure(scratch: Path, device: torch.device, compiled: bool) -> Measured:
    """Three steps compile side by side, to save minutes. Each is timed only when it has the device to itself."""
    recipe, side, interval = SCALES[device.type]
    words = ["full", f"--recipe={recipe}", f"data.size={side}", f"train.accelerator={device.type}"]
    words += ["train.max_steps=100000", *([] if compiled else ["train.compile=false"])]
    many, few = (TimedRun(scratch / f"batch{n}", [*words, f"train.batch_size={n}"], interval) for n in (MANY, FEW))

    with few.running(), many.running():
        rivals = {name: Contestant(load_config(name, recipe), device) for name in ("removal_only", "shadowformer")}
        steps = {name: each.step(MANY, side, compiled and each.ours) for name, each in rivals.items()}
        steps["removal_only"]()
        many.wait_for(interval)
        saved = many.stop()
        rates = {FEW: few.samples_per_second()}
        few.stop()

    step = _seconds(steps, device)
    forward = _seconds({name: each.forward(side) for name, each in rivals.items()}, device)
    steps.clear()
    gc.collect()
    torch.cuda.empty_cache()

    stopped_at = many.saved
    with many.running():
        rates[MANY] = many.samples_per_second()
        many.stop()
    log.info("\n%s\n\n%s", few.said, many.said)
    return Measured(step, forward, rates, saved and many.continued_from(stopped_at))


def _seconds(works: dict[str, Work], device: torch.device) -> dict[str, float]:
    in_turns(works, device, 2)
    return in_turns(works, device, 5)
