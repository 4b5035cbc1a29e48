"""The benchmark: each network's size, operations, time and memory, then the loader and the evaluator."""

import ctypes
import gc
import itertools
import logging
import platform
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit
from typing import Any

import cv2
import psutil
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import default_collate

from pacsrnet.allocator import keep_freed_memory
from pacsrnet.config.load import load_config
from pacsrnet.data.config import DataConfig
from pacsrnet.data.folders.export import export_scenes
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.data.training_data import TrainingData
from pacsrnet.evaluation.evaluator import Answer, Evaluator
from pacsrnet.evaluation.methods import cost
from pacsrnet.models.baselines.convert import RELEASES
from pacsrnet.models.folding import folded
from pacsrnet.models.removal import RemovalModule
from pacsrnet.reporting.table import Column, Number, Row, Table
from pacsrnet.training.gpu.acceleration import TrainingPass
from pacsrnet.training.gpu.trial import made_up_batch, samples_that_fit, seeded_objective
from pacsrnet.training.optimizers import make_optimizer

log = logging.getLogger(__name__)
FORMAT = 1
NETWORKS = ("removal_only", "full", "full:release", "full:quick", *RELEASES)
SIDE = 256
STEPS = {"cpu": (4, 128), "cuda": (16, 256)}
"""A step's samples and their side."""
Work = Callable[[], object]


class Contestant:
    """The network of EXPERIMENT[:RECIPE] with random weights, and its work as `train` and `remove` do it."""

    def __init__(self, name: str, side: int, device: torch.device) -> None:
        experiment, _, recipe = name.partition(":")
        config = load_config(experiment, recipe or "paper")
        self.config, self.device = replace(config, data=replace(config.data, size=side, removal_rate=1)), device
        self.precision = partial(torch.autocast, device.type, torch.bfloat16, enabled=device.type == "cuda")
        with seeded_objective(self.config) as self.objective:
            self.network = self.objective.to(device).network
        self.ours = isinstance(self.network.removal, RemovalModule)

    def forward(self, side: int) -> Work:
        """One picture in float32. A prompt-aware network predicts its mask."""
        network, batch = folded(self.network).eval(), made_up_batch(1, side, self.device)
        mask = None if self.config.model.prompt_aware else batch.given_mask
        return torch.no_grad()(lambda: network(batch.image, batch.prompt, mask))

    def step(self, count: int, compiled: bool = False) -> Work:
        """The forward pass, the loss, the backward pass, clipping and the optimiser. The first call compiles."""
        train = replace(self.config.train, learning_rate=1e-6, compile=compiled)
        optimizer = make_optimizer(self.network.train(), train)
        training_pass = TrainingPass(self.objective, train, self.device)
        batch = made_up_batch(count, self.config.data.size, self.device)

        def work() -> None:
            with self.precision():
                loss = training_pass(batch, seed=0)["total"]
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

        return work


def in_turns(works: Mapping[str, Work], device: torch.device, rounds: int) -> dict[str, float]:
    """Median seconds, after two rounds that warm up. In turns, a change in the machine's speed meets them all."""
    gc.collect()  # An earlier work's CUDA graph keeps its memory to itself.
    wait, times = torch.get_device_module(device).synchronize, {name: list[float]() for name in works}
    for name in [*works] * (2 + rounds):
        times[name].append(timeit(works[name], number=1) + timeit(wait, number=1))
    return {name: median(taken[2:]) for name, taken in times.items()}


class Operations(TorchDispatchMode):
    """Counts the operations that torch dispatches, other than views. On a GPU, most are one kernel launch."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not func.is_view
        return func(*args, **(kwargs or {}))


def peak_megabytes(work: Work, device: torch.device) -> float | None:
    """How far one run raises the memory in use: CUDA's allocations, or on Linux the resident set."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if platform.libc_ver()[0] != "glibc":
        return None
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = psutil.Process().memory_info().rss
    work()
    return (1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) - before) / 1e6


def machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    return f"{name}, torch {torch.__version__}"


def loader_rates(config: DataConfig, batches: int = 32) -> dict[str, float]:
    """Augmented, prompted samples a second from one process, by their source."""

    def rate(path: str | None) -> float:
        data = TrainingData(replace(config, path=path), seed=0)
        stream = map(data.stream.__getitem__, itertools.count())
        return 8 * batches / timeit(lambda: default_collate([*itertools.islice(stream, 8)]), number=batches)

    with tempfile.TemporaryDirectory() as scratch:
        export_scenes(folder := Path(scratch, "pairs"), 24, config.size, seed=0)
        rates = {"scenes": rate(None), "png": rate(str(folder))}
        for path in list(folder.glob("*/*.png")):
            with Image.open(path) as picture:
                picture.save(path.with_suffix(".jpg"), quality=95)
            path.unlink()
        return rates | {"jpeg": rate(str(folder))}


def evaluator_rate(device: torch.device, pictures: int = 100) -> float:
    """Pictures of 256x256 scored a second, with every metric and region."""
    sample, evaluator = SceneSplit("export", 1, 256)[0], Evaluator(device=device)
    answers = [Answer("result", replace(sample), sample.image, sample.shadow.astype("f4")) for _ in range(pictures)]
    return pictures / (timeit(partial(evaluator.add, *answers), number=1) + timeit(evaluator.summary, number=1))


def run_benchmarks(device: torch.device, names: Sequence[str] | None, rounds: int, compiled: bool) -> dict[str, Any]:
    """Without `names`, every network and the work around them."""
    keep_freed_memory()
    cv2.setNumThreads(0)
    log.info("%s. Medians of %d, taken in turns after two that warm up.", machine(device), rounds)
    count, side = STEPS[device.type]
    contestants = {name: Contestant(name, side, device) for name in names or NETWORKS}
    if on_gpu := device.type == "cuda":  # Every network gets as many samples as the largest can hold.
        count = min(samples_that_fit(each.config, count, device, each.precision) for each in contestants.values())

    results = {name: cost(each.network, SIDE)._asdict() for name, each in contestants.items()}
    for kind, size in (("forward", SIDE), ("step", count)):
        works = {name: getattr(each, kind)(size) for name, each in contestants.items()}
        for name, seconds in in_turns(works, device, rounds).items():
            with Operations() as operations:
                memory = peak_megabytes(works[name], device)
            results[name][kind] = {"seconds": seconds, "operations": operations.count, "peak_mb": memory}
    works.clear()
    title = f"A forward pass is 1 x {SIDE}x{SIDE} in float32. A step is {count} x {side}x{side}"
    log.info("%s", _table(f"{title} in {'bfloat16' if on_gpu else 'float32'}.", results).text())
    if any(each.config.name in RELEASES for each in contestants.values()):
        log.info("The baselines are our versions, which may be faster than their released code.")

    for name, each in contestants.items():
        if compiled and on_gpu and each.ours and each.config.recipe == "paper":
            seconds = in_turns({name: each.step(count, compiled=True)}, device, rounds)[name]
            results[name]["compiled_step_seconds"] = seconds
            log.info("%s, compiled and replayed as in a long run: %.0f ms a step.", name, 1e3 * seconds)
    figures = {"benchmark": FORMAT, "machine": machine(device), "step": [count, side, side], "networks": results}
    if not names:
        rates = figures["loader_samples_per_second"] = loader_rates(load_config("full", "paper").data)
        scored = figures["scored_pictures_per_second"] = evaluator_rate(device)
        sources = ", ".join(f"{rate:.0f} from {source}" for source, rate in rates.items())
        log.info("One loader worker's 256x256 samples a second: %s.", sources)
        log.info("The evaluator scores %.0f pictures a second.", scored)
    return figures


def _table(title: str, results: Mapping[str, Mapping[str, Any]]) -> Table:
    columns, rows = [Column("Parameters M", 2), Column("GMAC", 1)], []
    columns += map(Column, ["Forward ms", "Operations", "MB", "Step ms", "Operations", "MB"])
    for name, result in results.items():
        values = [result["parameters"] / 1e6, result["macs"] and result["macs"] / 1e9]
        for work in (result["forward"], result["step"]):
            values += [1e3 * work["seconds"], work["operations"], work["peak_mb"]]
        rows.append(Row(name, [None if value is None else Number(value) for value in values]))
    return Table("bench", title, "Network", columns, rows)
