"""Pictures on their way to and from a device, in batches that fit it."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
CPU_PIXELS, GPU_PIXELS = 2**17, 2**20
"""Per batch. A CPU is fastest on what stays in its cache."""


def batches(items: Iterable[T], pixels: Callable[[T], int], device: torch.device) -> Iterator[list[T]]:
    """`items` in order. One that is over the limit by itself goes alone."""
    limit, batch, total = CPU_PIXELS if device.type == "cpu" else GPU_PIXELS, list[T](), 0
    for item in items:
        total += pixels(item)
        if batch and total > limit:
            yield batch
            batch, total = [], pixels(item)
        batch.append(item)
    if batch:
        yield batch


def stacked(pictures: Iterable[Tensor | np.ndarray], device: torch.device) -> Tensor:
    """HxWxC pictures or HxW masks, as B x C x H x W on the device. The host does not wait for the copy."""
    tensors = (each if isinstance(each, Tensor) else torch.tensor(np.ascontiguousarray(each)) for each in pictures)
    return torch.stack([torch.atleast_3d(each.to(device, non_blocking=True)).permute(2, 0, 1) for each in tensors])


def on_host(picture: Tensor | np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(picture.cpu() if isinstance(picture, Tensor) else picture)
