import cv2
import numpy as np
import pytest
import torch
from helpers import box, ground, shaded

from pacsrnet.data.config import DataConfig, ScenesConfig
from pacsrnet.data.folders.folder import open_folder
from pacsrnet.data.folders.pairs import derive_mask
from pacsrnet.data.sample import Sample, one_shadow
from pacsrnet.data.scenes import plain
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.data.scenes.world import Camera
from pacsrnet.data.training_data import TrainingData


@pytest.fixture(scope="module")
def scenes():
    return [SceneSplit("val", 100, 96).scene(index) for index in range(100)]


def test_scenes_are_varied_and_their_shadows_often_meet(scenes):
    assert {len(scene.bodies) for scene, _ in scenes} == {2, 3, 4, 5}
    meeting, directions, strengths = [], set(), []
    for scene, subjects in scenes:
        masks = [scene.mask(layer) for layer in scene.blocked[: len(scene.bodies)]]
        meeting.append((sum(cv2.dilate(m.view(np.uint8), np.ones((2, 2))) for m in masks) > 1).any())
        body, shadow = np.argwhere(scene.bodies[subjects[0]]), np.argwhere(masks[subjects[0]])
        directions.add(tuple(shadow.mean(axis=0) > (body[:, 0].max(), body[:, 1].mean())))
        strengths.append(scene.shaded[masks[subjects[0]]].mean() / scene.lit[masks[subjects[0]]].mean())
    assert np.mean(meeting) >= 0.25
    assert len(directions) == 4
    assert min(strengths) < 0.3 and max(strengths) > 0.6


@pytest.mark.parametrize("world", ["plain", "varied"])
def test_the_target_lacks_the_chosen_shadow_and_keeps_the_others(world):
    for scene, subjects in map(SceneSplit("val", 60, 96, world=world).scene, range(60)):
        sample = scene.sample(subjects[:1])
        change = sample.target.astype(int) - sample.image
        assert change.min() >= 0 and change[sample.shadow].mean() > 1
        assert not change[scene.blocked[subjects[0]] == 0].any()
        assert not change[np.delete(scene.blocked, subjects[0], axis=0).max(axis=0) == 255].any()
        assert np.array_equal(scene.sample(range(len(scene.blocked))).target, scene.lit)


@pytest.mark.parametrize("world", ["plain", "varied", "photographic"])
def test_training_never_sees_a_held_out_scene(world, monkeypatch):
    """Under seed 0, which the held-out scenes have too. A scene is told by its camera."""
    rendered, place_camera = [], Camera.random

    def spy(rng, world):
        camera = place_camera(rng, world)
        rendered.append(camera.matrix.tobytes())
        return camera

    def scenes_behind(samples, count):
        rendered.clear()
        for index in range(count):
            samples[index]
        return set(rendered)

    monkeypatch.setattr(Camera, "random", spy)
    monkeypatch.setattr(plain, "_BLOCK", 8)  # So that the first positions are the first scenes, in any order.
    data = TrainingData(DataConfig(size=48, scenes=ScenesConfig(world=world, repeats=1, held_out=8)), seed=0)
    splits = data.stream, data.validation[0], data.test.samples, SceneSplit("export", 8, 48, world=world)
    seen = [scenes_behind(split, 8) for split in splits]
    assert min(map(len, seen)) >= 8 and len(set().union(*seen)) == sum(map(len, seen))


def test_an_example_is_a_function_of_seed_and_position():
    streams = [TrainingData(DataConfig(size=48, camera_rate=0.5), seed).stream for seed in (1, 1, 2)]
    forwards, backwards = [streams[0][p] for p in range(12)], [streams[1][p] for p in reversed(range(12))]
    torch.testing.assert_close(forwards, backwards[::-1], atol=0, rtol=0)
    assert not torch.equal(streams[2][0].layers, forwards[0].layers)


def test_one_shadow_of_several_keeps_the_rest_in_the_target():
    large, small, lit = box(2, 2, 20, 20), box(30, 22, 38, 30), ground(0)
    single = one_shadow(Sample("", shaded(lit, large | small), lit, large | small))
    assert np.array_equal(single.shadow, large) and np.array_equal(single.other_shadows, small)
    assert np.array_equal(single.target, shaded(lit, small))


def test_a_mask_is_derived_from_its_pair():
    shadow, lit = box(6, 10, 22, 26), ground(0)
    assert np.array_equal(derive_mask(shaded(lit, shadow), lit), shadow)
    assert not derive_mask(lit - 2, lit).any()


def test_written_scenes_read_back_unchanged(cli, tmp_path):
    cli("data", "scenes", "out", "--count", 4, "--size", 64).ok()
    written, rendered = open_folder(tmp_path / "out").split("all"), SceneSplit("export", 4, 64)
    for field in ("image", "target", "shadow", "subjects", "other_shadows"):
        assert np.array_equal(getattr(written[3], field), getattr(rendered[3], field))
    cli("data", "scenes", "out").refused("nothing is overwritten")
