"""SFI and DSLA against the paper's equations, written out the slow way."""

import functools
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT
from pytorch_wavelets import DWTForward, DWTInverse

from pacsrnet.models.dsla import DenseSparseAttention, DenseSparseLocalAttention
from pacsrnet.models.folding import (
    DERIVED_FROM,
    FoldedInteraction,
    OneSoftmax,
    folded,
    with_fast_forms,
)
from pacsrnet.models.layers import Convolution
from pacsrnet.models.sfi import SpatialFrequencyInteraction
from pacsrnet.models.shuffle import permutations, shuffles
from pacsrnet.provenance import syntax_hash


def assert_same_with_gradients(ours, theirs, leaves):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    probe = torch.randn_like(ours)
    for mine, expected in zip(*(torch.autograd.grad(x, leaves, probe) for x in (ours, theirs)), strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(mine, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("size", [(8, 12), (7, 9), (1, 2)])
def test_sfi_is_equations_2_to_4(size, fast):
    torch.manual_seed(0)
    block, f = SpatialFrequencyInteraction(5, frequency=True), torch.randn(2, 5, *size, requires_grad=True)
    low, (high,) = DWTForward(J=1, wave="haar", mode="zero")(f)
    e, z = torch.cat([low, *high.unbind(2)], dim=1), block.c1(f)  # Eq. 2
    g, h = e + block.frequency.c2(e), f + block.c3(z)  # Eq. 3
    low, *bands = g.chunk(4, dim=1)
    back = DWTInverse(wave="haar", mode="zero")((low, [torch.stack(bands, dim=2)]))[..., : size[0], : size[1]]
    t = block.aggregate(torch.cat([back, h], dim=1))  # Eq. 4
    form = with_fast_forms(block) if fast else block
    assert isinstance(form, FoldedInteraction) == fast
    assert_same_with_gradients(form(f), t, [f, *block.parameters()])


def test_sfi_switched_off_is_the_spatial_branch():
    block, f = SpatialFrequencyInteraction(4, frequency=False), torch.randn(1, 4, 6, 6)
    torch.testing.assert_close(block(f), block.aggregate(f + block.c3(block.c1(f))))


def test_the_control_has_sfis_parameters_and_no_wavelet():
    block, f = SpatialFrequencyInteraction(4, frequency=True, haar=False), torch.randn(1, 4, 6, 6)
    assert block.state_dict().keys() == SpatialFrequencyInteraction(4, frequency=True).state_dict().keys()
    pixels = [f[..., y::2, x::2] for y in (0, 1) for x in (0, 1)]
    assert block.frequency.dwt(f).equal(torch.cat(pixels, dim=1))
    torch.testing.assert_close(folded(block)(f), block(f))


@pytest.mark.parametrize("module", DERIVED_FROM)
def test_the_faster_forms_were_derived_from_todays_source(module):
    found = syntax_hash(Path(importlib.import_module(module).__file__).read_bytes())
    assert DERIVED_FROM[module] == found, "If the forms in folding.py still follow from it, record it there."


def test_a_format_specification_has_one_hash_in_every_python():
    assert syntax_hash('f"{a:{b}.{c}f} {a:>{b}}"') == "091b67131dbb"


TOP_8 = """
import pathlib, torch
from pacsrnet.models import dsla, folding
source, inputs = pathlib.Path(dsla.__file__), [*torch.randn(3, 2, 64, 4), torch.ones(2)]
for text in (source.read_text(), pathlib.Path("written.py").read_text()):  # The file may change under a process.
    source.write_text(text)
    edited = dsla.DenseSparseAttention()
    assert not torch.allclose(edited(*inputs), folding.OneSoftmax()(*inputs), atol=0.01)
    assert folding.with_fast_forms(edited)(*inputs).equal(edited(*inputs))
    assert folding.folded(edited)(*inputs).equal(edited(*inputs))
"""


def test_equation_6_edited_to_keep_the_top_8_scores_takes_effect():
    shutil.copytree(ROOT / "src/pacsrnet", "pacsrnet", ignore=shutil.ignore_patterns("*.safetensors", "__pycache__"))
    source = Path("pacsrnet/models/dsla.py")
    Path("written.py").write_text(written := source.read_text())
    top_8 = "(scores <= 0) | (scores < scores.topk(min(8, scores.shape[-1])).values[..., -1:])"
    source.write_text(written.replace("scores <= 0", top_8))
    subprocess.run([sys.executable, "-c", TOP_8], check=True)


def capped(result):
    """An edit that small inputs would not show."""
    return result.clamp(max=30)


class Capped(torch.nn.Conv2d):
    def forward(self, features):
        return capped(super().forward(features))


def patch_class(patch, kind, name="forward"):
    written = getattr(kind, name)
    patch.setattr(kind, name, functools.wraps(written)(lambda *arguments: capped(written(*arguments))))


EDITS = {
    "dilated": lambda block, _: vars(block.c1).update(dilation=(2, 2), padding=(2, 2)),
    "padding": lambda block, _: vars(block.c1).update(padding_mode="circular"),
    "kernel": lambda block, _: setattr(block, "c3", torch.nn.Conv2d(4, 4, 3, padding=1)),
    "groups": lambda block, _: setattr(block, "c3", torch.nn.Conv2d(4, 4, 1, groups=2)),
    "no bias": lambda block, _: setattr(block, "c3", torch.nn.Conv2d(4, 4, 1, bias=False)),
    "activation": lambda block, _: setattr(block, "c3", torch.nn.Sequential(block.c3, torch.nn.Hardtanh(-30, 30))),
    "subclass": lambda block, _: setattr(block.c1, "__class__", Capped),
    "instance": lambda block, _: setattr(block.c3, "forward", capped),
    "hook": lambda block, _: block.c1.register_forward_hook(lambda _, __, result: capped(result)),
    "pre-hook": lambda block, _: block.frequency.c2.register_forward_pre_hook(lambda _, given: capped(*given)),
    "forward": lambda block, patch: patch_class(patch, type(block)),
    "wavelet": lambda block, patch: patch_class(patch, type(block.frequency), "idwt"),
    "our layer": lambda _, patch: patch_class(patch, Convolution),
    "torch's layer": lambda _, patch: patch_class(patch, torch.nn.Conv2d, "_conv_forward"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_sfi_takes_effect_in_every_form(edit, monkeypatch):
    torch.manual_seed(0)
    block, f = SpatialFrequencyInteraction(4, frequency=True), 100 * torch.randn(2, 4, 8, 8)
    before = block(f)
    EDITS[edit](block, monkeypatch)
    assert not torch.allclose(block(f), before, atol=0.1)
    assert with_fast_forms(block)(f).equal(block(f)) and folded(block)(f).equal(block(f))


@torch.no_grad()
def test_a_hook_that_comes_later_runs():
    block, seen, features = SpatialFrequencyInteraction(4, frequency=True), [], torch.randn(1, 4, 6, 6)
    fast = folded(block)
    block.c1.register_forward_hook(lambda _, __, result: seen.append(result.shape))
    fast(features)
    assert seen == [features.shape]


def test_another_wavelet_basis_is_folded_as_it_is():
    block, f = SpatialFrequencyInteraction(4, frequency=True), torch.randn(2, 4, 8, 8)
    block.frequency.basis = torch.rand(4, 4)
    torch.testing.assert_close(folded(block)(f), block(f))


def test_an_edit_that_changes_only_attentions_gradient_takes_effect(monkeypatch):
    written = DenseSparseAttention.forward
    assert type(with_fast_forms(DenseSparseAttention())) is OneSoftmax
    monkeypatch.setattr(DenseSparseAttention, "forward", lambda self, q, k, v, w: written(self, q, k, v, w.detach()))
    assert type(with_fast_forms(DenseSparseAttention())) is DenseSparseAttention


@pytest.mark.parametrize("shape", [{"kernel_size": 1}, {"kernel_size": 3, "padding": 1, "groups": 8}])
def test_our_convolution_is_torchs_on_a_large_map(shape):
    layer, features = Convolution(8, 8, **shape).double(), torch.randn(2, 8, 50, 50).double().requires_grad_()
    plain = torch.nn.Conv2d.forward(layer, features)
    assert_same_with_gradients(layer(features).relu_(), plain.relu(), [features, *layer.parameters()])


def attend(q, k, v, omega):
    """Eqs. 5-7 for one window and head, a row at a time."""
    rows = []
    for scores in q @ k.T / q.shape[1] ** 0.5:
        dense, sparse = scores.softmax(0), torch.zeros_like(scores)
        if (scores > 0).any():
            sparse = torch.where(scores > 0, scores, -torch.inf).softmax(0)
        rows.append((dense if omega is None else omega[0] * dense + omega[1] * sparse) @ v)
    return torch.stack(rows)


@pytest.mark.parametrize("form", [DenseSparseAttention, OneSoftmax])
@pytest.mark.parametrize("scale", [0.1, 1, 8])
def test_attention_is_equations_5_to_7_also_for_rows_without_a_positive_score(scale, form):
    torch.manual_seed(1)
    q, k, v = torch.randn(3, 16, 4)
    k[:, 0] = k[:, 0].abs() + 1
    q[:3] = torch.tensor([[-1.0, 0, 0, 0], [-9, 0, 0, 0], [0, 0, 0, 0]])
    leaves = [x.clone().requires_grad_() for x in (q * scale, k, v, torch.tensor([0.3, 0.9]))]
    assert ((leaves[0] @ k.T)[:3] <= 0).all()
    assert_same_with_gradients(form()(*leaves), attend(*leaves), leaves)
    with torch.no_grad():
        torch.testing.assert_close(form()(*leaves), attend(*leaves), atol=1e-5, rtol=1e-5)


def hashed_order(seed, salt, length):
    """The shuffle that released weights were trained and scored with."""

    def key(position):
        value = (seed + salt * 0x3C6EF372 + position * 0x1E3779B9) % 2**31
        for multiplier in (0x7FEB352D, 0x46CA68B, 0x2C1B3C6D):
            value = (value ^ (value >> 15)) * multiplier % 2**31
        return value

    return torch.tensor(sorted(range(length), key=key))


@pytest.mark.parametrize("sparse", [True, False])
def test_dsla_shuffles_attends_in_windows_and_unshuffles(sparse):
    torch.manual_seed(2)
    block = DenseSparseLocalAttention(width=6, heads=2, sparse=sparse)
    features, seeds = torch.randn(2, 6, 8, 12, requires_grad=True), torch.tensor([5, 77])
    expected = torch.zeros_like(features)
    _, (_, shuffle) = shuffles(seeds, [((16, 24), 2), ((8, 12), 2)], window=4)
    orders = [[hashed_order(seed, salt, length) for seed in (5, 77)] for salt, length in ((6, 8), (7, 12))]
    for sample, (rows, columns) in enumerate(zip(*orders, strict=True)):
        qkv = block.qkv(features)[sample]
        for ys, xs in ((ys[:, None], xs) for ys in rows.split(4) for xs in columns.split(4)):
            q, k, v = qkv[:, ys, xs].flatten(1).T.chunk(3, dim=1)
            heads = [attend(q[:, h], k[:, h], v[:, h], block.omega) for h in (slice(0, 3), slice(3, 6))]
            expected[sample][:, ys, xs] = torch.cat(heads, dim=1).T.view(6, 4, 4)
    assert_same_with_gradients(block(features, shuffle), block.project(expected), [features, *block.parameters()])


def test_shuffles_are_uniform_permutations_that_depend_on_seed_and_block_alone():
    orders, others = permutations(torch.arange(4000), torch.tensor([0, 1]), torch.tensor([16, 16]), 20)[..., :16]
    assert (orders.sort().values == torch.arange(16)).all()
    assert torch.bincount(orders[:, 0]).sub(250).abs().max() < 70
    assert len(orders.unique(dim=0)) == 4000
    assert orders[7].equal(hashed_order(7, 0, 16)) and others[7].equal(hashed_order(7, 1, 16))


def test_a_shuffle_that_repeats_pixels_to_fill_its_windows_is_undone_with_its_gradient():
    features = torch.randn(1, 2, 11, 11, requires_grad=True)
    [[shuffle]] = shuffles(torch.tensor([3]), [((11, 11), 1)], 4)
    restored = shuffle.undo(shuffle.apply(features), features.shape[2:])
    restored.sum().backward()
    assert restored.equal(features) and features.grad.eq(1).all()
