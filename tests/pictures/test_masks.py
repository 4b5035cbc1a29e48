"""Masks as people draw and save them."""

import io

import cv2
import numpy as np
import pytest
from helpers import ROOT, box, ground, save, shaded
from PIL import Image

from pacsrnet import InputError, Keep, ShadowMask, SubjectMask
from pacsrnet.pictures.decoding import mask_of, read_photo
from pacsrnet.pictures.plain import read_mask

PHOTO = np.array(Image.open(ROOT / "tests/files/scene.jpg"))
SHADOW = np.array(Image.open(ROOT / "tests/files/scene-shadow.png")) > 0
BLACK, WHITE, RED, BLUE = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 60, 255)


def drawn(paint, background, mask=SHADOW):
    return np.where(mask[..., None], paint, background).astype(np.uint8)


def with_alpha(pixels, alpha):
    return np.dstack([pixels, alpha]).astype(np.uint8)


def as_jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=80)
    return np.array(Image.open(file))


def one_pixel(alpha):
    return with_alpha(drawn(WHITE, BLACK), np.where(box(0, 0, 1, 1, *SHADOW.shape), alpha, 255))


def checked(prompt, photo=PHOTO):
    """What the prompt's mask marks, and which part that is if it is not the usual one."""
    return mask_of(read_photo(photo), prompt.mask, "The mask", prompt.marks, shadow=prompt.on == "shadow")


def forms(mask):
    """Ways to save a mask that mean one thing, whatever its extent."""
    overlap = mask & (np.arange(mask.shape[1]) % 5 == 0)
    return {
        "red on black": drawn(RED, BLACK, mask),
        "blue on black": drawn(BLUE, BLACK, mask),
        "red on white": drawn(RED, WHITE, mask),
        "yellow on white": drawn((255, 255, 0), WHITE, mask),
        "40% red on white": drawn((255, 153, 153), WHITE, mask),
        "blue on grey": drawn(BLUE, (128, 128, 128), mask),
        "red on the photo": drawn(RED, PHOTO, mask),
        "40% red on the photo": drawn(0.6 * PHOTO + 0.4 * np.array(RED), PHOTO, mask),
        "red on a layer": with_alpha(drawn(RED, BLACK, mask), mask * 255),
        "white on a layer": with_alpha(drawn(WHITE, WHITE, mask), mask * 255),
        "black on a layer": with_alpha(drawn(BLACK, BLACK, mask), mask * 255),
        "grey and alpha": with_alpha(drawn([255], [0], mask), mask * 255),
        "40% brush on a layer": with_alpha(drawn(RED, RED, mask), mask * 100),
        "two colours on a layer": with_alpha(drawn(BLUE, RED, overlap), mask * 255),
        "booleans": mask,
        "0 and 1": mask.astype(np.uint8),
        "floats": mask * 0.9,
    }


def two_way_forms(mask):
    """Ways whose marked part, named first, could be the background if it lines the frame."""
    return {
        "white on black": drawn(WHITE, BLACK, mask),
        "white in grey levels": mask * np.uint8(255),
        "white in 16 bits": mask * np.uint16(65535),
        "white at 40%": drawn([102], [0], mask),
        "white, opaque": with_alpha(drawn(WHITE, BLACK, mask), np.full(mask.shape, 255)),
        "opaque part of the photo": with_alpha(PHOTO, mask * 255),
    }


BOX = box(200, 230, 420, 330, *SHADOW.shape)
EXTENTS = {"a shadow": SHADOW, "all but a box": ~BOX, "over half": box(0, 0, 300, 360, *SHADOW.shape)}
EXTENTS["half"] = box(0, 0, 240, 360, *SHADOW.shape)
SMALL = two_way_forms(SHADOW) | {
    "white on the photo": drawn(WHITE, PHOTO),
    "black on the photo": drawn(BLACK, PHOTO),
    "overlapping 40% strokes": drawn([163], drawn([102], [0]), SHADOW & (np.arange(SHADOW.shape[1]) % 5 == 0)),
    "one pixel of alpha 254": one_pixel(254),
    "one pixel of alpha 0": one_pixel(0),
    "a transparent margin": with_alpha(drawn(WHITE, BLACK), box(4, 4, 476, 356, *SHADOW.shape) * 255),
    "0 and 1, opaque": with_alpha(drawn([1] * 3, BLACK), np.full(SHADOW.shape, 255)),
}


@pytest.mark.parametrize("extent", EXTENTS)
@pytest.mark.parametrize("form", forms(SHADOW))
def test_paint_marks_whatever_its_extent(form, extent):
    pixels = forms(EXTENTS[extent])[form]
    for kind in (Keep, SubjectMask, ShadowMask):
        marked, unusual = checked(kind(pixels))
        assert np.array_equal(marked, EXTENTS[extent]) and not unusual
    if pixels.ndim == 3:
        assert np.array_equal(read_mask(save("mask.png", pixels), PHOTO), EXTENTS[extent])


@pytest.mark.parametrize("form", SMALL)
def test_an_everyday_mask_is_read_as_the_clean_one(form):
    for kind in (Keep, ShadowMask):
        marked, unusual = checked(kind(SMALL[form]))
        assert np.array_equal(marked, SHADOW) and not unusual


@pytest.mark.parametrize("form", two_way_forms(BOX))
def test_all_but_a_box_is_refused_until_the_user_says_which_part_marks(form):
    pixels = two_way_forms(~BOX)[form]
    usual, other = ("white", "black") if form.startswith("white") else ("opaque", "transparent")
    for kind in (Keep, SubjectMask):
        with pytest.raises(InputError, match=f"two ways.*--marks {usual} or --marks {other}"):
            checked(kind(pixels))
        assert np.array_equal(checked(kind(pixels, marks=usual))[0], ~BOX)
        assert np.array_equal(checked(kind(pixels, marks=other))[0], BOX)


def test_the_command_takes_marks_for_the_mask_before_it(cli):
    words = ["remove", save("in.png", PHOTO), "--shadow-mask", save("shadow.png", SHADOW), "--keep"]
    left = box(0, 0, 300, 360, *SHADOW.shape) & BOX
    cli(*words, save("keep.png", ~left), "-o", "out.png").refused("keep.png can be read two ways", "--marks white")
    cli(*words, "keep.png", "-o", "out.png", "--marks", "white").ok()
    result = np.array(Image.open("out.png"))
    assert np.array_equal(result[~left], PHOTO[~left]) and result[left & SHADOW].mean() > 1.3 * PHOTO[SHADOW].mean()
    cli("remove", "in.png", "--marks", "white", "--keep", "keep.png", "-o", "b.png").refused("after the mask")


def test_a_wrong_value_of_marks_is_named(remover):
    with pytest.raises(InputError, match=r"'whte'. Did you mean 'white'"):
        remover.predict(PHOTO, ShadowMask(SHADOW, marks="whte"))


@pytest.mark.parametrize(
    ("pixels", "part"),
    [
        (drawn(BLACK, WHITE), "black"),
        (drawn([153], [255]), "black"),
        (~SHADOW * np.uint16(65535), "black"),
        (with_alpha(PHOTO, ~SHADOW * 255), "transparent"),
    ],
)
def test_the_photo_settles_a_shadow_in_black_on_white_and_that_is_said(remover, pixels, part):
    assert np.array_equal(checked(ShadowMask(pixels))[0], SHADOW)
    [notice] = remover.predict(PHOTO, ShadowMask(pixels)).notices
    assert notice.kind == "mask_inverted" and f"with its {part} part as the shadow" in notice


@pytest.mark.parametrize("shadow", [~box(60, 0, 120, 70, 90, 120), box(0, 0, 90, 90, 90, 120)])
def test_the_photo_tells_a_huge_shadow_from_a_white_background(shadow):
    marked, unusual = checked(ShadowMask(shadow * np.uint8(255)), shaded(ground(1, 90, 120), shadow))
    assert np.array_equal(marked, shadow) and not unusual


def test_black_on_white_that_the_photo_does_not_settle_is_refused():
    mask = save("mask.png", ~box(330, 30, 450, 100, *SHADOW.shape))
    with pytest.raises(InputError, match="--marks white or --marks black"):
        checked(ShadowMask(mask))


def test_a_data_sets_black_on_white_subject_is_read_and_a_half_white_one_refused():
    assert np.array_equal(read_mask(save("mask.png", ~BOX), PHOTO), BOX)
    with pytest.raises(InputError, match=r"half.png can be read two ways.*in red"):
        read_mask(save("half.png", EXTENTS["over half"]), PHOTO)


@pytest.mark.parametrize("extent", ["a shadow", "all but a box"])
@pytest.mark.parametrize("form", list(forms(SHADOW))[:7])
def test_a_mask_saved_as_jpeg_differs_only_at_its_edge(form, extent):
    mask = EXTENTS[extent]
    edge = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)) > 0
    assert np.array_equal(checked(Keep(as_jpeg(forms(mask)[form])))[0][~edge], mask[~edge])


def test_a_soft_mask_is_cut_at_half():
    soft = cv2.GaussianBlur(SHADOW * np.uint8(255), (0, 0), 5)
    for pixels in (soft, soft[..., None] * np.uint8([1, 0, 0]), with_alpha(np.dstack([soft] * 3), soft)):
        assert np.array_equal(checked(Keep(pixels))[0], soft >= 128)


def test_a_photo_on_white_is_not_taken_for_its_own_mask():
    product = drawn(ground(0, *SHADOW.shape) // 2, WHITE, box(20, 20, 120, 120, *SHADOW.shape))
    photo = shaded(product, SHADOW)
    for mask in (drawn(BLACK, WHITE), drawn(RED, WHITE), drawn(RED, photo)):
        assert np.array_equal(checked(ShadowMask(mask), photo)[0], SHADOW)


@pytest.mark.parametrize(
    "pixels",
    [
        ground(0, *SHADOW.shape),
        ground(0, *SHADOW.shape)[..., 0],
        drawn(RED, BLUE),
        drawn(PHOTO, BLACK, BOX),
        drawn(RED, cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)[..., None]),
    ],
    ids=["a photo", "a grey photo", "two colours", "a cut-out on black", "paint on a grey copy"],
)
def test_what_the_rule_does_not_cover_is_refused_with_how_to_save_it(pixels):
    with pytest.raises(InputError, match=r"is not paint on a plain background. Save the marked part in red"):
        checked(Keep(pixels))


def test_noise_is_no_paint():
    for pixels in (np.random.default_rng(0).integers(6, size=SHADOW.shape, dtype=np.uint8), PHOTO, as_jpeg(PHOTO)):
        with pytest.raises(InputError, match="is empty"):
            checked(Keep(pixels))


def test_a_speck_of_paint_on_a_large_mask_is_found():
    speck = box(1001, 1001, 1005, 1005, 1500, 2000)
    for pixels in (
        drawn(RED, WHITE, speck),
        with_alpha(drawn(WHITE, BLACK, speck), ~box(0, 0, 1, 1, 1500, 2000) * 255),
    ):
        assert np.array_equal(read_mask(save("mask.png", pixels)), speck)


def test_paint_on_a_copy_of_a_transparent_photo_is_told_from_its_transparency():
    opaque = box(20, 20, 460, 350, *SHADOW.shape)
    photo, mask = with_alpha(PHOTO, opaque * 255), with_alpha(drawn(RED, PHOTO), opaque * 255)
    assert np.array_equal(checked(ShadowMask(mask), photo)[0], SHADOW & opaque)
