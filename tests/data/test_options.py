"""Crops, NTIRE's folders, and names that do not pair."""

from pathlib import Path

import numpy as np
import pytest
from helpers import box, ground, read, save, shaded, write_desoba, write_srd

from pacsrnet.config.load import load_config
from pacsrnet.data.augment import Augmentation
from pacsrnet.data.config import DataConfig
from pacsrnet.data.folders.folder import open_folder
from pacsrnet.data.sample import Sample
from pacsrnet.data.training_data import TrainingData
from pacsrnet.runs.identity import Identity


@pytest.mark.parametrize("seed", range(5))
def test_a_native_crop_is_a_window_of_the_picture(seed):
    rows, columns = np.mgrid[:200, :240].astype(np.uint8)
    picture, config = np.dstack([rows, columns, rows]), DataConfig(size=32, crop="native", flips=False, colour=False)
    crop = Augmentation(config)(Sample("", picture, picture, rows > 99), "all_shadows", np.random.default_rng(seed))
    top, left, _ = crop.image[0, 0]
    assert np.array_equal(crop.image, picture[top : top + 32, left : left + 32])
    assert np.array_equal(crop.shadow, crop.target[..., 0] > 99)


def test_the_crop_names_a_run_only_where_it_acts():
    def names(data):
        configs = [load_config("full", "paper", data, [f"data.crop={crop}"]) for crop in ("native", "resized")]
        return {Identity.of(config, TrainingData(config.data, 0)).folder_name for config in configs}

    assert len(names(write_desoba("subjects"))) == 1 and len(names(write_srd("pairs"))) == 2


@pytest.mark.parametrize("endings", [("", ""), ("_in", "_gt")])
def test_input_and_gt_folders(endings):
    mask = box(8, 8, 24, 24)
    for n in range(4):
        save(f"data/input/{n:04d}{endings[0]}.png", shaded(ground(n), mask))
        save(f"data/gt/{n:04d}{endings[1]}.png", ground(n))
    samples = open_folder(Path("data")).split("all")
    assert len(samples) == 4 and np.array_equal(samples[2].target, ground(2)) and (samples[2].shadow == mask).all()


def test_a_mismatched_name_is_pointed_out_and_can_be_left_out(cli, smoke_run):
    mask = min((write_srd("srd") / "test/mask").iterdir())
    mask.rename(mask.with_stem(mask.stem + "x"))
    words = ["eval", f"--weights={smoke_run}", "--data=srd", "--json=scores.json"]
    cli(*words).refused(f"(is it {mask.stem}x?)", "--skip-unpaired")
    assert "2 names lack a partner" in cli(*words, "--skip-unpaired").ok().out and read("scores.json")["samples"] == 3
    assert len(TrainingData(DataConfig(path="srd", skip_unpaired=True), 0).test.samples) == 3
