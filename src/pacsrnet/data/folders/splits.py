"""Which samples show the same photo or scene, and splitting without parting them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pacsrnet.data.leaks import NEAR


def group_photos(photos: Sequence[str], hashes: Sequence[int]) -> list[str]:
    """For each sample, its group: the least photo name among all that a shared name or near-equal hash links."""
    groups = DisjointSet(photos)
    owner: dict[int, str] = {}
    for photo, value in zip(photos, hashes, strict=True):
        groups.merge(photo, owner.setdefault(value, photo))
    values, names = np.array(list(owner), np.uint64), list(owner.values())
    for index in range(1, len(values)):
        for other in np.flatnonzero(np.bitwise_count(values[:index] ^ values[index]) <= NEAR):
            groups.merge(names[index], names[other])
    leader = {photo: least for subset in groups.subsets() for least in [min(subset)] for photo in subset}
    return [leader[photo] for photo in photos]


def shuffled_groups(indices: Iterable[int], groups: Sequence[str], seed: int) -> list[list[int]]:
    """`indices` gathered by group, in an order that depends only on the seed and the groups' names."""
    members = defaultdict(list)
    for index in indices:
        members[groups[index]].append(index)
    return [members[g] for g in sorted(members, key=lambda g: hashlib.sha256(ascii((seed, g)).encode()).digest())]


def hold_out(indices: Sequence[int], groups: Sequence[str], splits: Sequence[str]) -> dict[int, str] | None:
    """Move about a tenth of `indices`, in whole groups, to each of `splits`. None if the groups are too few."""
    units, wanted = shuffled_groups(indices, groups, seed=0), max(1, min(1000, len(indices) // 10))
    if len(units) <= len(splits):
        return None
    moved: dict[int, str] = {}
    for number, split in enumerate(splits):
        room, spare = wanted, len(splits) - number
        for unit in list(units):
            if len(unit) <= room and len(units) > spare:
                room -= len(unit)
                units.remove(unit)
                moved |= dict.fromkeys(unit, split)
        if room == wanted:
            units.remove(smallest := min(units, key=len))
            moved |= dict.fromkeys(smallest, split)
    return moved


def fill_splits(
    tiers: Sequence[Sequence[int]], groups: Sequence[str], sizes: Mapping[str, int], seed: int
) -> dict[int, str]:
    """Draw exactly `sizes` samples, each group into one split, using up each tier before the next.

    Groups go whole where they fit. Only to fill a split's last places is one cut, and its rest left out.
    """
    room, drawn = dict(sizes), {}
    home: dict[str, str] = {}
    for tier in tiers:
        units = shuffled_groups(tier, groups, seed)
        for whole in (True, False):
            for unit in (unit for unit in units if unit[0] not in drawn):
                group, needed = groups[unit[0]], len(unit) if whole else 1
                split = next((s for s in room if room[s] >= needed and home.get(group, s) == s), None)
                if split is not None:
                    home[group], taken = split, unit[: room[split]]
                    drawn.update(dict.fromkeys(taken, split))
                    room[split] -= len(taken)
    return drawn


def leaks(splits: Sequence[str | None], groups: Sequence[str]) -> dict[tuple[str, str], list[int]]:
    """For each (later, earlier) pair of splits, the later one's samples whose group is also in the earlier one."""
    seen = set(zip(splits, groups, strict=True))
    found = {
        (later, earlier): [i for i, split in enumerate(splits) if split == later and (earlier, groups[i]) in seen]
        for later, earlier in (("test", "train"), ("val", "train"), ("test", "val"))
    }
    return {key: indices for key, indices in found.items() if indices}
