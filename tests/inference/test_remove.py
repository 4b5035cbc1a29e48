"""`ShadowRemover` and `pacsrnet remove`, with the shipped weights."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import box, ground, run, save, shaded
from PIL import Image

from pacsrnet import AllShadows, Dot, InputError, Keep, Line, ShadowDot, ShadowMask, ShadowRemover, SubjectMask
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.evaluation.methods import NetworkAlone
from pacsrnet.evaluation.scoring import score_weights
from pacsrnet.models.weights import SHIPPED
from pacsrnet.prompts.geometry import deepest_point
from pacsrnet.prompts.kinds import exact_prompt


def error(picture, sample):
    return np.square(picture.astype(float) - sample.target).mean()


def iou(result, shadow):
    return ((result.mask >= 0.5) & shadow).sum() / ((result.mask >= 0.5) | shadow).sum()


@pytest.mark.parametrize("kind", ["dot", "line", "subject", "shadow_dot", "shadow_mask"])
def test_each_prompt_removes_its_own_shadow_and_no_other(remover, scene, kind):
    for sample in scene[:2]:
        marked = sample.shadow if "shadow" in kind else sample.subjects[0]
        result = remover.predict(
            sample.image, ShadowMask(marked) if kind == "shadow_mask" else exact_prompt(kind, marked)
        )
        left = 1 / 2 if kind == "shadow_dot" else 1 / 3  # A dot on the shadow also takes the car's dark side.
        assert iou(result, sample.shadow) > 0.6 and error(result.image, sample) < left * error(sample.image, sample)
        assert (result.mask[sample.other_shadows] >= 0.5).mean() < 0.05
        assert np.array_equal(result.image[result.mask == 0], sample.image[result.mask == 0])
        assert (result.mask == 0).mean() > 0.8


def test_several_subjects_and_all_shadows(remover, scene):
    both = scene[2]
    several = remover.predict(both.image, [SubjectMask(both.subjects[0]), Dot(*deepest_point(both.subjects[1]))])
    assert iou(several, both.shadow) > 0.6
    assert iou(remover.predict(both.image, AllShadows()), both.shadow | both.other_shadows) > 0.6


def test_a_session_answers_as_separate_calls_do(remover, scene):
    first, second = (Dot(*deepest_point(subject)) for subject in scene[2].subjects)
    session = remover.open(scene[2].image)
    for prompts, strength in (([first], 1), ([first, second], 0.5), ([second], 1), ([second, first], 1)):
        assert np.array_equal(
            session.predict(prompts, strength).image, remover.predict(scene[2].image, prompts, strength).image
        )


def test_undo_and_redo_run_no_network_but_an_edited_mask_does(remover, scene, request):
    session, brushed = remover.open(scene[2].image), scene[1].shadow.copy()
    prompts = [SubjectMask(scene[0].subjects[0]), ShadowMask(brushed), Keep(box(0, 0, 160, 320, 320, 320))]
    expected, calls = session.predict(prompts).image, []
    request.addfinalizer(torch.nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)).remove)
    session.predict(prompts[:1])
    assert np.array_equal(session.predict([replace(each) for each in prompts]).image, expected) and not calls
    brushed[:5, :5] = True
    session.predict(prompts)
    assert calls


def test_keep_undoes_earlier_prompts_with_a_soft_edge_and_not_a_later_brush(remover):
    shadow, kept = box(20, 30, 140, 70, 100, 160), box(0, 0, 80, 100, 100, 160)
    photo = shaded(np.full((100, 160, 3), 200, np.uint8), shadow)
    session = remover.open(photo)
    removed, result = session.predict(ShadowMask(shadow)), session.predict([ShadowMask(shadow), Keep(kept)])
    assert np.array_equal(result.image[kept], photo[kept]) and not result.mask[kept].any()
    assert np.array_equal(result.image[:, 84:], removed.image[:, 84:])
    assert 100 < result.image[50, 80, 0] < result.image[50, 81, 0] < removed.image[50, 81, 0]
    assert np.array_equal(session.predict([Keep(kept), ShadowMask(shadow)]).image, removed.image)
    alone = session.predict(Keep(kept))
    assert np.array_equal(alone.image, photo) and not (alone.found or alone.missed or alone.notices)


def test_the_selected_subjects_are_given_back(remover, scene):
    first, second = scene[2].subjects
    result = remover.predict(scene[2].image, [SubjectMask(first), Dot(*deepest_point(second))])
    assert result.subject[first].all() and result.subject[second].mean() > 0.7
    assert (result.subject & ~first & ~second).sum() < 0.3 * second.sum()
    result.save_subject("subject.png")
    assert np.array_equal(np.array(Image.open("subject.png")) > 127, result.subject)


@pytest.mark.parametrize("prompts", [["dot", "line", "subject"], ["dot", "subject", "several"], []])
def test_weights_that_do_not_zoom_see_the_whole_photo(remover, scene, prompts):
    sample, usage = scene[2], replace(remover.weights.usage, prompts=prompts, size=160, zoom=0)
    asked = [SubjectMask(each) for each in sample.subjects] if prompts else ShadowMask(sample.shadow)
    result = ShadowRemover(replace(remover.weights, usage=usage)).predict(sample.image, asked)
    assert error(result.image, sample) < 0.7 * error(sample.image, sample)
    assert np.array_equal(result.subject, np.any(sample.subjects, axis=0) & bool(prompts))


def test_strength_softens(remover, scene):
    sample = scene[0]
    none, half, full = (remover.predict(sample.image, ShadowMask(sample.shadow), s).image for s in (0, 0.5, 1))
    assert np.array_equal(none, sample.image)
    assert np.abs(half - (none / 2 + full / 2)).max() <= 0.5


def test_arrays_of_any_type_and_shape_are_taken_and_left_unchanged(remover, scene):
    sample, prompt = scene[0], ShadowMask(scene[0].shadow)
    before, expected = sample.image.copy(), remover.predict(sample.image, prompt).image
    assert np.array_equal(sample.image, before)
    assert np.abs(remover.predict(sample.image / 255, prompt).image * 255 - expected).mean() < 0.2
    for shape in ((1, 1), (1, 300), (700, 2), (3, 40000), (33, 47)):
        image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
        for prompt in (
            Dot(0, 0),
            ShadowDot(0, 0),
            AllShadows(),
            ShadowMask(np.ones(shape)),
            SubjectMask(np.ones(shape)),
        ):
            result = remover.predict(image, prompt)
            assert result.image.shape == image.shape and result.mask.shape == shape


@pytest.mark.parametrize(
    "image", [np.zeros((3, 20, 20)), np.zeros((0, 5, 3), np.uint8), np.full((9, 9, 3), 200.0), np.zeros(5)]
)
def test_an_array_that_is_no_picture_is_refused(remover, image):
    with pytest.raises(InputError, match="A picture array must be"):
        remover.predict(image, AllShadows())


def test_bf16_scores_within_a_tenth_of_a_decibel(remover):
    method, held_out = (
        NetworkAlone(replace(remover.weights, usage=replace(remover.weights.usage, size=96, prompts=["subject"]))),
        SceneSplit("val", 12, 96).held_out(),
    )
    exact = score_weights("", method, held_out, native=True).rows
    with torch.autocast("cpu", torch.bfloat16):
        mixed = score_weights("", method, held_out, native=True).rows
    assert mixed["input"] == exact["input"] and exact["subject"]["all.psnr"] > exact["input"]["all.psnr"] + 2
    assert mixed["subject"]["all.psnr"] == pytest.approx(exact["subject"]["all.psnr"], abs=0.1)


def test_the_shipped_weights_fit_the_package():
    assert SHIPPED.stat().st_size <= 30e6


def test_the_same_call_gives_the_same_bytes_and_imports_no_training_library(cli, scene):
    words = [
        "remove",
        save("in.jpg", scene[0].image),
        "--dot={},{}".format(*deepest_point(scene[0].subjects[0])),
        "--no-segmenter",
    ]
    cli(*words, "-o", "a.jpg", "--save-mask", "mask.png").ok()
    imports = run(*words, "-o", "b.jpg", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).ok().err
    assert Path("a.jpg").read_bytes() == Path("b.jpg").read_bytes() != Path("in.jpg").read_bytes()
    assert (np.array(Image.open("mask.png"))[scene[0].shadow] > 127).mean() > 0.6
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "torch" in loaded and not loaded & {"lightning", "wandb", "albumentations", "transformers"}


def test_help_loads_nothing_heavy():
    check = (
        "import sys, pacsrnet.cli; pacsrnet.cli.parser().format_help(); print({'torch', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_finding_no_shadow_is_said(cli):
    plain = np.full((80, 80, 3), 180, np.uint8)
    assert "No shadow found in in.png" in cli("remove", save("in.png", plain), "--all", "-o", "out.png").ok().out
    assert np.array_equal(Image.open("out.png"), plain)


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        ([], "Say which shadow"),
        (["--dot", "40,5"], "40,5 is outside the picture, which is 40 wide and 32 high"),
        (["--dot=nan,5"], "outside the picture"),
        (["--line=3,3,5,-1"], "5,-1 is outside"),
        (["--dot", "5"], "X,Y"),
        (["--line", "5,5"], "X,Y,X,Y"),
        (["--subject", "empty.png"], "empty.png is empty"),
        (["--shadow-mask", "small.png"], "small.png is 8x8, but the picture is 40x32"),
        (["--subject", "absent.png"], "absent.png does not exist"),
        (["--all", "--strength", "1.5"], "from 0 to 1"),
        (["--all", "--weights", "in.png"], "not a pacsrnet weights file"),
        (["--all", "-o", "out.heic"], "Name a file that ends in"),
        (["--all", "-o", "link.png"], "never overwritten"),
        (["--all", "-o", "."], "never overwritten"),
        (["--shadow-mask", "small.png", "--save-mask", "small.png"], "never overwritten"),
        (["--all", "--save-mask", "out.png"], "Two results"),
    ],
)
def test_refusals(cli, words, fragment):
    before = save("in.png", ground(0)).read_bytes()
    save("empty.png", box(0, 0, 0, 0))
    save("small.png", box(0, 0, 4, 4, 8, 8))
    Path("link.png").symlink_to("in.png")
    cli("remove", "in.png", "-o", "out.png", "--no-segmenter", *words).refused(fragment)
    assert Path("in.png").read_bytes() == before and not Path("out.png").exists()


def test_weights_refuse_prompts_that_they_did_not_learn(remover):
    removal_only = ShadowRemover(replace(remover.weights, usage=replace(remover.weights.usage, prompts=[])))
    with pytest.raises(InputError, match=r"not trained on the 'line' prompt \(--line\). They take --shadow-mask."):
        removal_only.predict(ground(0), Line([(1, 1), (5, 5)]))
    assert removal_only.predict(ground(0), ShadowMask(box(3, 3, 9, 9))).found


def test_a_folder_finishes_past_bad_files_and_shares_no_output(cli):
    for name in ("a.png", "a.jpg", "b.tif", "unmasked.png"):
        save(f"in/{name}", shaded(ground(0), box(5, 5, 20, 20)))
    Path("in/broken.jpg").write_text("not a picture")
    for name in ("a", "b", "broken"):
        save(f"masks/{name}.png", box(5, 5, 20, 20))
    outcome = cli("remove", "in", "--shadow-mask", "masks", "-o", "out", "--save-mask", "found")
    outcome.refused("2 of 5 pictures failed", "broken.jpg", "one mask named unmasked")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.jpg", "a.png", "b.tif"]
    assert sorted(path.name for path in Path("found").iterdir()) == ["a.jpg.png", "a.png", "b.png"]
    cli("remove", "in", "--all", "-o", "in").refused("never overwritten")


def test_a_result_does_not_overwrite_its_photo(remover):
    with pytest.raises(InputError, match="never overwritten"):
        remover.predict(save("in.png", ground(0)), AllShadows()).save("./in.png")


def test_a_failed_download_says_so(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    run("remove", save("in.png", ground(0)), "--dot=5,5", "-o", "out.png", env=offline).refused(
        "download of the segmenter", "--no-segmenter"
    )


@pytest.mark.slow
def test_the_segmenter_reads_a_photo_once_and_finds_each_subject(scene, monkeypatch):
    remover, calls = ShadowRemover.from_pretrained(), []
    read = remover.segmenter.read
    monkeypatch.setattr(remover.segmenter, "read", lambda pixels: calls.append(1) or read(pixels))
    session = remover.open(scene[0].image)
    for sample in scene[:2]:
        for kind in ("dot", "line"):
            assert iou(session.predict(exact_prompt(kind, sample.subjects[0])), sample.shadow) > 0.6
    assert len(calls) == 1
