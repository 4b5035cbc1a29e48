"""The benchmarks, in order."""

import logging
from dataclasses import dataclass, field
from typing import Any

import cv2
import torch

from pacsrnet.allocator import keep_freed_memory
from pacsrnet.bench import networks, pipeline
from pacsrnet.bench.measure import Work, giga_macs, peak_megabytes, seconds, yardstick
from pacsrnet.config.load import load_config
from pacsrnet.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class Bench:
    device: torch.device
    g: float
    results: dict[str, dict[str, Any]] = field(default_factory=dict)

    def time(self, name: str, work: Work, **more: float) -> dict[str, Any]:
        taken, memory = seconds(work, self.device), peak_megabytes(work, self.device)
        self.results[name] = {"seconds": taken, "g": taken / self.g, "peak_mb": memory, **more}
        extra = "".join(f"  {key} {value:.2f}" for key, value in more.items())
        log.info(
            "%-48s %8.3f s %7.2f G %6s MB%s", name, taken, taken / self.g, f"{memory:.0f}" if memory else "-", extra
        )
        return self.results[name]

    def network(self, recipe: str, whole: bool, compiled: bool = False) -> None:
        config = load_config("full", recipe)
        network = networks.network_of(config, whole, self.device)
        forward = networks.forward(network, 256, self.device)
        size = {"parameters_m": sum(p.numel() for p in network.parameters()) / 1e6, "gmac": giga_macs(network, forward)}
        if compiled:
            network.compile_blocks()
        name = f"{recipe} {'whole' if whole else 'removal'} {'compiled' if compiled else 'eager'}"
        self.time(f"{name} forward", forward, **size)
        self.time(f"{name} step", networks.step(network, config, 4, 128, self.device))


def run_benchmarks(device_name: str | None, compiled: bool) -> dict[str, Any]:
    if device_name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU.")
    keep_freed_memory()
    cv2.setNumThreads(0)
    device = torch.device(device_name or ("cuda" if torch.cuda.is_available() else "cpu"))
    bench, quick, paper = Bench(device, yardstick(device)), load_config("full", "quick"), load_config("full", "paper")
    where = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    log.info("%s, torch %s. G, a float32 2048x2048 matrix product, is %.4f s.", where, torch.__version__, bench.g)
    log.info("A forward pass is 1 x 256x256, and a step is 4 x 128x128 with its optimiser. Medians of five.\n")

    figures: dict[str, Any] = {"device": where, "torch": torch.__version__, "g_seconds": bench.g}
    figures["loader_samples_per_second"] = pipeline.loader_rate(paper)
    figures["evaluator_seconds_per_100"] = pipeline.evaluator_seconds()
    for recipe in ("quick", "release", "paper"):
        bench.network(recipe, whole=False)
        bench.network(recipe, whole=True)
    bench.time("DSLA, one softmax", networks.attention(False, device))
    bench.time("DSLA, equations written out", networks.attention(True, device))

    small = networks.network_of(quick, True, device)
    for side in (256, 512, 1024):
        bench.time(f"quick whole forward at {side}", networks.forward(small, side, device))
    step = bench.time("quick recipe step", networks.step(small, quick, quick.train.batch_size, quick.data.size, device))
    data = pipeline.scene_seconds(quick) * quick.train.batch_size
    figures["quick_data_share"] = data / (data + step["seconds"])
    if device.type == "cuda":
        work = networks.step(networks.network_of(paper, True, device), paper, 4, paper.data.size, device, bf16=True)
        rate = figures["paper_bf16_samples_per_second"] = (
            4 / bench.time("paper whole bf16 step, 4 x 256x256", work)["seconds"]
        )
        figures["paper_recipe_hours"] = paper.train.max_steps * paper.train.batch_size / rate / 3600
    if compiled:
        bench.network("paper", whole=False, compiled=True)

    for work_name in ("forward", "step"):
        modes = {mode: bench.results.get(f"paper removal {mode} {work_name}") for mode in ("eager", "compiled")}
        g, mode = min((result["g"], mode) for mode, result in modes.items() if result)
        figures |= {f"removal_{work_name}_g": g, f"removal_{work_name}_mode": mode}
    log.info("")
    for name, value in figures.items():
        log.info("%-32s %s", name, f"{value:.3f}" if isinstance(value, float) else value)
    return figures | {"results": bench.results}
