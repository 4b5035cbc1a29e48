"""The paper's Figures 3 to 7, error maps and the worst cases, for any weights and data."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np

from pacsrnet.data.folders.folder import Pairs
from pacsrnet.data.sample import Sample, Split, evenly_spaced
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.evaluation.evaluator import Answer, Evaluator, Method, Question, on_host, questions
from pacsrnet.evaluation.methods import NetworkAlone
from pacsrnet.models.layers import padded
from pacsrnet.models.weights import Weights
from pacsrnet.pictures.view import View, resize
from pacsrnet.prompts.encode import marked
from pacsrnet.reporting.captions import row_name
from pacsrnet.reporting.entries import Shown
from pacsrnet.reporting.plates import Plate, Tile, as_picture, heat

_PREVIEW, _ZOOM, _WORST_ERROR = 192, 0.16, 40


def _asked(method: Method, sample: Sample) -> list[Question]:
    """The end-to-end questions, or for the removal module alone the one with the true mask."""
    asked = list(questions(sample, method.weights.usage.prompts))
    return asked[1:] or asked


def _prompted(question: Question) -> Tile:
    """A small picture is enlarged first, so that the mark does not hide it."""
    height, width = question.sample.shadow.shape
    scale = -(-_PREVIEW // max(height, width))
    view = View(0, 0, width, height, width * scale, height * scale)
    picture = question.sample.image.repeat(scale, axis=0).repeat(scale, axis=1)
    return Tile(marked(picture, [question.prompt.moved(view)]))


def _scored(sample: Sample, picture: np.ndarray, native: bool) -> Tile:
    """With its all-region PSNR, by the protocol."""
    if not sample.has_target:
        return Tile(picture)
    evaluator = Evaluator(native, brief=True)
    evaluator.add(Answer("tile", sample, picture))
    return Tile(picture, f"{evaluator.summary()['tile']['all.psnr']:.2f} dB")


def _cases(method: Method, samples: Sequence[Sample], native: bool) -> list[list[Tile]]:
    asked = [_asked(method, sample)[0] for sample in samples]
    return [
        [
            _prompted(question),
            Tile(question.sample.shadow if answer.mask is None else on_host(answer.mask)),
            Tile(question.sample.shadow),
            _scored(question.sample, on_host(answer.image), native),
            Tile(question.sample.target * np.uint8(question.sample.has_target)),
        ]
        for question, answer in zip(asked, method.answer(asked), strict=True)
    ]


def preview(weights: Weights, samples: Split) -> np.ndarray:
    """A few validation samples, as one picture: prompt, mask used, true mask, result and target."""
    rows = []
    for tiles in _cases(NetworkAlone(weights), [samples[place] for place in evenly_spaced(len(samples), 4)], False):
        height, width = tiles[-1].pixels.shape[:2]
        size = _PREVIEW, int(np.clip(_PREVIEW * height / width, 1, 2 * _PREVIEW))
        cells = [resize(as_picture(tile.pixels), *size) for tile in tiles]
        rows.append(np.hstack([np.pad(cell, ((0, 4), (0, 4), (0, 0)), constant_values=255) for cell in cells]))
    return np.vstack(rows)


def worst_cases(method: Method, samples: Sequence[Sample], native: bool) -> Plate:
    rows = [(sample.name, tiles) for sample, tiles in zip(samples, _cases(method, samples, native), strict=True)]
    columns = ["Prompt", "Mask used", "True mask", "Result", "Target"]
    return Plate("worst", "The worst cases: the least gain in all-region PSNR over the input.", columns, rows)


def one_photo(samples: Split) -> list[Sample]:
    """Up to three samples of one photo, each about another subject. Empty if the data has none such."""
    if isinstance(samples, SceneSplit):
        for index in range(min(len(samples), 30)):
            scene, subjects = samples.scene(index)
            if len(subjects) >= 3:
                return [scene.sample([subject]) for subject in subjects[:3]]
    if isinstance(samples, Pairs) and "dot" in samples.kinds:
        photos = [pair.name.rpartition("_")[0] + pair.photo for pair in samples.pairs]
        [(photo, count)] = Counter(photos).most_common(1)
        places = [index for index, each in enumerate(photos) if each == photo]
        return [samples[index] for index in places[:3]] if count > 1 else []
    return []


def _by_row(method: Method, samples: Sequence[Sample]) -> dict[str, list[Question]]:
    """The questions that all of the samples have, by row."""
    asked = [{question.row: question for question in _asked(method, sample)} for sample in samples]
    return {row: [each[row] for each in asked] for row in asked[0] if all(row in each for each in asked)}


def weights_figures(
    method: Method, subjects: Sequence[Sample], shown: Sequence[Sample], native: bool
) -> Iterator[Plate]:
    """Figure 3 of `subjects`, and Figures 4 to 6 of `shown`."""
    rows = []
    for row, asked in _by_row(method, subjects).items():
        results = [_scored(answer.sample, on_host(answer.image), native) for answer in method.answer(asked)]
        pairs = zip(map(_prompted, asked), results, strict=True)
        rows.append((row_name(row), [tile for pair in pairs for tile in pair]))
    if rows:
        caption = "Results by prompt and subject (the paper's Figure 3). Only the prompted shadow should go."
        yield Plate("subjects", caption, ["Prompt", "Result"] * len(subjects), rows)

    by_row = {row: asked for row, asked in _by_row(method, shown).items() if row != "true_mask"}
    if not by_row:
        return
    rows = []
    for sample, each in zip(shown, zip(*by_row.values(), strict=True), strict=True):
        masks = [Tile(on_host(answer.mask)) for answer in method.answer(each) if answer.mask is not None]
        rows.append((sample.name, [_prompted(each[0]), Tile(sample.shadow), *masks]))
    columns = ["Prompt", "True mask", *(row_name(row).capitalize() for row in by_row)]
    yield Plate("masks", "Predicted shadow masks by prompt (Figures 5 and 6).", columns, rows)
    if method.weights.network.guided:
        yield _guidance(NetworkAlone(method.weights), next(iter(by_row.values()))[:3])


def _guidance(network: NetworkAlone, asked: Sequence[Question]) -> Plate:
    rows, multiple = [], network.weights.network.size_multiple
    for question in asked:
        (_, seen, output), maps = network.run([question]), []
        strides = [max(1, round(padded(seen, multiple).shape[2] / each.shape[2])) for each in output.features]
        for stride, features in zip(strides, output.features, strict=True):
            height, width = (-(-side // stride) for side in seen.shape[2:])
            features = features[0, :, :height, :width].float().cpu()
            energy = (features - features.mean(dim=(1, 2), keepdim=True)).norm(dim=0).numpy()
            maps.append(Tile(heat((energy - energy.min()) / (np.ptp(energy) + 1e-9))))
        rows.append((question.sample.name, [_prompted(question), *maps]))
    caption = "Guidance at each scale (Figure 4): how far each feature vector is from the picture's mean."
    return Plate("guidance", caption, ["Prompt", *(f"1/{stride}" for stride in strides)], rows)


def _zoom(shown: Shown, errors: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """Unless the user chose, the stretch of the shadow's edge where the methods together err most."""
    shadow = shown.sample.shadow
    (height, width), side = shadow.shape, max(1, round(_ZOOM * min(shadow.shape)))
    edge = cv2.morphologyEx(shadow.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    worst = cv2.minMaxLoc(cv2.blur(np.mean(errors, axis=0), (side, side)) * edge + edge)[3]
    x, y = np.clip(np.subtract(shown.zoom or worst, side // 2), 0, (width - side, height - side)).tolist()
    return x / width, y / height, side / min(height, width)


def side_by_side(results: Mapping[str, Sequence[np.ndarray]], shown: Sequence[Shown], native: bool) -> list[Plate]:
    """Figure 7 and its error maps, from each method's result for each sample."""
    pictures, errors = [], []
    for each, own in zip(shown, zip(*results.values(), strict=True), strict=True):
        sample, target = each.sample, each.sample.target
        tiles = [_scored(sample, picture, native) for picture in (sample.image, *own)]
        wrong = [np.abs(resize(t.pixels, *target.shape[1::-1]) - target.astype(np.float32)).mean(axis=2) for t in tiles]
        zoom = _zoom(each, wrong[1:])
        first, *rest = (tile._replace(zoom=zoom) for tile in [*tiles, Tile(target)])
        pictures.append((sample.name, [first, Tile(sample.shadow), *rest]))
        maps = [Tile(heat(error / _WORST_ERROR), tile.text) for error, tile in zip(wrong, tiles, strict=True)]
        errors.append((sample.name, [Tile(sample.image), *maps]))
    names, scale = list(results), ("Mean absolute error, of 255", _WORST_ERROR)
    caption = "Methods side by side (Figure 7), with all-region PSNR. Networks that take a mask get the one shown."
    return [
        Plate("methods", caption, ["Input", "Mask", *names, "Target"], pictures),
        Plate("errors", "How far each result is from the target.", ["Input", "Untouched", *names], errors, scale),
    ]
