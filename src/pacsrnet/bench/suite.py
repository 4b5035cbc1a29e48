"""The benchmark: each network's size, operations, time and memory, then the loader and the evaluator."""

import gc
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import torch

from pacsrnet.allocator import keep_freed_memory
from pacsrnet.bench import pipeline
from pacsrnet.bench.measure import Operations, Work, in_turns, machine, peak_megabytes
from pacsrnet.bench.networks import Contestant
from pacsrnet.config.load import load_config
from pacsrnet.config.schema import Config
from pacsrnet.evaluation.cost import cost
from pacsrnet.models.baselines.released import RELEASES
from pacsrnet.training.gpu.trial import samples_that_fit

log = logging.getLogger(__name__)
FORMAT = 1
NETWORKS = ("removal_only", "full", "full:release", "full:quick", *RELEASES)
SIDE = 256
STEPS = {"cpu": (4, 128), "cuda": (16, 256)}


def configured(name: str) -> Config:
    """EXPERIMENT under the `paper` recipe, or EXPERIMENT:RECIPE."""
    experiment, _, recipe = name.partition(":")
    return load_config(experiment, recipe or "paper")


def step_size(configs: Iterable[Config], device: torch.device) -> tuple[int, int]:
    """A step's samples and their side. On a small GPU, every network gets as many as the largest can hold."""
    count, side = STEPS[device.type]
    if device.type == "cuda":
        half = partial(torch.autocast, "cuda", torch.bfloat16)
        sized = (replace(config, data=replace(config.data, size=side)) for config in configs)
        count = min(samples_that_fit(config, count, device, half) for config in sized)
    return count, side


def measured(works: Mapping[str, Work], device: torch.device, rounds: int) -> dict[str, dict[str, Any]]:
    """Two runs of each warm it up. The second gives its operations and memory."""
    figures = {}
    for name, work in works.items():
        work()
        with Operations() as operations:
            memory = peak_megabytes(work, device)
        figures[name] = {"operations": operations.count, "peak_mb": memory}
    return {name: {"seconds": taken} | figures[name] for name, taken in in_turns(works, device, rounds).items()}


def run_benchmarks(device: torch.device, names: Sequence[str] | None, rounds: int, compiled: bool) -> dict[str, Any]:
    """Without `names`, every network and the work around them."""
    keep_freed_memory()
    cv2.setNumThreads(0)
    configs = {name: configured(name) for name in names or NETWORKS}
    count, side = step_size(configs.values(), device)
    precision = "bfloat16" if device.type == "cuda" else "float32"
    log.info("%s. Medians of %d, taken in turns after two that warm up.", machine(device), rounds)
    log.info(
        "A forward pass is 1 x %dx%d in float32. A step is %d x %dx%d in %s.", SIDE, SIDE, count, side, side, precision
    )
    if RELEASES.keys() & {config.name for config in configs.values()}:
        log.info("The baselines are our versions, which may be faster than their released code.")

    contestants = {name: Contestant(config, device) for name, config in configs.items()}
    forward = measured({name: each.forward(SIDE) for name, each in contestants.items()}, device, rounds)
    step = measured({name: each.step(count, side) for name, each in contestants.items()}, device, rounds)
    results = {
        name: cost(each.network, SIDE)._asdict() | {"forward": forward[name], "step": step[name]}
        for name, each in contestants.items()
    }
    log.info("\n%s", table(results))
    for name, each in contestants.items():
        if compiled and device.type == "cuda" and each.ours and each.config.recipe == "paper":
            seconds = results[name]["compiled_step_seconds"] = _compiled_seconds(each, count, side, rounds)
            log.info("%s, compiled and replayed as in a long run: %.0f ms a step.", name, 1e3 * seconds)
    figures = {"benchmark": FORMAT, "machine": machine(device), "step": [count, side, side], "networks": results}
    if not names:
        rates = figures["loader_samples_per_second"] = pipeline.loader_rates(configs["full"].data)
        scored = figures["scored_pictures_per_second"] = pipeline.evaluator_rate(device)
        sources = ", ".join(f"{rate:.0f} from {source}" for source, rate in rates.items())
        log.info("\nOne loader worker's 256x256 samples a second: %s.", sources)
        log.info("The evaluator scores %.0f pictures a second.", scored)
    return figures


def _compiled_seconds(contestant: Contestant, count: int, side: int, rounds: int) -> float:
    """Timed alone, because a CUDA graph keeps its memory to itself."""
    gc.collect()  # The last one's graph.
    work = contestant.step(count, side, compiled=True)
    in_turns({"warm-up": work}, contestant.device, 2)
    return in_turns({"step": work}, contestant.device, rounds)["step"]


def table(results: Mapping[str, Mapping[str, Any]]) -> str:
    rows = [["Network", "Parameters M", "GMAC", "Forward ms", "Operations", "MB", "Step ms", "Operations", "MB"]]
    for name, result in results.items():
        row = [name, _figure(result["parameters"], 1e-6, 2), _figure(result["macs"], 1e-9, 1)]
        for work in (result["forward"], result["step"]):
            row += [_figure(work["seconds"], 1e3), _figure(work["operations"]), _figure(work["peak_mb"])]
        rows.append(row)
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in rows)


def _figure(value: float | None, scale: float = 1, decimals: int = 0) -> str:
    return "-" if value is None else f"{value * scale:,.{decimals}f}"
