"""The kinds of photographic scene, each by what sets it apart from a street."""

from functools import cache

import numpy as np
import pytest
import torch
from helpers import first_batch

from pacsrnet.config.load import load_config
from pacsrnet.data.scenes.photographic.motifs import MOTIFS
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.data.training_data import TrainingData
from pacsrnet.errors import InputError
from pacsrnet.pictures.regions import distance_to
from pacsrnet.prompts.kinds import SHADOW, SHADOW_DOT, SUBJECT


def split(**mix):
    return SceneSplit("val", 24, 96, world="photographic", mix=mix)


@cache
def scenes(motif):
    return [split(**{motif: 1}).scene_and_sample(index) for index in range(24)]


def release(*overrides):
    return TrainingData(load_config("full", "release", overrides=["data.size=64", "data.zoom=24", *overrides]).data, 0)


def plainness(_, sample):
    return -np.median(np.abs(np.diff(np.log(sample.target + 20.0), axis=1)))


def on_wall(scene, sample):
    return scene.take.on_wall[sample.shadow].mean()


def detached(_, sample):
    return distance_to(sample.subjects[0])[sample.shadow].min() > 2


def reach(_, sample):
    return distance_to(sample.subjects[0])[sample.shadow].max() / sample.subjects[0].sum() ** 0.5


def at_the_frame(_, sample):
    return sample.subjects[0][0].any() or sample.subjects[0][:, [0, -1]].any()


def blackness(_, sample):
    return np.median(sample.image[sample.shadow]) < 25


def dimness(_, sample):
    return -np.percentile(sample.target, 99) / 255


@pytest.mark.parametrize(
    ("motif", "mark", "more"),
    [
        ("table", plainness, 0.004),
        ("wall", on_wall, 0.3),
        ("air", detached, 0.2),
        ("long", reach, 0.7),
        ("cut", at_the_frame, 0.5),
        ("black", blackness, 0.3),
        ("dim", dimness, 0.25),
    ],
)
def test_a_kind_shows_what_it_is_for(motif, mark, more):
    own, street = (np.mean([mark(*each) for each in scenes(name)]) for name in (motif, "street"))
    assert own > street + more


@pytest.mark.parametrize("motif", MOTIFS)
def test_the_target_is_lighter_in_the_shadow_and_keeps_the_subject(motif):
    changes = [(np.int16(sample.target) - sample.image, sample) for _, sample in scenes(motif)]
    assert np.mean([change[sample.shadow].mean() > 1 for change, sample in changes]) > 0.9
    assert not any((sample.shadow & sample.subjects[0]).any() for _, sample in changes)
    inside = [change[distance_to(~sample.subjects[0]) > 3] for change, sample in changes]
    assert np.median(np.abs(np.concatenate(inside))) == 0


def test_a_mix_counts_in_the_fingerprint_and_its_order_does_not():
    first, second = split(table=1, wall=2), split(wall=2, table=1)
    assert all(np.array_equal(first[index].image, second[index].image) for index in range(4))
    assert len({each.held_out().fingerprint for each in (first, second, split(table=1), split())}) == 3
    assert SceneSplit.from_source(first.held_out().source["scenes"]).mix == first.mix


def test_a_new_mix_replaces_the_recipes_and_one_kind_can_change():
    assert release("data.scenes.mix={table: 1}").config.scenes.mix == {"table": 1}
    mix = release("data.scenes.mix.wall=0").config.scenes.mix
    assert mix["wall"] == 0 and mix.keys() == MOTIFS.keys()


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        ("data.scenes.mix.tabel=1", "table"),
        ("data.scenes.mix.table=-1", "data.scenes.mix.table"),
        ("data.scenes.mix={table: 0}", "above 0"),
        ("data.scenes.world=plain", r"data.scenes.mix=\{\}"),
    ],
)
def test_a_mix_that_cannot_be_drawn_is_refused(wrong, why):
    with pytest.raises(InputError, match=why):
        release(wrong)


def test_a_mask_that_lacks_a_part_still_asks_for_the_whole_subject():
    batch = first_batch(release("data.prompts={subject: 1}", "data.mask_error_rate=1", "data.background_rate=0"), 64)
    given, whole = batch.prompt[batch.knows_subjects, SUBJECT] > 0, batch.subjects[batch.knows_subjects, 0]
    shares = (given & whole).sum(dim=(1, 2)) / whole.sum(dim=(1, 2))
    assert 0.15 < (shares < 0.8).float().mean() < 0.5 and given.any(dim=(1, 2)).all()


def test_a_shadow_dot_on_lit_ground_asks_for_no_change():
    batch = first_batch(release("data.prompts={shadow_dot: 1}", "data.background_rate=0.25"), 32)
    idle = ~batch.shadow.any(dim=(1, 2, 3))
    dots = batch.prompt[idle, SHADOW_DOT] > 0
    assert torch.equal(batch.image[idle], batch.target[idle]) and dots.any(dim=(1, 2)).sum() > 20
    assert (dots & batch.all_shadows[idle, 0]).sum() < 0.15 * dots.sum()


def test_a_brush_covers_the_shadow_and_may_be_far_too_wide():
    batch = first_batch(release("data.prompts={rough_shadow: 1}", "data.brush_rate=1", "data.size=160"), 24)
    pairs = [
        (stroke > 0, shadow[0])
        for stroke, shadow in zip(batch.prompt[:, SHADOW].numpy(), batch.shadow.numpy(), strict=True)
    ]
    widths = [distance_to(shadow)[stroke].max() for stroke, shadow in pairs if shadow.any()]
    assert min(widths) < 8 and 0.12 * 160 < max(widths) < 0.25 * 160
    assert np.mean([stroke[shadow].mean() for stroke, shadow in pairs if shadow.any()]) > 0.97
