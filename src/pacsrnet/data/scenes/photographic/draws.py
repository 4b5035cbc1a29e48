"""Random numbers. All are drawn on the CPU from an example's own generator, so the device needs none."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np


def one_of(rng: np.random.Generator, files: Sequence[Path]) -> Path:
    return files[int(rng.integers(len(files)))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def sometimes(rng: np.random.Generator, chance: float, low: float, high: float) -> float:
    """A uniform draw with this chance, or else zero."""
    return rng.uniform(low, high) if rng.random() < chance else 0.0


def smooth_field(rng: np.random.Generator, cells: int, size: int) -> np.ndarray:
    """size x size values of about unit variance, which change over `cells` steps across the picture."""
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (size, size), interpolation=cv2.INTER_CUBIC)
