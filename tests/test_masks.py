"""Masks as people draw and save them."""

import io

import cv2
import numpy as np
import pytest
from helpers import ROOT, box, ground, shaded
from PIL import Image

from pacsrnet import InputError
from pacsrnet.inference.photo import Photo
from pacsrnet.prompts.masks import binarise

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


OVERLAP = SHADOW & (np.arange(SHADOW.shape[1]) % 5 == 0)
OPAQUE = {
    "white on black": drawn(WHITE, BLACK),
    "black on white": drawn(BLACK, WHITE),
    "red on white": drawn(RED, WHITE),
    "blue on black": drawn(BLUE, BLACK),
    "white on blue": drawn(WHITE, BLUE),
    "yellow on white": drawn((255, 255, 0), WHITE),
    "40% white on black": drawn([102], [0])[..., 0],
    "40% black on white": drawn([153], [255])[..., 0],
    "red on the photo": drawn(RED, PHOTO),
    "red on a grey copy": drawn(RED, cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)[..., None]),
    "white on the photo": drawn(WHITE, PHOTO),
    "black on the photo": drawn(BLACK, PHOTO),
    "40% red on the photo": drawn(0.6 * PHOTO + 0.4 * np.array(RED), PHOTO),
}
LOSSLESS = {
    "overlapping 40% strokes": drawn([163], drawn([102], [0]), OVERLAP),
    "40% brush on a layer": with_alpha(drawn(RED, RED), SHADOW * 100),
    "black on a layer": with_alpha(drawn(BLACK, BLACK), SHADOW * 255),
    "cut out of the photo": with_alpha(PHOTO, SHADOW * 255),
    "erased from the photo": with_alpha(PHOTO, ~SHADOW * 255),
    "erased from white": with_alpha(drawn(WHITE, WHITE), ~SHADOW * 255),
    "one pixel of alpha 254": one_pixel(254),
    "one pixel of alpha 0": one_pixel(0),
    "a transparent margin": with_alpha(drawn(WHITE, BLACK), box(4, 4, 476, 356, *SHADOW.shape) * 255),
    "0 and 1, opaque": with_alpha(drawn([1] * 3, BLACK), np.full(SHADOW.shape, 255)),
    "16 bits, black on white": ~SHADOW * np.uint16(65535),
}


@pytest.mark.parametrize("shadow", [True, False])
@pytest.mark.parametrize("form", OPAQUE | LOSSLESS)
def test_an_everyday_mask_is_read_as_the_clean_one(form, shadow):
    assert np.array_equal(binarise((OPAQUE | LOSSLESS)[form], PHOTO, shadow), SHADOW)


@pytest.mark.parametrize("form", OPAQUE)
def test_a_mask_saved_as_jpeg_differs_only_at_its_edge(form):
    edge = cv2.morphologyEx(SHADOW.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)) > 0
    assert np.array_equal(binarise(as_jpeg(OPAQUE[form]), PHOTO, shadow=True)[~edge], SHADOW[~edge])


def test_a_soft_mask_is_cut_at_half():
    soft = cv2.GaussianBlur(SHADOW * np.uint8(255), (0, 0), 5)
    assert np.array_equal(binarise(soft, PHOTO, shadow=True), soft >= 128)


def test_a_photo_on_white_is_not_taken_for_its_own_mask():
    product = drawn(ground(0, *SHADOW.shape) // 2, WHITE, box(20, 20, 120, 120, *SHADOW.shape))
    photo = shaded(product, SHADOW)
    for mask in (drawn(BLACK, WHITE), drawn(RED, WHITE), drawn(RED, photo)):
        assert np.array_equal(binarise(mask, photo, shadow=True), SHADOW)


@pytest.mark.parametrize("shadow", [~box(60, 0, 120, 70, 90, 120), box(0, 0, 70, 90, 90, 120)])
def test_the_photo_tells_a_huge_shadow_from_a_white_background(shadow):
    photo = shaded(ground(1, 90, 120), shadow)
    assert np.array_equal(binarise(shadow * np.uint8(255), photo, shadow=True), shadow)
    assert np.array_equal(binarise(~shadow * np.uint8(255), photo, shadow=True), shadow)
    assert np.array_equal(binarise(drawn(RED, BLACK, shadow)), shadow)
    assert np.array_equal(binarise(shadow), shadow)


@pytest.mark.parametrize(
    ("pixels", "advice"),
    [
        (box(0, 0, 28, 32) * np.uint8(255), "can be read two ways.*in red"),
        (drawn(RED, PHOTO), "looks like a photograph.*white on plain black"),
        (PHOTO[..., 0], "looks like a photograph"),
    ],
)
def test_an_ambiguous_mask_is_refused_with_how_to_save_it(pixels, advice):
    with pytest.raises(InputError, match=f"mask.png {advice}"):
        binarise(pixels, name="mask.png")


def test_noise_is_no_paint():
    assert not binarise(np.random.default_rng(0).integers(6, size=(40, 40), dtype=np.uint8)).any()
    assert not binarise(PHOTO, PHOTO).any()
    with pytest.raises(InputError, match="paint cannot be told from other changes"):
        binarise(as_jpeg(PHOTO), PHOTO)


def test_a_speck_of_paint_on_a_large_mask_is_found():
    speck = box(1001, 1001, 1005, 1005, 1500, 2000)
    assert np.array_equal(binarise(drawn(RED, WHITE, speck)), speck)
    assert np.array_equal(binarise(with_alpha(drawn(WHITE, BLACK, speck), ~box(0, 0, 1, 1, 1500, 2000) * 255)), speck)


def test_paint_on_a_copy_of_a_transparent_photo_is_told_from_its_transparency():
    opaque = box(20, 20, 460, 350, *SHADOW.shape)
    photo = Photo.read(with_alpha(PHOTO, opaque * 255))
    assert np.array_equal(photo.read_mask(with_alpha(drawn(RED, PHOTO), opaque * 255), shadow=True), SHADOW & opaque)
