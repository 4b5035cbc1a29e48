"""A user's own map-style Dataset, as samples."""

import random
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch

from pacsrnet.data.folders.pairs import derive_mask, perceptual_hash
from pacsrnet.data.sample import Sample, Seen, evenly_spaced, seen, teachable_kinds
from pacsrnet.errors import InputError, unknown
from pacsrnet.files import bytes_digest, digest
from pacsrnet.parts import Part, build

_FIELDS = [each.name for each in fields(Sample)]
_CHECKED = 32
"""Items that stand for the whole, which may be too large to read before a run."""


class OwnSamples:
    """Its first item tells what it can teach, and every other must have the same fields."""

    def __init__(self, name: str, part: Part) -> None:
        self.name, self.key = name, f"data.extra.{name}"
        self.seed(0)
        self.dataset: Any = build(self.key, {key: part[key] for key in part if key != "share"}, object)
        if not (hasattr(self.dataset, "__getitem__") and hasattr(self.dataset, "__len__") and len(self)):
            raise InputError(f"{self.key} must be a map-style Dataset, with `__len__`, and hold an item.")
        first = self._read(0)
        self.has_subjects, self.has_targets = bool(first.subjects), first.has_target
        self.kinds = teachable_kinds(self.has_subjects)

    def seed(self, seed: int) -> None:
        """So that a Dataset which draws from the global generators repeats after a resume."""
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)

    def seen(self) -> Seen:
        some = [self[index] for index in evenly_spaced(len(self), _CHECKED)]
        content = [bytes_digest(x.tobytes()) for s in some for x in (s.image, s.target, s.shadow, *s.subjects)]
        name = self.name + f" (of which {_CHECKED} pictures are on record)" * (len(self) > _CHECKED)
        return seen(name, digest([len(self), *content]), [perceptual_hash(sample.target) for sample in some])

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        sample = self._read(index)
        if (bool(sample.subjects), sample.has_target) != (self.has_subjects, self.has_targets):
            raise InputError(f"{self.key}: items 0 and {index} must both have `subjects` and a `target`, or both not.")
        return sample

    def _read(self, index: int) -> Sample:
        item, where = self.dataset[index], f"{self.key}, item {index}"
        item = vars(item) if isinstance(item, Sample) else item
        given = {key: value for key, value in item.items() if value is not None} if isinstance(item, Mapping) else {}
        if "image" not in given or given.keys().isdisjoint({"target", "shadow"}):
            raise InputError(f"{where} must be a Sample, or a mapping with `image`, and `target` or `shadow`.")
        for key in given.keys() - _FIELDS:
            raise unknown(f"field in {where}:", key, _FIELDS)
        image, target = (np.ascontiguousarray(given.get(key, given["image"])) for key in ("image", "target"))
        if any(x.dtype != np.uint8 or x.shape != (*image.shape[:2], 3) for x in (image, target)):
            found = f"{image.shape} {image.dtype} and {target.shape} {target.dtype}"
            raise InputError(f"{where}: `image` and `target` must be H x W x 3 uint8, of one size, not {found}.")

        def mask(values: Any) -> np.ndarray:
            if (values := np.ascontiguousarray(values)).shape != image.shape[:2]:
                raise InputError(f"{where}: masks must be {image.shape[:2]}, and `subjects` a list of them.")
            return values > values.max() / 2

        subjects = tuple(map(mask, given.get("subjects", ())))
        if not all(subject.any() for subject in subjects):
            raise InputError(f"{where} has an empty subject mask.")
        shadow = mask(given["shadow"]) if "shadow" in given else derive_mask(image, target)
        others = mask(given["other_shadows"]) if "other_shadows" in given else None
        has_target = "target" in given and given.get("has_target", True)
        return Sample(str(given.get("name", index)), image, target, shadow, subjects, others, "", has_target)
