"""Writing samples out: for the baselines, and the built-in scenes as a dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pacsrnet.data.folders.folder import Folder
from pacsrnet.data.folders.layouts import SUBJECT_FOLDERS
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.errors import InputError
from pacsrnet.files import new_folder, write_json, write_text
from pacsrnet.pictures.plain import write_png
from pacsrnet.pictures.view import resize

READERS = {"homoformer": "train", "shadowformer": "test", "shadowdiffusion": "test", "inpaint4shadow": "", "bmnet": ""}
"""The released repositories. Some find validation and test pictures only in folders with one prefix."""


def export_istd(folder: Folder, splits: Sequence[str], out: Path, reader: str | None = None) -> list[str]:
    """Write `out/{split}/{split}_{A,B,C}` (input, mask, target) as PNG, under the samples' own names.

    `reader` adapts that to one of `READERS`. Returns what its user needs to know.
    """
    folder.require_targets()
    if reader == "shadowdiffusion":
        for text in [str(out.absolute()), *(pair.name for pair in folder.pairs)]:
            if "_A" in text or ".jpg" in text:
                raise InputError(f"ShadowDiffusion finds targets by replacing '_A' and '.jpg' in paths: rename {text}.")
    sizes = {(folder.findings[index].width, folder.findings[index].height) for index in folder.indices("train")}
    one_size, notes = reader == "bmnet" and len(sizes) > 1 and "train" in splits, []
    with new_folder(out) as scratch:
        for split in splits:
            samples, prefix = folder.split(split), split if split == "train" else READERS.get(reader or "") or split
            files = [[Path(split, f"{prefix}_{role}", f"{p.name}.png") for role in "ABC"] for p in samples.pairs]
            for index, paths in enumerate(tqdm(files, desc=f"Writing {split}", unit="pair", mininterval=1)):
                sample = samples[index]
                layers = [sample.image, sample.shadow, sample.target]
                if one_size and split == "train":
                    layers = [resize(sample.image, 256, 256), resize(sample.shadow * np.float32(1), 256, 256) >= 0.5]
                    layers.append(resize(sample.target, 256, 256))
                for path, pixels in zip(paths, layers, strict=True):
                    write_png(scratch / path, pixels)
            _write_lists(scratch, split, [[str(out.absolute() / path) for path in paths] for paths in files], reader)
    if one_size:
        notes.append("BMNet trains on pictures of one size, so the training pairs were resized to 256x256.")
    if reader in ("homoformer", "shadowformer") and sizes:
        largest = min(min(height, width - (width < height)) for width, height in sizes)
        notes.append(f"Its training crop must fit every picture: --train_ps {largest} at most.")
    return notes


def _write_lists(folder: Path, split: str, files: list[list[str]], reader: str | None) -> None:
    if reader == "bmnet":
        write_text(folder / f"groups_{split}.txt", "".join("|".join(paths) + "\n" for paths in files))
    if reader == "inpaint4shadow":
        for role, paths in zip(("shadow", "mask", "gt"), zip(*files, strict=True), strict=True):
            write_json(folder / f"{split}_{role}.json", paths)


def export_scenes(out: Path, count: int, size: int, seed: int) -> None:
    """Write one sample from each of `count` scenes in the DESOBAv2 layout. No run trains on these scenes."""
    scenes = SceneSplit("export", count, size, seed=seed)
    with new_folder(out) as scratch:
        for index in tqdm(range(count), desc="Rendering", unit="scene", mininterval=1):
            scene, sample = scenes.scene_and_sample(index)
            layers = {
                "image": sample.image,
                "target": sample.target,
                "subject": sample.subjects[0],
                "shadow": sample.shadow,
                "other_subjects": scene.bodies.any(axis=0) & ~sample.subjects[0],
                "other_shadows": np.asarray(sample.other_shadows),
            }
            for role, pixels in layers.items():
                write_png(scratch / SUBJECT_FOLDERS[role] / f"{sample.name}.png", pixels)
