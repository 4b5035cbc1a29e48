"""The work around the network: the loader and the evaluator."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from pacsrnet.data.config import DataConfig
from pacsrnet.data.export import export_scenes
from pacsrnet.data.scenes.source import SceneSplit
from pacsrnet.data.training_data import TrainingData
from pacsrnet.evaluation.evaluator import Evaluator
from pacsrnet.evaluation.questions import Answer


def loader_rates(config: DataConfig, samples: int = 256) -> dict[str, float]:
    """Augmented, prompted samples a second from one process, by their source."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "pairs")
        export_scenes(folder, 24, config.size, seed=0)
        from_files = replace(config, path=str(folder))
        rates = {"scenes": _rate(config, samples), "png": _rate(from_files, samples)}
        for path in list(folder.glob("*/*.png")):
            with Image.open(path) as picture:
                picture.save(path.with_suffix(".jpg"), quality=95)
            path.unlink()
        return rates | {"jpeg": _rate(from_files, samples)}


def _rate(config: DataConfig, samples: int) -> float:
    data = TrainingData(config, seed=0)
    began = time.perf_counter()
    for first in range(0, samples, 8):
        data.collate([data.stream[position] for position in range(first, min(first + 8, samples))])
    return samples / (time.perf_counter() - began)


def evaluator_rate(device: torch.device, pictures: int = 100) -> float:
    """Pictures of 256x256 scored a second, with every metric and region."""
    sample, evaluator = SceneSplit("export", 1, 256)[0], Evaluator(device=device)
    answers = [
        Answer("result", replace(sample), sample.image, sample.shadow.astype("float32")) for _ in range(pictures)
    ]
    began = time.perf_counter()
    evaluator.add(*answers)
    evaluator.summary()
    return pictures / (time.perf_counter() - began)
