"""The photographic world, which the release recipe trains on."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import TINY, box, final_state, first_batch, ground, save, shaded, write_desoba, write_srd
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, default_collate

from pacsrnet.config.load import load_config
from pacsrnet.data.augment import exposure_matched
from pacsrnet.data.batch import Loaded
from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes.photographic import source
from pacsrnet.data.scenes.photographic.imaging import UNCHANGED, Light, Shot, expose, random_imaging
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.data.stream import TrainingStream
from pacsrnet.data.training_data import TrainingData
from pacsrnet.errors import InputError
from pacsrnet.models.weights import load_weights
from pacsrnet.pictures.plain import read_picture
from pacsrnet.prompts.kinds import EVERYTHING, SHADOW, STROKE, SUBJECT

MAGENTA = (255, 0, 255)


def release(*overrides, seed=0):
    return TrainingData(
        load_config("full", "release", overrides=["data.size=48", "data.zoom=18", *overrides]).data, seed
    )


def only(*kinds):
    others = {"subject", "dot", "line", "shadow_dot", "all_shadows", "rough_shadow"} - set(kinds)
    return [f"data.prompts.{kind}=0" for kind in others]


def write_pictures(root):
    cutout = np.dstack([np.full((60, 50, 3), MAGENTA, np.uint8), box(15, 10, 35, 55, 60, 50) * np.uint8(255)])
    save(root / "cutouts/a.png", cutout)
    save(root / "textures/a.jpg", ground(1))
    save(root / "backdrops/a.jpg", ground(2))
    return [f"data.scenes.{name}={root / name}" for name in ("cutouts", "textures", "backdrops")]


def exposed(shot):
    planes = torch.from_numpy(shot.layers).permute(2, 0, 1)[None] / 255
    pair = expose(planes, torch.from_numpy(shot.settings)[None], torch.tensor([5]))
    return [(picture[0].permute(1, 2, 0) * 255).round().numpy() for picture in pair]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    return release(f"data.path={write_srd(root / 'srd')}", *write_pictures(root))


def test_light_adds_up_linearly():
    """Grey 200 under a sky that gives a quarter of the light, with none, half and all of the sun hidden."""
    shade = np.zeros((32, 32, 4), np.uint8)
    shade[10:20, :, 0], shade[20:, :, 0] = 128, 255
    shade[20:, 16:, 2] = 255  # A contact shadow, which takes half of the sky too.
    light = Light(**dict.fromkeys(Light._fields, 0) | {"sky_share": 0.25, "sky_tint": 1, "contact": 0.5})
    grey, nobody = np.full((32, 32, 3), 200, np.uint8), np.zeros((32, 32, 4), np.uint8)
    image, target = exposed(Shot.of_scene(grey, nobody, shade, light._replace(falloff=1, bump_size=1), UNCHANGED))
    found = [image[:10].mean(), image[10:20].mean(), image[20:, :16].mean(), image[20:, 16:].mean(), target.mean()]
    assert found == pytest.approx(200 * np.array([1, 0.625, 0.25, 0.125, 1]) ** (1 / 2.2), rel=0.015)


def test_a_real_pair_is_changed_by_the_camera_alone_and_alike_in_both_pictures():
    shadow, lit = box(0, 0, 10, 10, 64, 64), ground(0, 64, 64)
    pair = Sample("", shaded(lit, shadow), lit, shadow)
    assert np.array_equal(exposed(Shot.of_pair(pair, UNCHANGED)), [pair.image, pair.target])
    for seed in range(12):
        image, target = exposed(Shot.of_pair(pair, random_imaging(np.random.default_rng(seed))))
        assert np.array_equal(image[40:], target[40:]) and image[:8, :8].mean() < 0.85 * target[:8, :8].mean()
        assert 0 < np.abs(target - lit).mean() < 60


def test_jpeg_does_about_what_libjpeg_does():
    picture = cv2.add(ground(0, 64, 64), np.random.default_rng(0).integers(0, 20, (64, 64, 1), np.uint8).repeat(3, 2))
    pair, steps = Sample("", picture, picture, box(0, 0, 0, 0, 64, 64)), 10 + 6 * np.add.outer(range(8), range(8))
    ours, _ = exposed(Shot.of_pair(pair, UNCHANGED._replace(jpeg_step=10)))
    file = save("a.jpg", picture, qtables=[steps.ravel().tolist(), (steps * 3 // 2).ravel().tolist()], subsampling=2)
    theirs = read_picture(file).astype(float)
    assert np.abs(ours - theirs).mean() < 0.5 * np.abs(picture - theirs).mean()


def test_a_targets_exposure_is_matched_to_its_photo():
    shadow, lit = box(5, 8, 25, 28), ground(0)
    pair = Sample("", shaded(lit, shadow), (lit * (0.8, 0.9, 1)).round().astype(np.uint8), shadow)
    assert np.abs(exposure_matched(pair).target.astype(int) - lit).max() <= 2
    assert exposure_matched(all_shadow := replace(pair, shadow=np.ones_like(shadow))) is all_shadow


def test_the_target_lacks_the_chosen_shadow_and_keeps_the_others():
    gone, stayed = [], []
    for scene, subjects in map(SceneSplit("val", 20, 64, world="photographic").scene, range(20)):
        samples = [scene.sample(chosen) for chosen in (subjects[:1], [], subjects)]
        assert all(np.array_equal(sample.image, samples[1].target) for sample in samples)
        sample = samples[0]
        change = (sample.target.astype(int) - sample.image).mean(axis=2)
        assert sample.shadow.any() and not (sample.shadow & (sample.other_shadows | scene.bodies.any(axis=0))).any()
        gone.append(change[sample.shadow].mean())
        stayed.extend(np.abs(change[sample.other_shadows]))
    assert min(gone) > 2 and np.median(gone) > 25 and np.median(stayed) == 0


def test_an_example_is_the_same_in_any_pass_and_any_worker(mixed):
    whole = first_batch(mixed, 24)
    passes = [[*range(start, start + 3)] for start in reversed(range(0, 24, 3))]
    loader = DataLoader(mixed.stream, batch_sampler=passes, num_workers=2)
    with torch.autocast("cpu", torch.bfloat16):
        parts = [loaded.unpacked() for loaded in loader][::-1]
    for name, field in whole._asdict().items():
        joined = torch.cat([getattr(part, name) for part in parts])
        if name in ("image", "target"):  # Vector instructions round by an element's place, which can tip a level.
            assert (joined != field).float().mean() < 1e-3 and joined.dtype == torch.float32
        else:
            assert torch.equal(joined, field)
    assert not torch.equal(*(release(seed=seed).stream[0].layers for seed in (0, 1)))


def test_one_geometry_serves_its_positions_with_other_looks(monkeypatch):
    renders, render = [], source.render
    monkeypatch.setattr(source, "render", lambda *given: renders.append(given[0]) or render(*given))
    batch = first_batch(release(), 16)
    assert len(set(map(id, renders))) == 2
    assert torch.pdist(batch.target.flatten(1), p=1).min() / batch.target[0].numel() > 0.02


def test_finishing_a_batch_reads_nothing_back(mixed):
    """A meta tensor has a shape but no values, so any read of one fails."""
    loaded = default_collate([mixed.stream[position] for position in range(4)])
    loaded = Loaded(*(field.to("meta") for field in loaded))
    batch = loaded.unpacked()
    assert all(field.is_meta for field in batch) and batch.image.shape == (4, 3, 48, 48)


def test_the_recipes_mix(mixed):
    loaded = default_collate([mixed.stream[position] for position in range(400)])
    batch, real = loaded.unpacked(), loaded.settings[:, 0, 0] > 0
    marked = batch.prompt.amax(dim=(2, 3)) > 0
    assert batch.relit.tolist() == [False, True] * 200
    assert real.float().mean() == pytest.approx(0.14, abs=0.04)
    assert marked[~real, SUBJECT].float().mean() == pytest.approx(2.9 / 6.95, abs=0.06)
    assert batch.relit[real | marked[:, SHADOW] | marked[:, EVERYTHING]].all()
    assert torch.equal(batch.knows_subjects, marked[:, SUBJECT] | marked[:, STROKE])


@given(st.integers(0, 100), st.integers(1, 9), st.integers(0, 10**6))
def test_no_pass_has_more_relit_examples_than_promised(percent, count, start):
    data = release("data.size=32", f"data.removal_rate={percent / 100}", "data.scenes.repeats=1000000000")
    relit = sum(data.stream[position].relit for position in range(start, start + count))
    assert relit <= -(-count * percent // 100) <= relit + 1


def test_cutouts_stand_in_scenes_and_cast_shadows(tmp_path):
    split, shadows = release(*write_pictures(tmp_path), "data.size=64").validation[0], 0
    for scene, subjects in map(split.scene, range(12)):
        for sample in (scene.sample([subject]) for subject in subjects):
            red, green, blue = np.median(sample.image[sample.subjects[0]], axis=0)
            shadows += min(red, blue) > green + 80 and sample.shadow.any()
    assert shadows >= 4


def test_pictures_count_by_their_content(tmp_path):
    here = release(*write_pictures(tmp_path / "here"))
    there = write_pictures(tmp_path / "there")
    assert release(*there).fingerprint == here.fingerprint
    again = SceneSplit.from_source(json.loads(json.dumps(here.test.source))["scenes"])
    assert again.held_out().fingerprint == here.test.fingerprint
    assert np.array_equal(again[0].image, here.test.samples[0].image)
    prints = {here.fingerprint}
    for file in sorted((tmp_path / "there").glob("*/a.*")):
        shutil.copy(file, file.with_stem("b"))
        prints.add(release(*there).fingerprint)
    assert len(prints) == 4


@pytest.mark.parametrize(
    ("pixels", "why"),
    [(ground(0), "a.png has no transparent background"), (np.zeros((9, 9, 4), np.uint8), "a.png is all transparent")],
)
def test_a_picture_that_is_no_cutout_is_refused(pixels, why):
    save("cutouts/a.png", pixels)
    with pytest.raises(InputError, match=why):
        release("data.scenes.cutouts=cutouts")


def test_settings_that_could_not_act_are_refused(cli):
    cli("train", "full", *TINY, "data.scenes.cutouts=c").refused(
        "data.scenes.cutouts needs data.scenes.world=photographic"
    )
    cli("train", "full", "--recipe=release", "data.scenes.backdrops=nowhere").refused("nowhere is not a folder")


def test_pairs_with_subjects_and_several_prompts_at_an_odd_size():
    data = release(
        f"data.path={write_desoba('pairs')}", "data.scenes.share=0.5", "data.prompts.several=3", "data.size=37"
    )
    batch = first_batch(data, 32)
    assert batch.image.shape == (32, 3, 37, 37) and batch.image.min() >= 0 and batch.target.max() <= 1
    assert batch.subjects[batch.knows_subjects].any(dim=(1, 2, 3)).all() and batch.knows_subjects.sum() > 8


def test_the_release_recipe_has_the_shipped_networks_shape():
    config = load_config("full", "release", overrides=["train.init_from=shipped"])
    weights = load_weights(config.train.init_from)
    assert config.model == weights.network.config and set(release().prompts) == set(weights.usage.prompts)
    assert (config.data.working_size, config.data.zoom) == (weights.usage.size, weights.usage.zoom)


def test_a_run_resumes_exactly_in_the_middle_of_a_geometry(cli, monkeypatch):
    words = ["train", "full", *TINY, "data.scenes.world=photographic", "data.removal_rate=0.5", "data.zoom=12"]
    words += ["train.batch_size=6", "train.checkpoint_every=1", "train.validations=1", "--run-dir"]
    cli(*words, "whole").ok()
    read = TrainingStream.__getitem__

    def run_out_of_memory(self, position):
        return torch.empty(2**60, dtype=torch.uint8) if position == 23 else read(self, position)

    with monkeypatch.context() as patch:
        patch.setattr(TrainingStream, "__getitem__", run_out_of_memory)
        assert cli(*words, "resumed").status == 1
    assert list(Path("resumed").glob("checkpoints/step-*.ckpt"))
    cli(*words, "resumed").ok()
    torch.testing.assert_close(final_state("resumed"), final_state("whole"), atol=0, rtol=0)
