"""The one training stream: its keys mean the same in every world, and its augmentation keeps a sample whole."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from helpers import box, first_batch, ground, shaded, write_srd
from torch.utils.data import default_collate

from pacsrnet.data.augment import Augmentation
from pacsrnet.data.config import DataConfig, ScenesConfig
from pacsrnet.data.sample import Sample, shuffled_index
from pacsrnet.data.stream import Shuffled, TrainingStream
from pacsrnet.data.training_data import TrainingData
from pacsrnet.pictures.regions import distance_to
from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import TRAINABLE_KINDS, Dot

WORLDS = pytest.mark.parametrize("world", ["plain", "photographic"])


def data(world, share=0.0, **settings):
    return TrainingData(DataConfig(size=48, scenes=ScenesConfig(share, world), **settings), seed=0)


def streamed(sample, count, **settings):
    """Examples of one sample, which is 64 pixels square unless it is zoomed."""
    config = DataConfig(size=64, **{"true_mask_rate": 0} | settings)
    stream = TrainingStream([Shuffled([sample], TRAINABLE_KINDS, 0)], [1], config, seed=0)
    return default_collate([stream[position] for position in range(count)]).unpacked()


@WORLDS
def test_a_click_on_the_background_and_a_photo_without_shadows_ask_for_no_change(world):
    clicks = first_batch(data(world, background_rate=1, prompts={"dot": 1, "subject": 1}), 16)
    empty = first_batch(data(world, shadow_free_rate=1, prompts={"all_shadows": 1}), 8)
    for batch in (clicks, empty):
        nothing = ~batch.shadow.any(dim=(1, 2, 3))
        assert torch.equal(batch.image[nothing], batch.target[nothing]) and nothing.float().mean() > 0.6
    assert clicks.all_shadows.any() and not empty.all_shadows.any()


@WORLDS
def test_a_brush_widens_given_masks_and_no_others(world):
    batch = first_batch(data(world, brush_rate=1, true_mask_rate=0.5), 24)
    widths = batch.given_mask.sum(dim=(1, 2, 3)) / batch.shadow.sum(dim=(1, 2, 3))
    assert widths[batch.use_true_mask].nanmedian() > 1.5 and widths[~batch.use_true_mask].nanmedian() == 1


@WORLDS
@pytest.mark.parametrize("share", [0.25, 0.9])
def test_sources_come_in_their_shares_and_each_epoch_shows_a_folder_once(world, share, monkeypatch):
    stream, drawn = data(world, share, path=str(write_srd("srd")), removal_rate=0.5).stream, {0: [], 1: []}
    sample = stream.sources[0].samples[0]

    def spy(number):
        return SimpleNamespace(kinds=("all_shadows",), draw=lambda index, *_: drawn[number].append(index) or sample)

    stream.sources = [spy(0), spy(1)]
    relit = [bool(stream[position].relit) for position in range(1100)]
    assert all(indices == list(range(len(indices))) for indices in drawn.values())
    assert len(drawn[1]) / 1100 == pytest.approx(share, abs=0.005) and relit == [False, True] * 550


def test_loose_masks_are_as_loose_as_they_say():
    shadow, lit = box(12, 20, 52, 44, 64, 64), ground(0, 64, 64)
    sample, given = Sample("", lit, lit, shadow, (shadow,)), {"prompts": {"dot": 1}, "true_mask_rate": 1}
    shadow = torch.tensor(shadow)
    for brush in streamed(sample, 20, brush_rate=1, **given).given_mask[:, 0] >= 0.5:
        assert brush[shadow].all() and brush.sum() > 1.05 * shadow.sum()
        assert distance_to(shadow.numpy())[brush.numpy()].max() < 0.15 * 64 + 14
    for trace in streamed(sample, 20, mask_error_rate=1, **given).given_mask[:, 0] >= 0.5:
        assert 0.8 < (trace & shadow).sum() / (trace | shadow).sum() <= 1


def test_a_batch_survives_its_packing():
    shadow, others, subject = box(20, 40, 44, 50, 64, 64), box(2, 54, 62, 60, 64, 64), box(28, 8, 36, 40, 64, 64)
    lit = ground(0, 64, 64)
    batch = streamed(Sample("", shaded(lit, shadow), lit, shadow, (subject,), others), 6, prompts={"dot": 1})
    for prompt, *masks in zip(batch.prompt, batch.shadow, batch.all_shadows, batch.subjects, strict=True):
        assert np.array_equal(torch.cat(masks), [shadow, shadow | others, subject])
        y, x = np.argwhere(prompt[0].numpy()).mean(axis=0)
        assert subject[round(y), round(x)] and np.array_equal(prompt, encode([Dot(x, y)], 64, 64))
    assert torch.equal(batch.given_mask, batch.shadow.float())
    assert torch.equal((batch.image != batch.target).all(dim=1, keepdim=True), batch.shadow)


def test_each_epoch_shows_every_sample_once_in_a_new_order():
    first, second = ([shuffled_index(3, epoch * 50 + place, 50) for place in range(50)] for epoch in range(2))
    assert sorted(first) == sorted(second) == list(range(50)) and first != second


@pytest.mark.parametrize(("with_subject", "zoom"), [(True, 0), (False, 0), (True, 24)])
def test_augmentation_treats_photo_target_and_masks_alike(with_subject, zoom):
    shadow, lit = box(6, 10, 22, 26), ground(0)
    sample, augment = (
        Sample("", shaded(lit, shadow), lit, shadow, (shadow,) * with_subject),
        Augmentation(DataConfig(size=48, zoom=zoom)),
    )
    results = [augment(sample, "dot", np.random.default_rng(seed)) for seed in range(25)]
    for out in results:
        inside, near = (f(out.shadow.view(np.uint8), np.ones((9, 9))).view(bool) for f in (cv2.erode, cv2.dilate))
        border = np.pad(np.zeros((40, 40), bool), 4, constant_values=True)
        assert np.array_equal(out.image[~near & ~border], out.target[~near & ~border])
        assert (out.image[inside & ~border] < 0.8 * out.target[inside & ~border]).all()
        assert all(np.array_equal(subject, out.shadow) for subject in out.subjects)
    assert len({out.image.tobytes() for out in results}) > 10


def test_a_zoom_shows_the_subject_at_its_size_and_does_not_give_its_shadow_away():
    subject, lit = box(190, 120, 210, 180, 300, 400), ground(0, 300, 400)
    left, right = (
        streamed(Sample("", lit, lit, shadow, (subject,)), 40, zoom=24, prompts={"subject": 1})
        for shadow in (box(60, 175, 200, 185, 300, 400), box(200, 175, 340, 185, 300, 400))
    )
    assert torch.equal(left.subjects, right.subjects)
    assert left.subjects.any(dim=3).sum(dim=2).float().median() == pytest.approx(24, rel=0.1)


def test_a_rough_masks_view_is_close_and_holds_the_whole_shadow():
    subject, shadow, lit = box(20, 150, 40, 210, 300, 400), box(130, 205, 210, 215, 300, 400), ground(0, 300, 400)
    batch = streamed(Sample("", lit, lit, shadow, (subject,)), 40, zoom=24, prompts={"rough_shadow": 1})
    widths, heights = (batch.shadow.any(dim=axis).sum(dim=2) for axis in (2, 3))
    assert widths.min() > 20 and (batch.shadow.sum(dim=(2, 3)) / widths**2).median() == pytest.approx(1 / 8, rel=0.15)
    assert heights.min() > 1


def test_the_camera_leaves_the_picture_recognisable():
    subject, lit = box(16, 10, 48, 26, 64, 64), ground(0, 64, 64)
    sample = Sample("", shaded(lit, subject), lit, subject, (subject,))
    clean, filmed = (streamed(sample, 30, camera_rate=rate).image.mean(dim=1) for rate in (0, 1))
    for before, after in zip(clean, filmed, strict=True):
        assert 0.85 < np.corrcoef(before.ravel(), after.ravel())[0, 1] < 0.99999


def test_transforms_draw_independently():
    sample, augment = (
        Sample("", ground(0), ground(0), box(0, 0, 9, 9), (box(0, 0, 9, 9),)),
        Augmentation(DataConfig(size=32)),
    )
    results = [augment(sample, "dot", np.random.default_rng(seed)) for seed in range(60)]
    for mirrored in (True, False):  # Either way, colours are sometimes changed and sometimes not.
        pictures = [out.image.tobytes() for out in results if out.shadow[0, -1] == mirrored]
        assert 5 < len(set(pictures)) < len(pictures) - 5
