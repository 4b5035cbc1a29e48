"""The paper's Figures 3 to 7, and the worst cases, for any weights and data."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.data.folder import Pairs
from pacsrnet.data.sample import Sample, Split
from pacsrnet.data.scenes.source import SceneSplit, scene_sample
from pacsrnet.evaluation.methods import Method, NetworkAlone, Question, questions
from pacsrnet.models.weights import Weights
from pacsrnet.prompts.marks import marked
from pacsrnet.prompts.view import View
from pacsrnet.reporting.plots import CELL, grid, mosaic
from pacsrnet.reporting.tables import ROW_LABELS


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes


def _asked(method: Method, sample: Sample) -> list[Question]:
    """The end-to-end questions, or for the removal module alone the one with the true mask."""
    asked = list(questions(sample, method.weights.usage.prompts))
    return asked[1:] or asked


def _prompted(question: Question) -> np.ndarray:
    height, width = question.sample.shadow.shape
    scale = CELL / max(height, width)
    view = View(0, 0, width, height, max(1, round(width * scale)), max(1, round(height * scale)))
    return marked((view.picture(question.sample.image) * 255).round().astype(np.uint8), [view.prompt(question.prompt)])


def spread(samples: Split, count: int) -> list[Sample]:
    return [samples[i] for i in np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int).tolist()]


def _one_photo(samples: Split) -> list[Sample]:
    """Up to three samples of one photo, each about another subject; failing that, of different photos."""
    if isinstance(samples, SceneSplit):
        for index in range(min(len(samples), 30)):
            scene, subjects = samples.scene(index)
            if len(subjects) >= 3:
                return [scene_sample(scene, [subject]) for subject in subjects[:3]]
    if isinstance(samples, Pairs):
        [(photo, count)] = Counter(pair.photo for pair in samples.pairs).most_common(1)
        if count > 1 and "dot" in samples.kinds:
            return [samples[index] for index in [i for i, p in enumerate(samples.pairs) if p.photo == photo][:3]]
    return spread(samples, 3)


def _case(method: Method, sample: Sample) -> list[np.ndarray]:
    question = _asked(method, sample)[0]
    [answer] = method.answer([question])
    mask = sample.shadow if answer.mask is None else answer.mask
    return [_prompted(question), mask, question.sample.shadow, answer.image, question.sample.target]


def preview(weights: Weights, samples: Split) -> np.ndarray:
    """A few validation samples: prompt, mask used, true mask, result and target."""
    return mosaic([_case(NetworkAlone(weights), sample) for sample in spread(samples, 4)])


def _by_row(method: Method, samples: list[Sample]) -> dict[str, list[Question]]:
    """The questions that all of the samples have, by row."""
    asked = [{question.row: question for question in _asked(method, sample)} for sample in samples]
    return {row: [each[row] for each in asked] for row in asked[0] if all(row in each for each in asked)}


def weights_figures(method: Method, samples: Split) -> Iterator[Picture]:
    shown = _one_photo(samples)
    rows = [
        (ROW_LABELS[row], [picture for q in asked for picture in (_prompted(q), method.answer([q])[0].image)])
        for row, asked in _by_row(method, shown).items()
    ]
    if rows:
        caption = "Results by prompt and subject (the paper's Figure 3). Only the prompted shadow should go."
        yield Picture("subjects", caption, grid(rows, ["prompt", "result"] * len(shown)))

    shown = spread(samples, 4)
    by_row = {row: asked for row, asked in _by_row(method, shown).items() if row != "true_mask"}
    if not by_row:
        return
    rows = []
    for sample, asked in zip(shown, zip(*by_row.values(), strict=True), strict=True):
        masks = [np.asarray(answer.mask) for answer in method.answer(asked)]
        rows.append((sample.name, [_prompted(asked[0]), sample.shadow, *masks]))
    caption = "Predicted shadow masks by prompt (Figures 5 and 6)."
    yield Picture("masks", caption, grid(rows, ["prompt", "true mask", *(ROW_LABELS[row] for row in by_row)]))
    if method.weights.network.config.guidance:
        yield _guidance(NetworkAlone(method.weights), next(iter(by_row.values()))[:3])


def _guidance(network: NetworkAlone, asked: Sequence[Question]) -> Picture:
    rows, stride = [], network.weights.network.config.stride
    for question in asked:
        (seen, output), maps = network.run([question]), []
        for scale, features in enumerate(output.features):
            height, width = (-(-side // (stride * 2**scale)) for side in seen.shape[2:])
            features = features[0, :, :height, :width].float().cpu()
            energy = (features - features.mean(dim=(1, 2), keepdim=True)).norm(dim=0).numpy()
            levels = (255 * (energy - energy.min()) / (np.ptp(energy) + 1e-9)).astype(np.uint8)
            levels = cv2.resize(levels, question.sample.shadow.shape[::-1], interpolation=cv2.INTER_NEAREST)
            maps.append(cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB))
        rows.append((question.sample.name, [_prompted(question), *maps]))
    caption = "Guidance at each scale (Figure 4): how far each feature vector is from the picture's mean."
    return Picture("guidance", caption, grid(rows, ["prompt", *(f"1/{stride * 2**s}" for s in range(len(maps)))]))


def worst_cases(method: Method, samples: Sequence[Sample]) -> Picture:
    rows = [(sample.name, _case(method, sample)) for sample in samples]
    columns = ["prompt", "mask used", "true mask", "result", "target"]
    return Picture("worst", "The worst cases: the least gain in all-region PSNR over the input.", grid(rows, columns))


def first_result(method: Method) -> Callable[[Sample], np.ndarray]:
    return lambda sample: method.answer(_asked(method, sample)[:1])[0].image


def side_by_side(methods: Sequence[tuple[str, Callable[[Sample], np.ndarray]]], samples: Split) -> Picture:
    rows = [(s.name, [s.image, *(result(s) for _, result in methods), s.target]) for s in spread(samples, 4)]
    columns = ["input", *(name for name, _ in methods), "target"]
    return Picture("methods", "Methods side by side (Figure 7).", grid(rows, columns))
