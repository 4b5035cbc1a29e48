import itertools

import numpy as np
import pytest
from helpers import box
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from pacsrnet import AllShadows, Dot, InputError, Line, ShadowDot
from pacsrnet.pictures.masks import reading
from pacsrnet.pictures.view import View
from pacsrnet.prompts import encode as channels
from pacsrnet.prompts.encode import encode, marked
from pacsrnet.prompts.geometry import deepest_path, deepest_point, largest_part
from pacsrnet.prompts.kinds import KINDS, exact_prompt


def blob(seed, shape=(20, 26)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return field >= np.quantile(field, 0.6)


def depth(mask):
    return ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]


@given(st.integers(0, 10**6))
def test_the_dot_is_the_deepest_point_of_the_largest_part(seed):
    mask = blob(seed)
    x, y = deepest_point(mask)
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    assert (labels == labels[y, x]).sum() == np.bincount(labels[mask]).max()
    assert depth(mask)[y, x] == pytest.approx(depth(labels == labels[y, x]).max())


@given(st.integers(0, 10**6))
def test_the_line_is_the_best_of_all_connected_paths_inside_the_mask(seed):
    mask = largest_part(blob(seed, (6, 5)))
    path = deepest_path(mask)
    assert mask[path[:, 1], path[:, 0]].all()
    assert np.abs(np.diff(path, axis=0)).max(initial=1) == 1
    rows, columns = np.ptp(np.argwhere(mask), axis=0)
    field, best = np.pad(depth(mask).T if columns > rows else depth(mask), 7), 0
    for start, turns in itertools.product(np.argwhere(field), itertools.product((-1, 0, 1), repeat=5)):
        values = field[start[0] + np.arange(6), start[1] + np.cumsum((0, *turns))]
        best = max(best, (values * np.cumprod(values > 0)).sum())
    assert depth(mask)[path[:, 1], path[:, 0]].sum() == pytest.approx(best, rel=1e-5)


@given(st.integers(0, 10**6))
def test_a_hand_puts_its_dot_on_the_subject(seed):
    dot = Dot.by_hand(blob(seed), np.random.default_rng(seed))
    assert blob(seed)[dot.y, dot.x]


@pytest.mark.parametrize("kind", ["dot", "line", "subject", "shadow_dot"])
def test_a_single_pixel_can_be_prompted(kind):
    for seed in range(10):
        assert encode([KINDS[kind].by_hand(box(0, 0, 1, 1), np.random.default_rng(seed))], 32, 40)[:4].any()


def test_the_fields_point_away_from_the_mark_with_x_first():
    planes = encode([Dot(30, 10)], 32, 40)
    assert planes[Dot.plane, 10, 30] == planes[channels.NEARNESS, 10, 30] == 1
    assert planes[channels.OFFSET_X, 10, 5] < 0 < planes[channels.OFFSET_X, 10, 38]
    assert planes[channels.OFFSET_Y, 2, 30] < 0 < planes[channels.OFFSET_Y, 25, 30]


def test_an_unknown_kind_is_an_error():
    with pytest.raises(InputError, match=r"Unknown prompt kind 'lines'\. Did you mean 'line'"):
        exact_prompt("lines", blob(0))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "all_shadows"])
def test_every_kind_is_moved_marked_and_encoded_on_what_it_points_at(kind):
    prompt = exact_prompt(kind, box(20, 8, 30, 28))
    moved, expected = prompt.moved(View(10, 0, 30, 32, 90, 96)), box(30, 24, 60, 84, 96, 90)
    drawn = [marked(np.zeros((96, 90, 3), np.uint8), [moved]).any(axis=2)]
    drawn += [] if kind in ("keep", "add", "subtract") else [encode([moved], 96, 90)[prompt.plane] > 0]
    for marks in drawn:
        assert marks.any() and expected[marks].mean() > 0.9


def test_prompt_kinds_look_different():
    prompts = [Dot(5, 5), ShadowDot(5, 5), Line([(5, 5), (9, 9)]), AllShadows()]
    assert len({encode([prompt], 16, 16).tobytes() for prompt in prompts}) == 4


def test_masks_mean_the_same_however_they_were_saved():
    mask = box(3, 4, 20, 9)
    grey, nothing = mask.astype(np.uint8) * 255, np.zeros_like(mask, np.uint8)
    forms = [mask, grey, grey // 255, mask * 0.9, grey.astype(np.uint16) * 257, np.where(mask, 128, 127)]
    forms += [
        np.dstack([grey, nothing, nothing]),
        np.dstack([grey] * 3 + [nothing + 255]),
        np.dstack([nothing] * 3 + [grey]),
    ]
    for form in forms:
        assert np.array_equal(reading(form, None, "mask").marked, mask)
