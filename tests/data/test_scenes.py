import cv2
import numpy as np
import pytest
import torch
from helpers import box, first_batch, ground, shaded
from torch.utils.data import default_collate

from pacsrnet.data.augment import Augmentation
from pacsrnet.data.config import DataConfig, ScenesConfig
from pacsrnet.data.folder import open_folder
from pacsrnet.data.loaded import packed
from pacsrnet.data.order import shuffled_index
from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes import source
from pacsrnet.data.scenes.camera import Camera
from pacsrnet.data.scenes.source import SceneSplit, scene_sample
from pacsrnet.data.shadow_parts import derive_mask, one_shadow
from pacsrnet.data.training_data import TrainingData
from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import TRAINABLE_KINDS, Dot, ShadowDot, SubjectMask

FIRST_RELEASE = {
    "plain": ("7e73f65a960f7a78", 408242305, 0.528594, 0.54317, 0.112793, 0.033312, 0.033773),
    "varied": ("bfe38a8944d962b8", 1277743862, 0.522666, 0.534228, 0.111579, 0.032796, 0.034342),
}
"""From pacsrnet at 36b6ea5: the fingerprint, the last example's seed, and means of the batch's fields."""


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
        sample = scene_sample(scene, subjects[:1])
        change = sample.target.astype(int) - sample.image
        assert change.min() >= 0 and change[sample.shadow].mean() > 1
        assert not change[scene.blocked[subjects[0]] == 0].any()
        assert not change[np.delete(scene.blocked, subjects[0], axis=0).max(axis=0) == 255].any()
        assert np.array_equal(scene_sample(scene, range(len(scene.blocked))).target, scene.lit)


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
    monkeypatch.setattr(source, "_BLOCK", 8)  # So that the first positions are the first scenes, in any order.
    data = TrainingData(DataConfig(size=48, scenes=ScenesConfig(world=world, repeats=1, held_out=8)), seed=0)
    splits = data.stream, data.validation[0], data.test.samples, SceneSplit("export", 8, 48, world=world)
    seen = [scenes_behind(split, 8) for split in splits]
    assert min(map(len, seen)) >= 8 and len(set().union(*seen)) == sum(map(len, seen))


def test_an_example_is_a_function_of_seed_and_position():
    streams = [TrainingData(DataConfig(size=48, camera_rate=0.5), seed).stream for seed in (1, 1, 2)]
    forwards, backwards = [streams[0][p] for p in range(12)], [streams[1][p] for p in reversed(range(12))]
    torch.testing.assert_close(forwards, backwards[::-1], atol=0, rtol=0)
    assert not torch.equal(streams[2][0].layers, forwards[0].layers)


@pytest.mark.parametrize("world", FIRST_RELEASE)
def test_older_configurations_keep_their_samples(world):
    """A run of the first release resumes only if these stay as they were."""
    rates = {"true_mask_rate": 0.5, "mask_error_rate": 0.5, "camera_rate": 0.5}
    prompts = dict.fromkeys(TRAINABLE_KINDS, 1.0)
    data = TrainingData(DataConfig(size=48, zoom=20, prompts=prompts, scenes=ScenesConfig(world=world), **rates), 0)
    batch, (fingerprint, last_seed, *means) = first_batch(data, 16), FIRST_RELEASE[world]
    assert data.fingerprint == fingerprint and batch.seed[-1] == last_seed
    fields = batch.image, batch.target, batch.prompt.abs(), batch.shadow, batch.given_mask
    assert [field.double().mean().item() for field in fields] == pytest.approx(means, rel=1e-3)


def test_a_batch_survives_its_packing():
    shadow, others, subject, lit = box(2, 20, 12, 26), box(20, 20, 30, 26), box(2, 4, 6, 20), ground(0)
    prompts, rng = [SubjectMask(subject), Dot(25, 9), ShadowDot(5, 22)], np.random.default_rng(0)
    flags = {"knows_subjects": True, "use_true_mask": False, "relit": True}
    example = packed(Sample("", lit, lit, shadow, (subject,), others), lit, prompts, shadow * 0.4, rng, **flags)
    loaded = default_collate([example])
    batch = loaded.unpacked(loaded.planes(), loaded.planes())
    assert np.array_equal(batch.prompt[0], encode(prompts, 32, 40))
    masks = torch.cat([batch.shadow, batch.all_shadows, batch.subjects], dim=1)
    assert masks.dtype == torch.bool and np.array_equal(masks[0], [shadow, shadow | others, subject])
    assert np.allclose(batch.given_mask[0, 0], shadow * 0.4) and np.allclose(batch.image[0].permute(1, 2, 0), lit / 255)


def test_each_epoch_shows_every_sample_once_in_a_new_order():
    first, second = ([shuffled_index(3, epoch * 50 + place, 50) for place in range(50)] for epoch in range(2))
    assert sorted(first) == sorted(second) == list(range(50)) and first != second


@pytest.mark.parametrize("with_subject", [True, False])
def test_augmentation_treats_photo_target_and_masks_alike(with_subject):
    shadow, lit = box(6, 10, 22, 26), ground(0)
    sample = Sample("", shaded(lit, shadow), lit, shadow, (shadow,) * with_subject)
    results = [Augmentation(48, camera=0)(sample, np.random.default_rng(seed)) for seed in range(25)]
    for out in results:
        inside, near = (f(out.shadow.view(np.uint8), np.ones((9, 9))).view(bool) for f in (cv2.erode, cv2.dilate))
        border = np.pad(np.zeros((40, 40), bool), 4, constant_values=True)
        assert np.array_equal(out.image[~near & ~border], out.target[~near & ~border])
        assert (out.image[inside & ~border] < 0.8 * out.target[inside & ~border]).all()
        assert all(np.array_equal(subject, out.shadow) for subject in out.subjects)
    assert len({out.image.tobytes() for out in results}) > 10


@pytest.mark.parametrize("kind", ["subject", "rough_shadow"])
def test_a_zoom_frames_what_the_prompt_is_about(kind):
    subject, shadow, lit = box(20, 150, 40, 210, 300, 400), box(30, 205, 110, 215, 300, 400), ground(0, 300, 400)
    sample, zoom = Sample("", shaded(lit, shadow), lit, shadow, (subject,)), Augmentation(64, 0, zoom=24)
    views = [zoom.framed(sample, kind, np.random.default_rng(seed)) for seed in range(40)]
    for view in views:
        assert np.array_equal(view.image, shaded(view.target, view.shadow))
        assert view.subjects[0].sum() == subject.sum() if kind == "subject" else view.shadow.sum() == shadow.sum()
    if kind == "subject":
        assert np.median([60 * 64 / len(view.image) for view in views]) == pytest.approx(24, rel=0.1)


def test_a_subjects_view_does_not_give_its_shadow_away():
    subject, lit = box(190, 120, 210, 180, 300, 400), ground(0, 300, 400)
    left, right = (
        Augmentation(64, 0, zoom=24).framed(
            Sample("", lit, lit, shadow, (subject,)), "subject", np.random.default_rng(0)
        )
        for shadow in (box(60, 175, 200, 185, 300, 400), box(200, 175, 340, 185, 300, 400))
    )
    assert np.array_equal(left.subjects, right.subjects)


def test_camera_effects_leave_the_picture_recognisable():
    subject = box(6, 10, 22, 26, 40, 40)
    sample = Sample("", shaded(ground(0, 40, 40), subject), ground(0, 40, 40), subject, (subject,))
    for seed in range(30):
        out = Augmentation(40, camera=1)(sample, np.random.default_rng(seed))
        seen = out.image if np.array_equal(out.shadow, subject) else out.image[:, ::-1]
        assert np.corrcoef(seen.ravel(), sample.image.ravel())[0, 1] > 0.85


def test_transforms_draw_independently():
    sample = Sample("", ground(0), ground(0), box(0, 0, 9, 9), (box(0, 0, 9, 9),))
    results = [Augmentation(32, camera=0)(sample, np.random.default_rng(seed)) for seed in range(60)]
    for mirrored in (True, False):  # Either way, colours are sometimes changed and sometimes not.
        pictures = [out.image.tobytes() for out in results if out.shadow[0, -1] == mirrored]
        assert 5 < len(set(pictures)) < len(pictures) - 5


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
