"""Another method's results: finding each sample's picture, and refusing one that cannot be compared with it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pacsrnet.data.folders.folder import Folder
from pacsrnet.data.folders.pairs import sample_name
from pacsrnet.data.sample import Sample
from pacsrnet.errors import InputError, listed
from pacsrnet.evaluation import metrics
from pacsrnet.files import files_in
from pacsrnet.pictures.plain import SUFFIXES, read_picture
from pacsrnet.pictures.view import resize

_NUMBERED = re.compile(r"\d+_(\d+)_sr")
"""ShadowDiffusion's: the step, then the sample's place among the sorted file names, from 1."""


def size_of(shape: Sequence[int]) -> str:
    return f"{shape[1]}x{shape[0]}"


class ResultFiles:
    """A missing result is an error, never a smaller test set."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        if not folder.is_dir():
            raise InputError(f"The results folder {folder} does not exist.")
        pictures = files_in(folder, SUFFIXES)
        found = max(_namings(pictures, names), key=lambda naming: sum(map(bool, naming.values())))
        if missing := [name for name in names if not found[name]]:
            raise InputError(
                f"{folder} lacks {len(missing)} of {len(names)} results, as NAME.png or .jpg:{listed(missing)}"
            )
        if twice := [" and ".join(path.name for path in paths) for paths in found.values() if len(paths) > 1]:
            raise InputError(f"{folder} has two results for one sample:{listed(twice)}")
        self.files = {name: found[name][0] for name in names}
        used = set(self.files.values())
        self.unused = len(pictures) - len(used)

    def read(self, sample: Sample, native: bool = False) -> np.ndarray:
        path = self.files[sample.name]
        picture = read_picture(path)
        if _NUMBERED.fullmatch(path.stem) and path.stem != sample.name:
            _check_order(path, sample)
        if picture.shape == sample.target.shape:
            return picture
        sizes = f"{path} is {size_of(picture.shape)}, but its target is {size_of(sample.target.shape)}"
        if native:
            raise InputError(f"{sizes}, and --native needs the size of its target.")
        if not _fits(picture.shape[:2], sample.shadow.shape):
            raise InputError(
                f"{sizes}: another aspect ratio, as a padded or cropped result or several side by side have. "
                "Save each result alone, at its target's size or resized whole to 256x256."
            )
        if _is_padded(picture, sample.image):
            raise InputError(f"{sizes}, and it looks padded. Crop the padding off.")
        return picture


def covers_only_test(results: Path, data: Folder) -> bool:
    """Whether there are no more results than the test split has pairs, as from a method that trained on the rest."""
    pictures, names = files_in(results, SUFFIXES) if results.is_dir() else [], [pair.name for pair in data.pairs]
    return max(sum(map(bool, naming.values())) for naming in _namings(pictures, names)) <= len(data.indices("test"))


def _namings(pictures: Sequence[Path], names: Sequence[str]) -> list[dict[str, list[Path]]]:
    """Each sample's candidates, under each way in which released code names its results. The plain way is first."""
    by_name, by_place = defaultdict(list), defaultdict(list)
    for path in pictures:
        by_name[sample_name(path.name)].append(path)
        if match := _NUMBERED.fullmatch(path.stem):
            by_place[int(match[1])].append(path)
    cut = Counter(name.split(".")[0] for name in names)  # BMNet and Inpaint4Shadow cut a name at its first dot.
    short = {name: start if cut[start := name.split(".")[0]] == 1 else name for name in names}
    in_order = sorted(names, key=lambda name: f"{name}.png") if len(by_place) <= len(names) else []
    return [
        {name: by_name[name] or by_name[short[name]] for name in names},
        {name: by_name[f"{short[name]}_pre"] for name in names},
        {name: [] for name in names} | {name: by_place[place] for place, name in enumerate(in_order, start=1)},
    ]


def _difference(picture: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(resize(picture, *other.shape[1::-1]) - other.astype(np.float32)).mean())


def _check_order(path: Path, sample: Sample) -> None:
    """A number says nothing of the sample, but the copy of the target that is written beside the result does."""
    copy = path.with_name(path.name.replace("_sr.", "_hr."))
    if not copy.is_file():
        raise InputError(f"{path} is numbered, not named, so {copy.name} must lie beside it to show its sample.")
    if _difference(resize(sample.target, 64, 64), resize(read_picture(copy), 64, 64)) > 3:
        raise InputError(f"{copy} is not the target of {sample.name}. Run the method on this split's `data export`.")


def _fits(found: Sequence[int], wanted: Sequence[int]) -> bool:
    """The protocol's own size, the target's shape within rounding, or its sides stretched to multiples of four."""
    (rows, columns), (height, width) = found, wanted
    scaled = abs(rows * width - columns * height) <= max(height, width)
    return scaled or (rows, columns) in ((metrics.SIZE,) * 2, (height + -height % 4, width + -width % 4))


def _is_padded(picture: np.ndarray, image: np.ndarray) -> bool:
    """Whether a corner or the middle of a larger picture is much more like the input than all of it, resized."""
    (height, width), spare = image.shape[:2], np.subtract(picture.shape[:2], image.shape[:2])
    if spare.min() < 0:
        return False

    def unlike(part: np.ndarray) -> float:
        """By detail, since the shadow's brightness is meant to differ."""
        change = resize(part, width, height) - image.astype(np.float32)
        return float(sum(np.abs(np.diff(change, axis=axis)).mean() for axis in (0, 1)))

    crops = (picture[top : top + height, left : left + width] for top, left in ((0, 0), spare // 2))
    return min(map(unlike, crops)) < 0.7 * unlike(picture)
