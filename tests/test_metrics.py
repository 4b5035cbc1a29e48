"""The protocol against SciPy, Pillow and values worked out by hand."""

import numpy as np
import pytest
import torch
from helpers import ROOT, box, read
from PIL import Image
from scipy import ndimage

from pacsrnet.data.sample import Sample
from pacsrnet.evaluation import protocol
from pacsrnet.evaluation.evaluator import Answer, Evaluator
from pacsrnet.evaluation.metrics import BCE, PSNR, SSIM, Collateral, IoU, LabMAE
from pacsrnet.reporting.ablation import paired_difference

REAL_DATA = ROOT.parent / "shared" / "data"


def colour(*values):
    return torch.tensor(values).view(1, 3, 1, 1)


def test_colours_are_converted_under_d50():
    assert protocol.xyz(colour(0.2, 0.3, 0.4)).flatten().tolist() == pytest.approx([0.0617, 0.0679, 0.1024], abs=1e-4)
    assert protocol.lab(colour(1.0, 1, 1)).flatten().tolist() == pytest.approx([100, 0, 0], abs=0.01)
    assert protocol.lab(colour(1.0, 0, 0)).flatten().tolist() == pytest.approx([54.29, 80.81, 69.89], abs=0.02)


@pytest.mark.parametrize("size", [(20, 31), (90, 77)])
def test_resizing_is_antialiased_bicubic_with_mirrored_borders(size):
    picture = np.random.default_rng(0).random((48, 64), np.float32)
    mirrored = Image.fromarray(np.pad(picture, ((48, 48), (64, 64)), mode="symmetric"))
    expected = np.array(mirrored.resize(size[::-1], Image.BICUBIC, box=(64, 48, 128, 96)))
    np.testing.assert_allclose(protocol.resize(torch.tensor(picture), *size), expected, atol=1e-5)


def test_ssim_treats_the_picture_as_one_volume():
    a = np.random.default_rng(0).random((3, 24, 30))
    b = 0.8 * a + 0.1 * np.random.default_rng(1).random(a.shape)
    ma, mb, aa, bb, ab = (
        ndimage.gaussian_filter(x, 1.5, mode="nearest", radius=5) for x in (a, b, a * a, b * b, a * b)
    )
    expected = (
        (2 * ma * mb + 1e-4) * (2 * (ab - ma * mb) + 9e-4) / (ma**2 + mb**2 + 1e-4) / (aa + bb - ma**2 - mb**2 + 9e-4)
    )
    assert protocol.ssim(torch.tensor(a)[None].float(), torch.tensor(b)[None].float()).item() == pytest.approx(
        expected.mean(), abs=1e-5
    )


def test_psnr_is_over_the_whole_frame_a_mean_of_pictures_and_capped():
    target, shadow = torch.zeros(3, 3, 10, 10), torch.zeros(3, 1, 10, 10, dtype=torch.bool)
    shadow[:2, :, 0] = True
    metric = PSNR("shadow")
    metric.update(target + torch.tensor([0.1, 0, 0.5]).view(3, 1, 1, 1), target, shadow)
    assert metric.compute().item() == pytest.approx((30 + 100) / 2)  # The third picture has no shadow.


def test_lab_error_is_pooled_over_pixels():
    target, shadow = torch.zeros(2, 3, 2, 2), torch.ones(2, 1, 2, 2, dtype=torch.bool)
    shadow[0, 0, 1] = shadow[0, 0, 0, 1] = False
    metric = LabMAE("shadow")
    metric.update(target + torch.tensor([1.0, 0]).view(2, 1, 1, 1), target, shadow)
    assert metric.compute().item() == pytest.approx(100 / 5, abs=0.01)


def test_mask_metrics():
    predicted = torch.tensor([0.9, 0.4, 0.6, 0.1]).view(1, 1, 1, 4)
    truth, others = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1]]).bool().view(2, 1, 1, 1, 4)
    for metric, expected in ((IoU(), 1 / 3), (Collateral(), 1 / 2), (BCE(), -np.log([0.9, 0.4, 0.4, 0.9]).mean())):
        metric.update(predicted, truth, others)
        assert metric.compute().item() == pytest.approx(expected)


@pytest.mark.parametrize("kind", [PSNR, SSIM, LabMAE])
def test_neither_batch_size_nor_autocast_changes_a_score(kind):
    torch.manual_seed(0)
    inputs = (*torch.rand(2, 5, 3, 16, 16), torch.rand(5, 1, 16, 16) < torch.rand(5, 1, 1, 1))
    together, apart = kind("shadow"), kind("shadow")
    together.update(*inputs)
    with torch.autocast("cpu", torch.bfloat16):
        for part in zip(*(x.split(2) for x in inputs), strict=True):
            apart.update(*part)
    assert apart.compute().item() == pytest.approx(together.compute().item(), rel=1e-6)


def evaluated(errors, photos):
    evaluator, target = Evaluator(native=True, brief=True), np.zeros((32, 40, 3), np.uint8)
    for number, (error, photo) in enumerate(zip(errors, photos, strict=True)):
        evaluator.add(
            Answer("x", Sample(str(number), target, target, box(0, 0, 0, 0), photo=str(photo)), target + error)
        )
    return evaluator.rows["x"]


def test_intervals_match_the_standard_error_and_resample_whole_photos():
    errors = np.random.default_rng(0).integers(5, 50, 80).tolist()
    psnr = 20 * np.log10(255 / np.array(errors))
    low, high = evaluated(errors, range(80)).intervals()["all"]["psnr"]
    assert low < psnr.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * psnr.std() / 80**0.5, rel=0.15)
    assert evaluated(errors * 3, [*range(80)] * 3).intervals()["all"]["psnr"] == pytest.approx([low, high])


def test_paired_differences_use_the_t_distribution_and_need_two_seeds():
    assert paired_difference({0: 11, 1: 22, 2: 33, 3: 9}, {0: 10, 1: 20, 2: 30}) == pytest.approx(
        (2, 4.303 / 3**0.5), abs=1e-3
    )
    assert paired_difference({0: 11}, {0: 10}) == (1, None)


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the reference photos are not beside the checkout")
@pytest.mark.parametrize(
    ("data", "split", "expected"),
    [
        ("srd", "test", [(19.320, 0.8696, 45.633), (31.434, 0.9765, 3.928), (18.874, 0.8429, 13.131)]),
        ("subjects", "all", [(30.566, 0.9893, 30.920), (41.866, 0.9978, 0.077), (30.112, 0.9843, 0.620)]),
    ],
)
def test_real_inputs_score_as_in_an_independent_implementation(cli, data, split, expected):
    folder = REAL_DATA / data / ("test" if data == "srd" else "")
    inputs = folder / ("shadow" if data == "srd" else "shadow_imgs")
    cli("score", inputs, "--data", folder, "--split", split, "--json", "scores.json").ok()
    row = read("scores.json")["rows"]["input"]
    for region, values in zip(("shadow", "non_shadow", "all"), expected, strict=True):
        for name, value, tolerance in zip(("psnr", "ssim", "lab_mae"), values, (0.01, 0.0005, 0.02), strict=True):
            assert row[region][name] == pytest.approx(value, abs=tolerance), (region, name)
