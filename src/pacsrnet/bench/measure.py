"""Timing, memory and operation counts."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

Work = Callable[[], object]


def seconds(work: Work, device: torch.device) -> float:
    """The median of five runs, after two that warm up."""
    times = []
    for _ in range(7):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return median(times[2:])


def yardstick(device: torch.device) -> float:
    """G: the seconds of one float32 2048x2048 matrix product."""
    matrix = torch.randn(2048, 2048, device=device)
    return seconds(lambda: matrix @ matrix, device)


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
    before = _high_water_mark()
    work()
    return (_high_water_mark() - before) / 1e6


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def giga_macs(network: torch.nn.Module, work: Work) -> float:
    network.requires_grad_(False)  # The counter fails on a view of a trainable weight under no_grad.
    with FlopCounterMode(display=False) as counter:
        work()
    network.requires_grad_(True)
    return counter.get_total_flops() / 2e9
