"""The work around the network: the loader, the built-in scenes and the evaluator."""

import tempfile
import time
from pathlib import Path

from PIL import Image
from torch.utils.data import DataLoader

from pacsrnet.config.schema import Config
from pacsrnet.data.augment import Augmentation
from pacsrnet.data.folder import Pairs
from pacsrnet.data.layouts import Pair
from pacsrnet.data.scenes.source import SceneSplit
from pacsrnet.data.stream import Teaching, TrainingStream
from pacsrnet.evaluation.evaluator import Answer, Evaluator
from pacsrnet.training.datamodule import ShadowData


def loader_rate(config: Config) -> float:
    """Augmented, prompted 256x256 samples a second, from JPEG files, through one worker."""
    with tempfile.TemporaryDirectory() as folder:
        pairs, scenes = [], SceneSplit("export", 32, 256)
        for sample in map(scenes.__getitem__, range(len(scenes))):
            masks = {"subject": sample.subjects[0], "shadow": sample.shadow, "other_shadows": sample.other_shadows}
            layers = {"image": sample.image, "target": sample.target, **masks}
            pairs.append(Pair(sample.name, {role: Path(folder, f"{sample.name}-{role}.jpg") for role in layers}))
            for role, path in pairs[-1].files.items():
                Image.fromarray(layers[role]).save(path, quality=95)  # type: ignore[arg-type]
        stream = TrainingStream([Pairs(pairs)], 1, Teaching(config.data.prompts), Augmentation(256, 0), seed=0)
        batches = iter(DataLoader(stream, batch_size=8, sampler=range(808), num_workers=1))
        next(batches)
        began = time.perf_counter()
        return sum(len(batch.image) for batch in batches) / (time.perf_counter() - began)


def scene_seconds(config: Config) -> float:
    """The time to make one training sample from the built-in scenes, its share of the rendering included."""
    stream, count = ShadowData(config).stream, 256 * config.data.scenes.repeats
    began = time.perf_counter()
    for position in range(count):
        stream[position]
    return (time.perf_counter() - began) / count


def evaluator_seconds() -> float:
    """The time to score 100 pictures of 256x256 with every metric and region."""
    sample, evaluator = SceneSplit("export", 1, 256)[0], Evaluator()
    began = time.perf_counter()
    for _ in range(100):
        evaluator.add(Answer("result", sample, sample.image, sample.shadow.astype("float32")))
    evaluator.summary()
    return time.perf_counter() - began
