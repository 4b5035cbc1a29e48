"""Rebuilding the paper's PCSRD (section 4.1) from DESOBAv2."""

import json
import shutil
from collections import Counter
from dataclasses import asdict
from itertools import compress
from pathlib import Path

from tqdm import tqdm

from pacsrnet.data.folders.folder import UNFINISHED, Folder, Manifest
from pacsrnet.data.folders.layouts import SUBJECT_FOLDERS
from pacsrnet.data.folders.pairs import Pair
from pacsrnet.data.folders.splits import SPLITS, fill_splits
from pacsrnet.errors import InputError, listed
from pacsrnet.files import digest, require_new_folder, write_json, write_text
from pacsrnet.formats import MANIFEST
from pacsrnet.pictures.plain import read_mask, read_picture
from pacsrnet.prompts.geometry import deepest_path, deepest_point

SIZES = {"test": 900, "val": 1_000, "train": 10_000}


def build_pcsrd(path: Path, out: Path, seed: int, repeat: Path | None = None, skip_broken: bool = False) -> Manifest:
    """Write PCSRD to `out`, in the DESOBAv2 layout. Run again, it finishes an interrupted build."""
    original = Manifest.read(repeat) if repeat else None
    if out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{out} is inside the source. Build next to it instead.")
    if not (out / UNFINISHED).exists() and not Manifest.beside(out):
        require_new_folder(out)
    source = Folder(path)
    source.require_targets()
    if not source.has_subjects:
        raise InputError(f"PCSRD is built from the DESOBAv2 layout, but {path} has the {source.kind} layout.")
    if source.problems and not skip_broken:
        raise InputError(f"{path} has faults:{listed(source.problems)}\nMend them, or pass --skip-broken.")

    pairs_of = Counter(pair.photo for pair in source.pairs)
    several = [pairs_of[p.photo] > 1 or f.other_subjects for p, f in zip(source.pairs, source.findings, strict=True)]
    drawn = _as_listed(source, original) if original else _draw(source, several, seed)
    members = {split: sorted(i for i, home in drawn.items() if home == split) for split in SPLITS}
    manifest = Manifest(
        dataset="PCSRD",
        format=MANIFEST,
        source={"name": source.root.resolve().name, "pairs": len(source.pairs), "faults": len(source.problems)},
        seed=original.seed if original else seed,
        fingerprint=digest(source.digest_of(members[split]) for split in SPLITS),
        topped_up=sum(not several[index] for index in drawn),
        splits={split: [source.pairs[index].name for index in members[split]] for split in SPLITS},
    )
    if original and original.fingerprint != manifest.fingerprint:
        raise InputError(f"The files in {path} differ from those that {repeat} was built from.")
    _write([source.pairs[index] for index in sorted(drawn)], manifest, out)
    return manifest


def _draw(source: Folder, several: list[bool], seed: int) -> dict[int, str]:
    count = min(len(several), sum(SIZES.values()))
    sizes = {split: max(1, round(count * SIZES[split] / sum(SIZES.values()))) for split in ("test", "val")}
    sizes["train"] = count - sum(sizes.values())
    first = several
    if sum(several) < count:  # Topping up begins with these photos' duplicates, which have no other split to go to.
        groups = set(compress(source.groups, several))
        first = [group in groups for group in source.groups]
    tiers = [[index for index, early in enumerate(first) if early == wanted] for wanted in (True, False)]
    drawn = fill_splits(tiers, source.groups, sizes, seed) if sizes["train"] > 0 else {}
    if len(set(drawn.values())) < len(SPLITS):
        raise InputError(f"{source.root} has too few different photos for three splits: {len(set(source.groups))}.")
    return drawn


def _as_listed(source: Folder, manifest: Manifest) -> dict[int, str]:
    index_of = {pair.name: index for index, pair in enumerate(source.pairs)}
    wanted = {name: split for split, names in manifest.splits.items() for name in names}
    if missing := sorted(wanted.keys() - index_of.keys()):
        raise InputError(f"The manifest names samples that {source.root} lacks:{listed(missing)}")
    return {index_of[name]: split for name, split in wanted.items()}


def _write(pairs: list[Pair], manifest: Manifest, out: Path) -> None:
    marker, earlier = out / UNFINISHED, Manifest.beside(out)
    begun = marker.read_text() if marker.exists() else earlier.fingerprint if earlier else manifest.fingerprint
    if begun != manifest.fingerprint:
        raise InputError(f"{out} holds a build from another source or seed. Name a new folder.")
    write_text(marker, manifest.fingerprint)
    for role in pairs[0].files:
        (out / SUBJECT_FOLDERS[role]).mkdir(exist_ok=True)
    prompts = []
    for pair in tqdm(pairs, desc="Writing PCSRD", unit="pair", mininterval=1):
        for role, file in pair.files.items():
            shutil.copyfile(file, out / SUBJECT_FOLDERS[role] / file.name)
        subject = read_mask(pair.files["subject"], read_picture(pair.files["image"]))
        pair.require_unchanged()
        prompts.append({"name": pair.name, "dot": deepest_point(subject), "line": deepest_path(subject).tolist()})
    write_text(out / "prompts.jsonl", "".join(json.dumps(prompt) + "\n" for prompt in prompts))
    for split, names in manifest.splits.items():
        write_text(out / f"{split}.txt", "".join(name + "\n" for name in names))
    write_json(out / "manifest.json", asdict(manifest))
    marker.unlink()
