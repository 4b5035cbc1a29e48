"""Writing samples out: for the baselines, and the built-in scenes as a dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pacsrnet.data.decode import write_png
from pacsrnet.data.folder import Folder
from pacsrnet.data.layouts import SUBJECT_FOLDERS
from pacsrnet.data.scenes.source import SceneSplit
from pacsrnet.files import new_folder


def export_istd(folder: Folder, splits: Sequence[str], out: Path) -> None:
    """Write `out/{split}/{split}_{A,B,C}` (input, mask, target) as PNG, under the samples' own names."""
    with new_folder(out) as scratch:
        for split in splits:
            samples = folder.split(split)
            for index in tqdm(range(len(samples)), desc=f"Writing {split}", unit="pair", mininterval=1):
                sample = samples[index]
                for letter, pixels in zip("ABC", (sample.image, sample.shadow, sample.target), strict=True):
                    write_png(scratch / split / f"{split}_{letter}" / f"{sample.name}.png", pixels)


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
