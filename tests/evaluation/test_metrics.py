"""The protocol against SciPy, Pillow and values worked out by hand."""

import numpy as np
import pytest
import torch
from helpers import ROOT, box, ground, read, shaded
from PIL import Image
from scipy import ndimage

from pacsrnet import evaluation
from pacsrnet.data.sample import Sample
from pacsrnet.evaluation import metrics
from pacsrnet.evaluation.evaluator import Answer, Evaluator
from pacsrnet.evaluation.methods import NetworkAlone, cost
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Usage, Weights
from pacsrnet.reporting.tables import paired_difference

REAL_DATA = ROOT.parent / "shared" / "data"


def colour(*values):
    return torch.tensor(values).view(1, 3, 1, 1)


def test_colours_are_converted_under_d50():
    assert metrics.xyz(colour(0.2, 0.3, 0.4)).flatten().tolist() == pytest.approx([0.0617, 0.0679, 0.1024], abs=1e-4)
    assert metrics.lab(colour(1.0, 1, 1)).flatten().tolist() == pytest.approx([100, 0, 0], abs=0.01)
    assert metrics.lab(colour(1.0, 0, 0)).flatten().tolist() == pytest.approx([54.29, 80.81, 69.89], abs=0.02)


@pytest.mark.parametrize("size", [(20, 31), (90, 77)])
def test_resizing_is_antialiased_bicubic_with_mirrored_borders(size):
    picture = np.random.default_rng(0).random((48, 64), np.float32)
    mirrored = Image.fromarray(np.pad(picture, ((48, 48), (64, 64)), mode="symmetric"))
    expected = np.array(mirrored.resize(size[::-1], Image.BICUBIC, box=(64, 48, 128, 96)))
    np.testing.assert_allclose(metrics.resize(torch.tensor(picture), *size), expected, atol=1e-5)


def test_ssim_treats_each_masked_picture_as_one_volume():
    first, shadow = np.random.default_rng(0).random((3, 32, 40)), box(5, 8, 18, 24)
    second = 0.8 * first + 0.1 * np.random.default_rng(1).random(first.shape)
    terms = metrics.ssim(*(torch.tensor(x)[None].float() for x in (first, second)), torch.tensor(shadow)[None, None])
    for region, found in zip((shadow, ~shadow, 1), terms.values[0].tolist(), strict=True):
        a, b = first * region, second * region
        ma, mb, aa, bb, ab = (
            ndimage.gaussian_filter(x, 1.5, mode="nearest", radius=5) for x in (a, b, a * a, b * b, a * b)
        )
        brightness = (2 * ma * mb + 1e-4) / (ma**2 + mb**2 + 1e-4)
        contrast = (2 * (ab - ma * mb) + 9e-4) / (aa + bb - ma**2 - mb**2 + 9e-4)
        assert found == pytest.approx((brightness * contrast).mean(), abs=1e-5)


def mean(terms, column=0):
    values, weights = terms.values[:, column], terms.weights[:, column]
    return ((values.nan_to_num() * weights).sum() / weights.sum()).item()


def test_psnr_is_over_the_whole_frame_a_mean_of_pictures_and_capped():
    target, shadow = torch.zeros(3, 3, 10, 10), torch.zeros(3, 1, 10, 10, dtype=torch.bool)
    shadow[:2, :, 0] = True
    terms = metrics.psnr(target + torch.tensor([0.1, 0, 0.5]).view(3, 1, 1, 1), target, shadow)
    assert mean(terms) == pytest.approx((30 + 100) / 2)  # The third picture has no shadow.


def test_lab_error_is_pooled_over_pixels():
    target, shadow = torch.zeros(2, 3, 2, 2), torch.ones(2, 1, 2, 2, dtype=torch.bool)
    shadow[0, 0, 1] = shadow[0, 0, 0, 1] = False
    terms = metrics.lab_mae(target + torch.tensor([1.0, 0]).view(2, 1, 1, 1), target, shadow)
    assert mean(terms) == pytest.approx(100 / 5, abs=0.01)


def test_mask_metrics():
    predicted = torch.tensor([0.9, 0.4, 0.6, 0.1]).view(1, 1, 1, 4)
    truth, others = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1]]).bool().view(2, 1, 1, 1, 4)
    assert mean(metrics.iou(predicted, truth)) == pytest.approx(1 / 3)
    assert mean(metrics.collateral(predicted, truth, others)) == pytest.approx(1 / 2)
    assert mean(metrics.bce(predicted, truth)) == pytest.approx(-np.log([0.9, 0.4, 0.4, 0.9]).mean())


def assert_alike(first, second, rel):
    for key, value in second.items():
        assert first[key] == (pytest.approx(value, rel=rel) if isinstance(value, float) else value), key


def test_neither_batches_nor_autocast_change_a_score(monkeypatch):
    monkeypatch.setattr(evaluation.evaluator, "CPU_PIXELS", 2**20)
    answers = []
    for n, size in enumerate([(32, 40), (32, 40), (48, 36), (32, 40), (32, 40)]):
        sample = Sample(str(n), ground(n, *size), ground(n + 9, *size), box(0, 0, 5 * n, 20, *size))
        answers.append(Answer("x", sample, sample.image, ground(n, *size)[..., 0] / np.float32(255)))
    together, apart = Evaluator(), Evaluator()
    together.add(*answers)
    with torch.autocast("cpu", torch.bfloat16):
        for answer in answers:
            apart.add(answer)
    assert together.rows["x"].left_out() == {"shadow": 1, "non_shadow": 0, "all": 0}
    for first, second in zip(together.rows["x"].records(), apart.rows["x"].records(), strict=True):
        assert_alike(first, second, rel=1e-5)


def tiny_weights(prompts):
    sizes = {
        f"{module}_{what}": [n, n] for module in ("prompt", "removal") for what, n in (("widths", 8), ("depths", 1))
    }
    torch.manual_seed(0)
    network = PACSRNet(ModelConfig(heads=[1, 1], **sizes))
    torch.nn.init.normal_(network.removal.head.weight, std=0.1)
    return Weights(network.eval(), Usage(prompts, 32))


def test_the_network_runs_in_batches_of_one_size_bounded_by_pixels(monkeypatch):
    shapes, forward = [], PACSRNet.forward
    monkeypatch.setattr(PACSRNet, "forward", lambda self, x, *rest: shapes.append(x.shape) or forward(self, x, *rest))
    monkeypatch.setattr(evaluation.evaluator, "CPU_PIXELS", 3 * 32 * 40)
    sizes = [(32, 40), (48, 36), (32, 40), (32, 40), (32, 40)]
    samples = [Sample(str(n), ground(n, *s), ground(9, *s), box(4, 4, 20, 20, *s)) for n, s in enumerate(sizes)]
    method, together, apart = NetworkAlone(tiny_weights([])), Evaluator(), Evaluator()
    together.score(method, samples)
    assert shapes == [(3, 3, 32, 40), (1, 3, 32, 40), (1, 3, 48, 36)]
    for sample in samples:
        apart.score(method, [sample])
    for first, second in zip(together.rows["true_mask"].records(), apart.rows["true_mask"].records(), strict=True):
        assert_alike(first, second, rel=1e-4)


class Reads(torch.overrides.TorchFunctionMode):
    """Notes the calls that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        waits = "item tolist numpy cpu nonzero masked_select __bool__ __float__ __int__ __index__ __array__"
        self.seen += [function.__name__] * (function.__name__ in waits.split())
        return function(*args, **kwargs or {})


def test_scoring_reads_back_from_the_device_once_a_row():
    shadow, subject = box(4, 20, 16, 26), box(4, 6, 9, 20)
    sample = Sample("a", shaded(ground(0), shadow), ground(0), shadow, (subject,), box(24, 20, 36, 26))
    evaluator, method = Evaluator(), NetworkAlone(tiny_weights(["dot"]))
    evaluator.score(method, [sample])  # The first call folds the network.
    with Reads() as reads:
        evaluator.score(method, [sample] * 3)
        assert not reads.seen
        assert list(evaluator.summary()) == ["true_mask", "dot"] and reads.seen == ["tolist"] * 2


class Counted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.spread, self.gather = torch.nn.Conv2d(4, 8, 3, padding=1), torch.nn.Linear(8, 3)

    def forward(self, image, mask):
        windows = self.spread(torch.cat([image, mask], 1)).flatten(2).transpose(1, 2).reshape(1, -1, 16, 8)
        attended = torch.nn.functional.scaled_dot_product_attention(windows, windows, windows)
        return self.gather(attended).reshape(1, -1, 3).transpose(1, 2).reshape(image.shape)


def test_parameters_and_macs_are_as_counted_by_hand():
    network = PACSRNet(ModelConfig(prompt_aware=False, removal={"_target_": f"{__name__}.Counted"}))
    assert cost(network) == (4 * 8 * 9 + 8 + 8 * 3 + 3, 256 * 256 * (4 * 8 * 9 + 2 * 16 * 8 + 8 * 3))
    assert network.training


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
    low, high = evaluated(errors, range(80)).intervals()["all.psnr"]
    assert low < psnr.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * psnr.std() / 80**0.5, rel=0.15)
    assert evaluated(errors * 3, [*range(80)] * 3).intervals()["all.psnr"] == pytest.approx([low, high])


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
