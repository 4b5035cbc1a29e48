"""The stages of `ShadowRemover`: choosing the subject, locating its shadow, and finishing at full resolution."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import ROOT, box, shaded
from PIL import Image

from pacsrnet import Add, AllShadows, Dot, InputError, Keep, Settings, ShadowDot, ShadowMask, SubjectMask, Subtract
from pacsrnet.inference.finish.patch import finish
from pacsrnet.inference.finish.relight import Relit
from pacsrnet.inference.finish.traces import evened
from pacsrnet.inference.locate.extent import apart_from_shade, completed
from pacsrnet.inference.locate.locator import Locator, Shadow
from pacsrnet.inference.locate.segmenter import Outline
from pacsrnet.inference.network import Maps, Network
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
        ("product-on-white.png", (0.1, 1.01)),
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


def with_segmenter(remover, monkeypatch, *masks):
    """It answers with those of the masks that lie under the first point."""
    height, width = masks[0].shape
    view = View(0, 0, width, height, width, height)

    def ask(points):
        x, y = points[0].astype(int)
        return [
            Outline(view, np.float32(mask * 20 - 10)) for mask in [m for m in masks if m[y, x]] or [masks[0] & False]
        ]

    monkeypatch.setattr(remover, "segmenter", SimpleNamespace(read=lambda photo: ask))


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_a_dot_on_the_ground_or_on_a_shadow_changes_nothing_and_says_so(remover, monkeypatch):
    photo = read("scene.jpg")
    on_ground = remover.predict(photo, Dot(400, 60))
    with_segmenter(remover, monkeypatch, SHADOW)
    for result, kind in ((on_ground, "on_background"), (remover.predict(photo, Dot(300, 275)), "on_shadow")):
        assert np.array_equal(result.image, photo) and not result.subject.any() and len(result.missed) == 1
        assert kinds(result) == [kind]


def test_a_fall_back_from_the_segmenter_is_said(remover, monkeypatch):
    with_segmenter(remover, monkeypatch, SHADOW)
    result = remover.predict(read("scene.jpg"), Dot(175, 200))
    assert result.notices == ("The segmenter found no subject for the dot at 175,200, so a rougher guess was used.",)
    assert not result.missed
    [notice] = pickle.loads(pickle.dumps(result.notices))
    assert (notice.kind, notice.prompt) == ("not_segmented", Dot(175, 200))
    assert (result.mask[SHADOW] >= 0.5).mean() > 0.9


TOP = SUBJECT & (np.indices(SUBJECT.shape)[0] < 205)


def test_the_answer_with_the_firmest_shadow_is_the_subject(remover, monkeypatch):
    with_segmenter(remover, monkeypatch, TOP, SUBJECT, SUBJECT | SHADOW)
    session = remover.open(read("scene.jpg"))
    assert np.array_equal(session.select(Dot(175, 200)), SUBJECT)
    result = session.predict(Dot(175, 200))
    assert iou(result.mask > 0.5, SHADOW) > 0.8 and result.confidence > 0.7 and not result.notices
    assert np.array_equal(result.image[result.subject], read("scene.jpg")[result.subject])


def test_a_subject_that_the_frame_cuts_is_one_and_a_slab_is_not(remover, monkeypatch):
    y, x = np.nonzero(SUBJECT)
    cut = np.s_[y.min() + 15 :, x.min() + 5 :]
    with_segmenter(remover, monkeypatch, SUBJECT[cut])
    assert remover.predict(read("scene.jpg")[cut], Dot.exact(SUBJECT[cut])).found
    slab = box(100, 100, 200, 160, 300, 300)
    paving = np.uint8(170 - 90 * (~slab & (distance_to(slab) < 2)))[..., None].repeat(3, axis=2)
    with_segmenter(remover, monkeypatch, slab)
    assert kinds(remover.predict(paving, Dot(150, 130))) == ["on_background"]


def test_a_part_is_added_and_subtracted(remover, monkeypatch):
    rest, (x, y) = SUBJECT & ~TOP, Dot.exact(SUBJECT & ~TOP).points[0]
    with_segmenter(remover, monkeypatch, TOP, rest)
    session, added = remover.open(read("scene.jpg")), [Dot(175, 200), Add(x, y)]
    assert np.array_equal(session.select(added), SUBJECT)
    assert not (less := session.select([*added, Subtract(x, y)]))[rest].any() and iou(less, TOP) > 0.9
    [notice] = session.predict([*added, Add(x, y)]).notices
    assert (notice.kind, notice.place) == ("no_change", (x, y))
    with pytest.raises(InputError, match="needs a dot or line before it"):
        session.predict(Add(x, y))


def test_a_second_click_and_a_shadow_dot_on_lit_ground_change_nothing(remover, monkeypatch):
    with_segmenter(remover, monkeypatch, SUBJECT)
    session = remover.open(read("scene.jpg"))
    once = session.predict(Dot(175, 200)).image
    for again in (Dot(175, 210), SubjectMask(SUBJECT), ShadowDot(400, 60), ShadowDot(120, 320), ShadowDot(300, 275)):
        result = session.predict([Dot(175, 200), again])
        assert np.array_equal(result.image, once) and result.missed == (again,)


@pytest.mark.parametrize(("confidence", "changes"), [(0.3, False), (0.9, True)])
def test_a_shadow_dot_on_relit_ground_takes_only_a_firm_leftover(remover, monkeypatch, confidence, changes):
    """A vague answer there is some shade nearby, such as a courtyard's."""
    session, right = remover.open(read("scene.jpg")), SHADOW & (np.indices(SHADOW.shape)[1] > 300)
    first = ShadowMask(SHADOW & ~right)
    once, view = session.predict(first).image, View(0, 0, *SHADOW.shape[::-1], *SHADOW.shape[::-1])
    monkeypatch.setattr(Locator, "_under", lambda *_: Shadow(view, np.float32(right), (), confidence))
    result = session.predict([first, ShadowDot.exact(SHADOW & ~right)])
    assert (result.image != once).any() == changes and kinds(result) == ["no_change"] * (not changes)


def test_a_selected_subject_stays_through_earlier_and_later_steps(remover):
    photo, part = read("scene.jpg"), SHADOW & (np.indices(SHADOW.shape)[1] > 300)
    session, subject = remover.open(photo), SubjectMask(part)
    assert (session.predict(AllShadows()).image[part] != photo[part]).mean() > 0.9
    for prompts in ([AllShadows(), subject], [subject, AllShadows()]):
        assert np.array_equal(session.predict(prompts).image[part], photo[part])
    assert (session.predict([Keep(part), AllShadows()]).image[part] == photo[part]).all()


@pytest.mark.parametrize("vague", [False, True])
def test_a_very_loose_brush_finds_the_shadow_inside_it(remover, monkeypatch, vague):
    if vague:
        monkeypatch.setattr(
            Network, "locate", lambda _, picture, *__: Maps(*np.full((3, *picture.shape[:2]), 0.4, "f"))
        )
    session, stroke = remover.open(read("scene.jpg")), (distance_to(SHADOW) < 35) & ~(SUBJECT & vague)
    exact, loose = (np.float32(session.predict(ShadowMask(mask)).image) for mask in (SHADOW, stroke))
    assert np.abs(loose - exact)[stroke].mean() < np.abs(session.photo.pixels - exact)[stroke].mean() / 4


def test_an_unsteady_selection_is_doubtful(remover, monkeypatch):
    shaky = Outline(View(0, 0, *SUBJECT.shape[::-1], *SUBJECT.shape[::-1]), np.float32(SUBJECT - 0.5), stability=0.3)
    monkeypatch.setattr(remover, "segmenter", SimpleNamespace(read=lambda photo: lambda points: [shaky]))
    result = remover.predict(read("scene.jpg"), Dot(175, 200))
    assert result.found and result.confidence == 0.3 and kinds(result) == ["doubtful"] and not result.missed


def test_shadow_that_an_outline_takes_in_leaves_no_dark_rim(remover, monkeypatch):
    with_segmenter(remover, monkeypatch, wide := distance_to(SUBJECT) < 1.5)
    photo, rim = read("scene.jpg"), wide & ~SUBJECT & SHADOW
    result, exact = (remover.predict(photo, each).image[rim].mean() for each in (Dot(175, 200), SubjectMask(SUBJECT)))
    assert result - photo[rim].mean() > 0.6 * (exact - photo[rim].mean()) > 5


@pytest.mark.parametrize(
    ("beyond", "width", "claimed", "goes"),
    [
        (box(60, 45, 100, 55, 100, 160), 15, 0.3, True),  # The head of a long shadow.
        (box(60, 45, 100, 55, 100, 160), 15, 0.02, False),  # A neighbour's shadow.
        (box(60, 0, 160, 100, 100, 160), 15, 0.6, False),  # A building's shade, which the network half believes in.
        (box(60, 15, 130, 85, 100, 160), 40, 0.6, True),  # That of a stout body on thin legs.
    ],
)
def test_shade_beside_a_shadow_joins_it_or_leaves_as_a_whole(beyond, width, claimed, goes):
    shadow, nothing = box(20, 45, 60, 55, 100, 160), np.zeros((100, 160), bool)
    picture = np.select([shadow, beyond], [0.3, 0.15], 0.8).astype(np.float32)[..., None].repeat(3, axis=2)
    maps = Maps(*np.float32([shadow + claimed * beyond, shadow | beyond, nothing]))
    mask = (
        completed(maps) * apart_from_shade(picture, completed(maps), maps.shadow, box(0, 0, width, 90, 100, 160)) >= 0.5
    )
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
    result, patch = (
        photo.copy(),
        finish(perfect(photo, lit, shadow, side), photo, shadow & False, False, Settings(**settings)),
    )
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
