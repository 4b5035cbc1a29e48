"""Whether a pair's mask lies where its target is brighter than its input."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from pacsrnet.data.pair import Pair
from pacsrnet.data.unused import in_a_line

ODDITIES = {
    "equal": "the input and the target are equal, though the mask marks a shadow",
    "swapped": "the target is darker than the input, as if the two were swapped",
    "empty": "the mask is empty, though the input and the target differ",
    "misplaced": "the mask does not lie where the input and the target differ",
    "inverted": "the mask is inverted, black on white, and is read that way round",
    "shadowless": "there is no shadow: the input and the target are equal, and the mask is empty",
}
_HARMLESS = ("", "inverted", "shadowless")
_VISIBLE, _CLEAR = 0.04, 0.1
"""Differences of log brightness."""


def compare(image: np.ndarray, target: np.ndarray, mask: np.ndarray | None) -> str:
    """A key of `ODDITIES`, or nothing for a sound pair. A mask that is derived from the pair is None."""
    step = max(1, min(image.shape[:2]) // 200)
    before, after = (
        np.log(cv2.blur(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (3, 3))[::step, ::step] + np.float32(8))
        for picture in (image, target)
    )
    gain, marked = after - before, mask is not None and mask.any()
    if mask is not None and (within := mask[::step, ::step]).any() and not within.all():
        inside, outside = gain[within].mean(), gain[~within].mean()
        if inside > max(outside, 0) + _VISIBLE:
            return ""
        lit = np.quantile(gain[~within], 0.2) > inside + (outside - inside) / 3
        if lit and outside > abs(inside) + _VISIBLE:
            return "inverted"
    elif marked and np.quantile(gain, 0.02) > _CLEAR:  # The shadow fills the picture.
        return ""
    brighter, darker = gain[gain > _CLEAR].sum(), -gain[gain < -_CLEAR].sum()
    if not brighter and not darker:
        return "equal" if marked else "shadowless"
    if darker > 2 * brighter:
        return "swapped"
    return "" if mask is None else "misplaced" if marked else "empty"


def judge(pairs: Sequence[Pair], oddities: Sequence[str]) -> tuple[list[str], list[str]]:
    """Faults and warnings. Real data has a few odd pairs, so it takes a third of a split's to make a fault."""
    splits: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
    for pair, oddity in zip(pairs, oddities, strict=True):
        splits[pair.split].append((pair.name, oddity))
    faults, warnings = [], []
    for split, members in splits.items():
        counts = Counter(oddity for _, oddity in members)
        harmful = sum(count for oddity, count in counts.items() if oddity not in _HARMLESS)
        for oddity in filter(counts.get, ODDITIES):
            share = " ".join(filter(None, [f"{counts[oddity]} of {len(members)}", split, "pairs"]))
            text = f"{share} {ODDITIES[oddity]}: {in_a_line([name for name, each in members if each == oddity])}."
            if counts["shadowless"] == len(members) or (oddity not in _HARMLESS and 3 * harmful >= len(members)):
                faults.append(f"In {text}")
            elif oddity != "shadowless":
                warnings.append(f"Warning: in {text}")
    return faults, warnings
