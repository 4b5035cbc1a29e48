"""SFI and DSLA against the paper's equations, written out the slow way."""

import pytest
import torch
from pytorch_wavelets import DWTForward, DWTInverse

from pacsrnet.models.dsla import DenseSparseLocalAttention, dense_sparse_attention
from pacsrnet.models.sfi import SpatialFrequencyInteraction, kept_kernels
from pacsrnet.models.shuffle import permutations


def assert_same_with_gradients(ours, theirs, leaves):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    probe = torch.randn_like(ours)
    for mine, expected in zip(*(torch.autograd.grad(x, leaves, probe) for x in (ours, theirs)), strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(mine, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [(8, 12), (7, 9), (1, 2)])
def test_sfi_is_equations_2_to_4(size):
    torch.manual_seed(0)
    block, f = SpatialFrequencyInteraction(5, frequency=True), torch.randn(2, 5, *size, requires_grad=True)
    low, (high,) = DWTForward(J=1, wave="haar", mode="zero")(f)
    e, z = torch.cat([low, *high.unbind(2)], dim=1), block.c1(f)  # Eq. 2
    g, h = e + block.frequency.c2(e), f + block.c3(z)  # Eq. 3
    low, *bands = g.chunk(4, dim=1)
    back = DWTInverse(wave="haar", mode="zero")((low, [torch.stack(bands, dim=2)]))[..., : size[0], : size[1]]
    t = block.aggregate(torch.cat([back, h], dim=1))  # Eq. 4
    assert_same_with_gradients(block(f), t, [f, *block.parameters()])


def test_sfi_switched_off_is_the_spatial_branch():
    block, f = SpatialFrequencyInteraction(4, frequency=False), torch.randn(1, 4, 6, 6)
    torch.testing.assert_close(block(f), block.aggregate(f + block.c3(block.c1(f))))


def test_kept_kernels_change_nothing_and_do_not_outlast_their_block():
    block, f = SpatialFrequencyInteraction(4, frequency=True), torch.randn(1, 4, 6, 6)
    before = block(f)
    with kept_kernels(block):
        assert block(f).equal(before)
    block.aggregate.bias.data += 1
    torch.testing.assert_close(block(f), before + 1)


def attend(q, k, v, omega):
    """Eqs. 5-7 for one window and head, a row at a time."""
    rows = []
    for scores in q @ k.T / q.shape[1] ** 0.5:
        dense, sparse = scores.softmax(0), torch.zeros_like(scores)
        if (scores > 0).any():
            sparse = torch.where(scores > 0, scores, -torch.inf).softmax(0)
        rows.append((dense if omega is None else omega[0] * dense + omega[1] * sparse) @ v)
    return torch.stack(rows)


@pytest.mark.parametrize("scale", [0.1, 1, 8])
def test_attention_is_equations_5_to_7_also_for_rows_without_a_positive_score(scale):
    torch.manual_seed(1)
    q, k, v = torch.randn(3, 16, 4)
    k[:, 0] = k[:, 0].abs() + 1
    q[:3] = torch.tensor([[-1.0, 0, 0, 0], [-9, 0, 0, 0], [0, 0, 0, 0]])
    leaves = [x.clone().requires_grad_() for x in (q * scale, k, v, torch.tensor([0.3, 0.9]))]
    assert ((leaves[0] @ k.T)[:3] <= 0).all()
    assert_same_with_gradients(dense_sparse_attention(*leaves), attend(*leaves), leaves)


@pytest.mark.parametrize("sparse", [True, False])
def test_dsla_shuffles_attends_in_windows_and_unshuffles(sparse):
    torch.manual_seed(2)
    block = DenseSparseLocalAttention(width=6, heads=2, window=4, sparse=sparse, index=3)
    features, seeds = torch.randn(2, 6, 8, 12, requires_grad=True), torch.tensor([5, 77])
    expected = torch.zeros_like(features)
    for sample, (rows, columns) in enumerate(zip(*block.shuffle(seeds, 8, 12), strict=True)):
        qkv = block.qkv(features)[sample]
        for ys, xs in ((ys[:, None], xs) for ys in rows.split(4) for xs in columns.split(4)):
            q, k, v = qkv[:, ys, xs].flatten(1).T.chunk(3, dim=1)
            heads = [attend(q[:, h], k[:, h], v[:, h], block.omega) for h in (slice(0, 3), slice(3, 6))]
            expected[sample][:, ys, xs] = torch.cat(heads, dim=1).T.view(6, 4, 4)
    assert_same_with_gradients(block(features, seeds), block.project(expected), [features, *block.parameters()])


def test_shuffles_are_uniform_permutations_that_depend_on_seed_and_block_alone():
    seeds, salt = torch.arange(4000), torch.tensor(0)
    orders = permutations(seeds, salt, 16)
    assert (orders.sort().values == torch.arange(16)).all()
    assert torch.bincount(orders[:, 0]).sub(250).abs().max() < 70
    assert len(orders.unique(dim=0)) == 4000
    assert torch.equal(permutations(seeds[7:8], salt, 16)[0], orders[7])
    assert not torch.equal(permutations(seeds, salt + 1, 16), orders)
