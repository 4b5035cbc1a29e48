"""The order of training samples, as a function of seed and position, so that a run can resume anywhere."""

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=4)
def _epoch(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng((seed, epoch, count)).permutation(count)


def shuffled_index(seed: int, position: int, count: int) -> int:
    """Which of `count` samples stands at `position`. Each epoch shows every sample once, in a new order."""
    epoch, place = divmod(position, count)
    return int(_epoch(seed, epoch, count)[place])
