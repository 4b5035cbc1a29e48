"""A dataset on disk: checked, split, and read as samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pacsrnet.data.decode import read_mask, read_picture
from pacsrnet.data.layouts import SPLITS, Pair, read_layout
from pacsrnet.data.manifest import UNFINISHED, Manifest
from pacsrnet.data.order import shuffled_index
from pacsrnet.data.sample import HeldOut, Sample
from pacsrnet.data.scan import digest, scan
from pacsrnet.data.shadow_parts import derive_mask, one_shadow
from pacsrnet.data.splits import group_photos, hold_out, leaks
from pacsrnet.errors import InputError, listed
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS


def read_sample(pair: Pair) -> Sample:
    image, target = read_picture(pair.files["image"]), read_picture(pair.files["target"])
    masks = {role: read_mask(pair.files[role]) for role in ("shadow", "subject", "other_shadows") if role in pair.files}
    shadow = masks["shadow"] if "shadow" in masks else derive_mask(image, target)
    subjects = (masks["subject"],) if "subject" in masks else ()
    return Sample(pair.name, image, target, shadow, subjects, masks.get("other_shadows"), pair.photo)


@dataclass(frozen=True)
class Pairs:
    """Some of a folder's pairs, as a split to score or a source to train on."""

    pairs: Sequence[Pair]

    @property
    def kinds(self) -> tuple[str, ...]:
        own = (*SUBJECT_KINDS, "shadow_dot") if "subject" in self.pairs[0].files else SHADOW_KINDS
        return (*own, "rough_shadow")

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Sample:
        return read_sample(self.pairs[index])

    def draw(self, seed: int, position: int, kind: str, rng: np.random.Generator) -> Sample:
        sample = self[shuffled_index(seed, position, len(self))]
        return one_shadow(sample, rng) if kind == "shadow_dot" and not sample.subjects else sample


class Folder:
    """Opening one reads every file. `problems` lists the faults; `open_folder` refuses a folder that has any."""

    def __init__(self, path: Path) -> None:
        layout = read_layout(path)
        findings = scan(layout)
        self.kind, self.root, self.notes = layout.kind, layout.root, layout.notes
        self.problems = layout.problems + [problem for found in findings for problem in found.problems]
        self.pairs = [pair for pair, found in zip(layout.pairs, findings, strict=True) if not found.problems]
        self.findings = [found for found in findings if not found.problems]
        self.has_subjects = self.kind == "DESOBAv2"
        self.name = f"{path.resolve().name} ({self.kind} layout)"
        # With subjects, samples of one photo share the input. Without, samples of one scene share the target.
        hashes = [found.image_hash if self.has_subjects else found.target_hash for found in self.findings]
        self.groups = group_photos([pair.photo for pair in self.pairs], hashes)
        self._complete_splits()
        self._check_manifest()

    def _complete_splits(self) -> None:
        if not any(pair.split == "train" for pair in self.pairs):
            for pair in self.pairs:
                pair.split = pair.split or "train"
        present = {pair.split for pair in self.pairs}
        missing = [split for split in ("test", "val") if split not in present]
        if not missing or "train" not in present:
            return
        train, unit = self.indices("train"), "photo" if self.has_subjects else "scene"
        moved = hold_out(train, self.groups, missing)
        if moved is None:
            moved, unit = hold_out(train, [pair.photo for pair in self.pairs], missing), "name, as all look alike"
        for index, split in (moved or {}).items():
            self.pairs[index].split = split
        if moved:
            self.notes.append(f"Held out from the training pairs, by {unit}: {' and '.join(missing)}.")

    def _check_manifest(self) -> None:
        if (self.root / UNFINISHED).exists():
            self.problems.append(f"{self.root} is half built. Run the same `pacsrnet data build` again.")
        elif manifest := Manifest.beside(self.root):
            self.name = "PCSRD (our reconstruction)"
            if manifest.fingerprint != self.fingerprint and not self.problems:
                self.problems.append(f"{self.root} no longer matches its manifest.json. Build it again.")

    def indices(self, split: str) -> list[int]:
        return [index for index, pair in enumerate(self.pairs) if split in ("all", pair.split)]

    def digest_of(self, indices: Sequence[int]) -> str:
        return digest(sorted((self.pairs[index].name, self.findings[index].digest) for index in indices))

    @cached_property
    def fingerprint(self) -> str:
        """Of the files' bytes, their names and their splits. It does not depend on where the folder is."""
        return digest(self.digest_of(self.indices(split)) for split in SPLITS)

    def split(self, split: str) -> Pairs:
        pairs = [replace(self.pairs[index], photo=self.groups[index]) for index in self.indices(split)]
        if not pairs:
            raise InputError(
                f"{self.root} has no {split} split ({self.counts()}). Splitting needs three different photos or more; "
                "`--split all` scores whatever there is."
            )
        uses = Counter(pair.name for pair in pairs)
        return Pairs(
            [replace(pair, name=f"{pair.split}_{pair.name}") if uses[pair.name] > 1 else pair for pair in pairs]
        )

    def held_out(self, split: str) -> HeldOut:
        source = {"path": str(self.root.resolve())}
        return HeldOut(self.name, split, self.digest_of(self.indices(split)), self.split(split), source, self.notes)

    def counts(self) -> str:
        return ", ".join(f"{len(self.indices(split))} {split}" for split in SPLITS)

    def leaks(self) -> dict[str, list[str]]:
        """A sentence for each leak between splits, with the names of the samples that it concerns."""
        unit = "photo" if self.has_subjects else "scene"
        return {
            f"Leak: {len(found)} of {len(self.indices(later))} {later} samples show a {unit} "
            f"that also occurs in {earlier}.": [self.pairs[index].name for index in found]
            for (later, earlier), found in leaks([pair.split for pair in self.pairs], self.groups).items()
        }


def open_folder(path: Path) -> Folder:
    folder = Folder(path)
    if folder.problems:
        raise InputError(f"{path} cannot be used as it is:{listed(folder.problems)}\n`pacsrnet data check` lists all.")
    return folder
