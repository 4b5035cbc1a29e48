"""The stages of `ShadowRemover`: choosing the subject, locating its shadow, and finishing at full resolution."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import ROOT, box, shaded
from PIL import Image

from pacsrnet import AllShadows, Dot, InputError, Settings, ShadowMask, SubjectMask
from pacsrnet.inference.finish.patch import finish
from pacsrnet.inference.finish.relight import Relit
from pacsrnet.inference.finish.traces import evened
from pacsrnet.inference.locate.extent import settled
from pacsrnet.inference.locate.locator import Locator
from pacsrnet.inference.locate.segmenter import Candidate, OnBackground, whole_subject
from pacsrnet.inference.network import Maps
from pacsrnet.pictures.regions import distance_to
from pacsrnet.pictures.view import View


def read(name, mode="RGB"):
    return np.array(Image.open(ROOT / "tests/files" / name).convert(mode))


SHADOW, SUBJECT = read("scene-shadow.png", "L") > 127, read("subject-mask.png", "L") > 127


def kinds(result):
    return [notice.kind for notice in result.notices]


def traces(picture, shadow, subject):
    """The step in colour across the shadow's edge, in levels, and the ratio of fine contrast inside it to outside."""
    clear, picture = distance_to(subject) > 4, picture.astype(np.float32)
    inside = clear & (distance_to(~shadow) > 3)
    outside = clear & (distance_to(shadow) > 4) & (distance_to(shadow) < 20)
    detail = np.abs(picture - cv2.GaussianBlur(picture, (0, 0), 1.5)) + 0.3
    step = np.abs(picture[inside].mean(axis=0) - picture[outside].mean(axis=0)).max()
    return step, detail[inside].mean() / detail[outside].mean()


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("noisy-sand.png", (0.2, 0.90)),
        ("black-shadow.jpg", (4.1, 0.99)),
        ("product-on-white.png", (0.4, 0.89)),
        ("scene.jpg", (3.8, 0.80)),
    ],
)
def test_hard_scenes_keep_their_stored_scores(remover, name, stored):
    photo = read(name)
    result = remover.predict(photo, SubjectMask(SUBJECT))
    step, grain = traces(result.image, SHADOW, SUBJECT)
    assert traces(photo, SHADOW, SUBJECT)[0] > 40 and step < 5 and 0.75 < grain < 1.25
    assert step == pytest.approx(stored[0], abs=0.7) and grain == pytest.approx(stored[1], abs=0.05)
    assert np.array_equal(result.image[SUBJECT], photo[SUBJECT])


def test_a_loose_brush_removes_the_shadow_and_lightens_nothing_around_it(remover):
    photo, brushed = read("noisy-sand.png"), (distance_to(SHADOW) < 8) & ~SUBJECT
    result = remover.predict(photo, ShadowMask(brushed)).image
    around = brushed & (distance_to(SHADOW) > 4)
    assert traces(result, SHADOW, SUBJECT)[0] < 4 and abs(result[around].mean() - photo[around].mean()) < 2


@pytest.mark.parametrize("level", [240, 0])
def test_a_mask_that_leaves_no_lit_ground_changes_nothing_and_says_so(remover, level):
    photo = np.full((96, 128, 3), level, np.uint8)
    for mask in (np.ones((96, 128), bool), box(30, 30, 70, 70, 96, 128)):
        result = remover.predict(photo, ShadowMask(mask))
        assert np.array_equal(result.image, photo) and not result.found and kinds(result) == ["no_lit_ground"]


def test_finishing_darkens_nothing_whatever_the_network_answers():
    assert (finished(sand(), sand() // np.uint8(1 + 2 * DISC[..., None])) >= sand()).all()


@pytest.mark.parametrize("noise", [0, 4])
def test_a_black_picture_has_no_shadows(remover, noise):
    photo = np.random.default_rng(0).integers(0, noise + 1, (240, 320, 3), np.uint8)
    result = remover.predict(photo, AllShadows())
    assert np.array_equal(result.image, photo) and not result.found


def test_a_dim_photo_loses_only_its_shadow(remover):
    photo, rest = read("scene.jpg") // 8, distance_to(SHADOW) > 20
    result = remover.predict(photo, AllShadows()).image
    assert np.array_equal(result[rest], photo[rest])
    assert traces(result, SHADOW, SUBJECT)[0] < 1.5 < 10 < traces(photo, SHADOW, SUBJECT)[0]


@pytest.mark.parametrize("wrong", [{"fields": ()}, {"closer": (0,)}, {"unasked": 2}, {"close_size": 0}])
def test_a_setting_out_of_range_is_named(wrong):
    with pytest.raises(InputError, match=f"Settings.{next(iter(wrong))}"):
        Settings(**wrong)


def with_segmenter(remover, monkeypatch, answer):
    monkeypatch.setattr(remover, "segmenter", SimpleNamespace(read=lambda photo: lambda *_: answer))


def test_a_dot_on_the_ground_or_on_a_shadow_changes_nothing_and_says_so(remover, monkeypatch):
    photo = read("scene.jpg")
    on_ground = remover.predict(photo, Dot(400, 60))
    with_segmenter(remover, monkeypatch, SHADOW)
    for result, kind in ((on_ground, "on_background"), (remover.predict(photo, Dot(300, 275)), "on_shadow")):
        assert np.array_equal(result.image, photo) and not result.subject.any() and len(result.missed) == 1
        assert kinds(result) == [kind]


def test_a_fall_back_from_the_segmenter_is_said(remover, monkeypatch):
    with_segmenter(remover, monkeypatch, None)
    result = remover.predict(read("scene.jpg"), Dot(175, 200))
    assert result.notices == ("The segmenter found no subject for the dot at 175,200, so a rougher guess was used.",)
    assert not result.missed
    [notice] = pickle.loads(pickle.dumps(result.notices))
    assert (notice.kind, notice.prompt) == ("not_segmented", Dot(175, 200))
    assert (result.mask[SHADOW] >= 0.5).mean() > 0.9


def offer(height, score, stability):
    """A candidate of that many rows. One of 100 rows fills the picture."""
    return Candidate(
        box(0, 0, 100, 100, 100, 100) if height == 100 else box(40, 10, 50, 10 + height, 100, 100), score, stability
    )


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [
        ([(10, 0.85, 0.93), (40, 0.2, 0.72)], [(42, 0.1, 0.9)], 40),  # A shirt, and the person.
        ([(10, 0.95, 0.95), (40, 0.3, 0.85)], [(42, 0.9, 0.9)], 42),
        ([(5, 0.97, 0.97), (40, 0.03, 0.34)], [(60, 0.94, 0.93)], 60),  # A badge, and at second asking its wearer.
        ([(20, 0.92, 0.94), (50, 0.3, 0.7)], [(50, 0.86, 0.94)], 20),  # A subject, and the subject with its shadow.
        ([(20, 0.95, 0.95), (100, 0.99, 0.99)], None, 20),  # A clear object on the ground needs no second asking.
    ],
)
def test_the_whole_subject_is_chosen_from_the_segmenters_answers(first, second, rows):
    def ask(points):
        return [offer(*each) for each in (first if len(points) == 1 else second)]

    assert whole_subject(ask, np.array([[45.0, 12.0]])).mask.any(axis=1).sum() == rows


def test_a_patch_of_the_ground_is_no_subject():
    with pytest.raises(OnBackground):
        whole_subject(lambda _: [offer(20, 0.5, 0.3), offer(100, 0.99, 0.99)], np.array([[45.0, 12.0]]))
    assert whole_subject(lambda _: [offer(0, 0.9, 0.9)], np.array([[45.0, 12.0]])) is None


@pytest.mark.parametrize(
    ("beyond", "light", "claimed", "goes"),
    [
        (box(60, 45, 100, 55, 100, 160), 0.3, 0.4, True),  # The head of a long shadow.
        (box(60, 45, 100, 55, 100, 160), 0.3, 0.02, False),  # A neighbour's shadow.
        (box(60, 0, 160, 100, 100, 160), 0.15, 0.6, False),  # A building's shade, which the network half believes in.
    ],
)
def test_shade_beside_a_shadow_joins_it_or_leaves_as_a_whole(beyond, light, claimed, goes):
    shadow, nothing = box(20, 45, 60, 55, 100, 160), np.zeros((100, 160), bool)
    picture = np.select([shadow, beyond], [0.3, light], 0.8).astype(np.float32)[..., None].repeat(3, axis=2)
    maps = Maps(*np.float32([shadow + claimed * beyond, shadow | beyond, nothing]))
    mask = settled(picture, maps, maps, nothing) >= 0.5
    assert mask[shadow].all() and mask[:, 65:][beyond[:, 65:]].mean() == pytest.approx(float(goes), abs=0.02)


def test_the_view_widens_for_a_shadow_that_leaves_it(remover):
    subject, shadow = box(100, 100, 110, 140, 400, 400), box(111, 135, 200, 141, 400, 400)
    photo = np.float32(np.dstack([shadow, shadow, subject]))  # It shows its own answer, to a network that reads it off.
    oracle = SimpleNamespace(locate=lambda picture, *_: Maps(*picture.transpose(2, 0, 1)))
    found = Locator(oracle, remover.weights.usage, Settings(complete=False), photo).find([SubjectMask(subject)]).shadow
    assert (found.view.carried(found.mask, View(0, 0, 400, 400, 400, 400))[shadow] >= 0.5).mean() > 0.9


def test_the_mirror_image_is_asked_with_the_mirrored_prompt(remover):
    picture = np.float32(read("scene.jpg")[::3, ::3] / 255)
    mirrored = remover.network.locate(picture, [Dot(58, 66)], mirrored=True).shadow
    of_the_mirror_image = remover.network.locate(picture[:, ::-1], [Dot(159 - 58, 66)]).shadow
    assert mirrored.max() > 0.5
    np.testing.assert_allclose(mirrored, of_the_mirror_image[:, ::-1], atol=1e-3)


DISC = cv2.circle(np.zeros((512, 512), np.uint8), (250, 260), 130, 1, cv2.FILLED) > 0
NOTHING = np.zeros_like(DISC)


def sand(deviation=8):
    return np.random.default_rng(0).normal(170, deviation, (512, 512, 1)).repeat(3, axis=2).round().astype(np.uint8)


def perfect(photo, lit, shadow=DISC, side=128):
    """The right answer at a smaller size, so that any error is the finishing's own."""
    view = View(0, 0, *shadow.shape, side, side)
    return Relit(view, view.picture(photo), view.picture(lit), view.mask(shadow), view.mask(shadow & False))


def finished(photo, lit, shadow=DISC, side=128, **settings):
    result, patch = photo.copy(), finish(perfect(photo, lit, shadow, side), photo, None, False, Settings(**settings))
    result[patch.place] = patch.pixels
    return result


@pytest.mark.parametrize("side", [64, 128])
def test_finishing_keeps_the_grounds_own_texture_and_leaves_no_outline(side):
    lit = sand()
    photo, edge = shaded(lit, DISC), (distance_to(DISC) < 3) & (distance_to(~DISC) < 3)
    result, small = finished(photo, lit, side=side), perfect(photo, lit, side=side)
    bilinear = photo * cv2.resize(small.after / small.before, (512, 512))
    assert np.corrcoef(result[200:300, 200:300].ravel(), lit[200:300, 200:300].ravel())[0, 1] > 0.98
    assert np.square(result - lit.astype(float)).mean() < np.square(bilinear - lit).mean() / 2
    assert np.abs(cv2.blur(result - lit.astype(np.float32), (5, 5))[edge]).mean() < 2
    assert result[edge].std() == pytest.approx(8, rel=0.2)


def test_the_noise_that_brightening_multiplies_is_taken_out_and_a_line_stays():
    lit = sand(3)
    lit[258:261] = 110
    noise = np.random.default_rng(1).normal(0, 3, lit.shape)
    photo = np.where(DISC[..., None], lit / 4 + noise, lit).round().astype(np.uint8)
    beside = np.s_[170:240, 200:300]
    assert finished(photo, lit, match_grain=False)[beside].std() > 9
    result = finished(photo, lit)
    assert result[beside].std() < 4.5
    line = cv2.blur(result[259:260, 100:400].mean(axis=2), (9, 1))
    assert np.median(line) < 130 and line.max() < 155  # It is fainter where the shadow's edge crossed it.


def test_a_joint_that_the_network_fades_keeps_its_depth():
    lit, faded = sand(2), sand(2)
    lit[256:264] = faded[256:264] = 70
    faded[256:264][DISC[256:264]] = 130
    photo, joint = shaded(lit, DISC), np.s_[258:262, 150:350]
    assert finished(photo, faded, keep_lines=False)[joint].mean() > 110
    assert finished(photo, faded)[joint].mean() < 90  # Of the 100 levels that it lies below the ground, 80 remain.


def test_a_black_shadow_borrows_texture():
    lit = sand()
    photo = lit * ~DISC[..., None]
    assert traces(finished(photo, lit, borrow=False), DISC, NOTHING)[1] < 0.3
    assert traces(finished(photo, lit), DISC, NOTHING)[1] == pytest.approx(1, abs=0.15)


def test_a_shadow_of_many_megapixels_has_no_seam_in_any_row():
    shadow = box(100, 100, 2300, 2300, 2400, 2400)
    lit = np.random.default_rng(0).normal(170, 8, (2400, 2400, 1)).round().astype(np.uint8).repeat(3, axis=2)
    error = (finished(shaded(lit, shadow), lit, shadow, side=300) - np.float32(lit))[200:2200, 200:2200]
    assert np.abs(error).mean(axis=(1, 2)).max() < np.abs(error).mean() + 0.2 < 1


def test_a_cast_goes_but_other_ground_stays():
    lit = sand(2)
    lit[:, 330:] = (40, 90, 200)
    relit = perfect(shaded(lit, DISC), lit)
    assert np.abs(evened(relit).after - relit.after)[50:80, 45:75].max() < 1 / 255
    tinted = replace(relit, after=relit.after + relit.mask[..., None] * np.float32([0.04, 0, -0.04]))
    assert np.abs(evened(tinted).after - relit.after)[50:80, 45:75].mean() < 0.08 / 3 / 3  # A third of it.
