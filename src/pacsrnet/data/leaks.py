"""What weights have trained on, as they record it, and which samples of a test set that takes in."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

NEAR = 8
"""Perceptual hashes that differ in at most this many of their 64 bits mark near-duplicates."""
Seen = dict[str, Any]
"""One dataset's `name` and `fingerprint`, and the perceptual hashes of its `train` and `val` pictures, in hex."""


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
