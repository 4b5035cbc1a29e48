"""A dataset on disk: checked, split, and read as samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pacsrnet.data.folders.layouts import read_layout
from pacsrnet.data.folders.pairs import Pair, judge, read_sample, scan
from pacsrnet.data.folders.splits import SPLITS, group_photos, hold_out
from pacsrnet.data.sample import HeldOut, Sample, Seen, seen, teachable_kinds
from pacsrnet.errors import InputError, Note, in_a_line, listed
from pacsrnet.files import digest, read_json
from pacsrnet.formats import MANIFEST, check_format

UNFINISHED = ".pcsrd-unfinished"
"""Marks a folder from the start of its build to the end."""


@dataclass(frozen=True)
class Manifest:
    """The record of a built PCSRD: enough to repeat its split elsewhere, and to notice changes."""

    dataset: str
    format: int
    source: dict[str, Any]
    seed: int
    fingerprint: str
    topped_up: int
    """How many samples come from photos with a single subject."""
    splits: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        content = read_json(path)
        check_format(path, content, MANIFEST)
        try:
            return cls(**content)
        except TypeError as error:
            raise InputError(f"{path} is not a manifest from `pacsrnet data build`.") from error

    @classmethod
    def beside(cls, root: Path) -> "Manifest | None":
        """A dataset's manifest, if `data build` made the dataset."""
        path = root / "manifest.json"
        return cls.read(path) if path.is_file() and b'"PCSRD"' in path.read_bytes() else None


@dataclass(frozen=True)
class Pairs:
    """Some of a folder's pairs, to score or to train on."""

    pairs: Sequence[Pair]

    @property
    def kinds(self) -> tuple[str, ...]:
        return teachable_kinds("subject" in self.pairs[0].files)

    @property
    def has_targets(self) -> bool:
        return all("target" in pair.files for pair in self.pairs)

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Sample:
        return read_sample(self.pairs[index])


class Folder:
    """Opening one reads every file. `problems` lists the faults; `open_folder` refuses a folder that has any."""

    def __init__(self, path: Path, skip_unpaired: bool = False) -> None:
        layout = read_layout(path)
        findings = scan(layout.pairs, layout.root)
        self.path, self.kind, self.root, self.unused = path, layout.kind, layout.root, layout.unused
        self.notes = layout.notes + [Note(f"Not used: {in_a_line(self.unused)}.", "remark")] * bool(self.unused)
        self.problems = layout.problems + [problem for found in findings for problem in found.problems]
        if not (skip_unpaired and layout.pairs):
            self.problems[:0] = layout.unpaired
        elif count := len(layout.unpaired):
            self.notes.append(Note(f"Warning: {count} names lack a partner, and are left out.", "warning"))
        self.pairs = [
            replace(pair, seen=(found.stamp, found.digest), inverted=found.oddity == "inverted")
            for pair, found in zip(layout.pairs, findings, strict=True)
            if not found.problems
        ]
        self.findings = [found for found in findings if not found.problems]
        faults, warnings = judge(self.pairs, [found.oddity for found in self.findings])
        self.problems += faults
        self.notes += warnings
        self.has_subjects, self.dataset = self.kind == "DESOBAv2", self.kind
        self.name = f"{path.resolve().name} ({self.kind} layout)"
        self.groups = group_photos([pair.photo for pair in self.pairs], [f.looks[0] for f in self.findings])
        self.has_own_test = any(pair.split == "test" for pair in self.pairs)
        self.drawn: list[Note] = []
        """A note on the splits that were held out here."""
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
            self.drawn = [Note(f"Held out from the training pairs, by {unit}: {' and '.join(missing)}.")]

    def _check_manifest(self) -> None:
        if (self.root / UNFINISHED).exists():
            self.problems.append(f"{self.root} is half built. Run the same `pacsrnet data build` again.")
        elif manifest := Manifest.beside(self.root):
            self.name, self.dataset = "PCSRD (our reconstruction)", "PCSRD"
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
            why = "Its folders' or lists' names say so. To train, name the folder that holds every split"
            if self.indices("train"):
                why = "Splitting needs three different photos or more"
            raise InputError(
                f"{self.root} has no {split} split ({self.counts()}). {why}; `--split all` scores whatever there is."
            )
        uses = Counter(pair.name for pair in pairs)
        return Pairs([replace(p, name=f"{p.split}_{p.name}") if uses[p.name] > 1 else p for p in pairs])

    def held_out(self, split: str) -> HeldOut:
        source, fingerprint = {"path": str(self.path.resolve())}, self.digest_of(self.indices(split))
        notes = self.notes + (self.drawn if split != "all" else [])
        if split == "all" and self.indices("train") and self.has_own_test:
            notes.append(Note(f"All splits are scored together ({self.counts()})."))
        of_group = defaultdict[str, list[int]](list)
        for index in self.indices(split):
            of_group[self.groups[index]] += self.findings[index].looks
        looks = [of_group[self.groups[index]] for index in self.indices(split)]
        leaked = {earlier: len(found) for (later, earlier), found in self._leaks.items() if later == split}
        known = leaked if split in ("val", "test") and self.indices("train") else None
        return HeldOut(self.name, split, fingerprint, self.split(split), source, notes, looks, known, self.dataset)

    def usual_split(self, trained_on: bool) -> str:
        """What is scored: all of a folder that has no test split of its own, unless the weights learnt from it."""
        return "test" if self.has_own_test or trained_on else "all"

    def require_targets(self) -> None:
        if not Pairs(self.pairs).has_targets:
            raise InputError(f"{self.root} has no folder 'shadowfree_imgs', and this command needs those pictures.")

    def seen(self) -> Seen:
        """What weights that train on this folder record of it."""
        looks = ([look for index in self.indices(s) for look in self.findings[index].looks] for s in ("train", "val"))
        return seen(self.name, self.fingerprint, *looks)

    def counts(self) -> str:
        return ", ".join(f"{len(self.indices(split))} {split}" for split in SPLITS)

    @cached_property
    def _leaks(self) -> dict[tuple[str, str], list[int]]:
        """For each (later, earlier) pair of splits, the later one's samples whose group is also in the earlier one."""
        groups = {split: {self.groups[index] for index in self.indices(split)} for split in SPLITS}
        found = {
            (later, earlier): [index for index in self.indices(later) if self.groups[index] in groups[earlier]]
            for later, earlier in (("test", "train"), ("val", "train"), ("test", "val"))
        }
        return {key: indices for key, indices in found.items() if indices}

    def leaks(self) -> dict[str, list[str]]:
        """A sentence for each leak between splits, with the names of the samples that it concerns."""
        shown = f"show a {'photo' if self.has_subjects else 'scene'} that also occurs in"
        return {
            f"Leak: {len(found)} of {len(self.indices(later))} {later} samples {shown} {earlier}.": names
            for (later, earlier), found in self._leaks.items()
            for names in [[self.pairs[index].name for index in found]]
        }


def open_folder(path: Path, skip_unpaired: bool = False) -> Folder:
    folder = Folder(path, skip_unpaired)
    if folder.problems:
        way_out = "`pacsrnet data check` lists all."
        if not skip_unpaired and "has no partner" in folder.problems[0]:
            way_out += " --skip-unpaired, or in a run data.skip_unpaired=true, leaves out files with no partner."
        raise InputError(f"{path} cannot be used as it is:{listed(folder.problems)}\n{way_out}")
    return folder
