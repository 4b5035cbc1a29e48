"""The one sample type, the splits that hold samples, their order in training, and their leaks into one another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

import cv2
import numpy as np

from pacsrnet.errors import Note
from pacsrnet.pictures.regions import distance_to
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS

NEAR = 8
"""Perceptual hashes that differ in at most this many of their 64 bits mark near-duplicates."""
Seen = dict[str, Any]
"""One dataset's `name` and `fingerprint`, and the perceptual hashes of its `train` and `val` pictures, in hex."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Pictures are HxWx3 uint8 RGB. Masks are HxW booleans."""

    name: str
    image: np.ndarray
    target: np.ndarray
    shadow: np.ndarray
    """The shadow that `target` lacks."""
    subjects: tuple[np.ndarray, ...] = ()
    """What casts it, one mask per subject. Empty where the data names no subject."""
    other_shadows: np.ndarray | None = None
    """The shadows that stay, where the data marks them."""
    photo: str = ""
    """Samples that share this show the same photo or scene."""
    has_target: bool = True
    """If not, `target` is the photo itself, and only masks are taught and scored."""


class Split(Protocol):
    """The samples that are scored: a fixed, indexed list."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample: ...


@dataclass(frozen=True)
class HeldOut:
    """A split with what identifies it. Scores compare only where the fingerprints are equal."""

    data: str
    split: str
    fingerprint: str
    samples: Split
    source: dict[str, Any]
    """Where a report finds the samples again."""
    notes: Sequence[Note] = ()
    looks: Sequence[Sequence[int]] = ()
    """For each sample, the perceptual hashes of the pictures that show its photo or scene."""
    leaks: Mapping[str, int] | None = None
    """For each earlier split of the data, how many of these samples show a photo or scene that it has too."""
    dataset: str = ""
    """Which public dataset or layout it is, such as PCSRD or ISTD+."""


def teachable_kinds(has_subjects: bool) -> tuple[str, ...]:
    return (*SUBJECT_KINDS, "shadow_dot", "rough_shadow") if has_subjects else (*SHADOW_KINDS, "rough_shadow")


def one_shadow(sample: Sample, rng: np.random.Generator | None = None) -> Sample:
    """The sample with only one connected shadow to remove: the largest, or with `rng` one drawn by size."""
    count, labels = cv2.connectedComponents(sample.shadow.astype(np.uint8))
    if count <= 2:
        return sample
    areas = np.bincount(labels.ravel())[1:].astype(float)
    chosen = labels == 1 + (areas.argmax() if rng is None else rng.choice(count - 1, p=areas / areas.sum()))
    others = sample.shadow & ~chosen
    to_chosen, to_others = distance_to(chosen), distance_to(others)
    # Around the shadows that stay, the target is the input. That fades out past their penumbrae.
    fade = np.clip(2 - to_others * 64 / max(labels.shape), 0, 1)
    stay = np.minimum(fade, np.clip((to_chosen - to_others) / 2 + 0.5, 0, 1)).astype(np.float32)
    target = cv2.blendLinear(sample.image, sample.target, stay, 1 - stay)
    return replace(sample, target=target, shadow=chosen, other_shadows=others)


def shuffled_index(seed: int, position: int, count: int) -> int:
    """Which of `count` samples stands at `position`. Each epoch shows every sample once, in a new order."""
    epoch, place = divmod(position, count)
    return int(_epoch(seed, epoch, count)[place])


@lru_cache(maxsize=4)
def _epoch(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng((seed, epoch, count)).permutation(count)


def evenly_spaced(length: int, most: int | None) -> list[int]:
    """At most that many evenly spaced places."""
    return np.linspace(0, length - 1, min(most or length, length)).round().astype(int).tolist()


def seen(name: str, fingerprint: str = "", train: Iterable[int] = (), val: Iterable[int] = ()) -> Seen:
    train_looks, val_looks = ("".join(f"{look:016x}" for look in sorted(set(looks))) for looks in (train, val))
    return {"name": name, "fingerprint": fingerprint, "train": train_looks, "val": val_looks}


UNRECORDED = seen("data that is not recorded")


def leaked(looks: Sequence[Sequence[int]], trained_on: Sequence[Seen]) -> dict[str, int]:
    """Of samples with these hashes, how many have one near that of a picture that trained, or that validated."""
    counts = {}
    for split in ("train", "val"):
        known = np.frombuffer(bytes.fromhex("".join(data[split] for data in trained_on)), ">u8").astype(np.uint64)
        near = {look for look in set().union(*looks) if (np.bitwise_count(known ^ np.uint64(look)) <= NEAR).any()}
        counts[split] = sum(not near.isdisjoint(each) for each in looks)
    return {split: count for split, count in counts.items() if count}
