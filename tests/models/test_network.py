import json
import math
import pickle
from dataclasses import replace

import pytest
import torch
from helpers import TINY, final_state, first_batch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from pacsrnet import InputError
from pacsrnet.config.load import load_config
from pacsrnet.config.schema import LossConfig, TrainConfig
from pacsrnet.evaluation.methods import cost
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.removal import light_ratio, mend, spread
from pacsrnet.models.weights import Usage, Weights, load_weights
from pacsrnet.training import ShadowData, ShadowRemoval
from pacsrnet.training.objective import Objective, collateral_losses, mask_losses, removal_losses
from pacsrnet.training.optimizers import make_optimizer, rate_share

SMALL = load_config("full", "smoke").model
OPTIONAL = ["no_sfi_matched", "encoder_guidance", "no_additions"]


def randomised(config=SMALL):
    """A fresh network is the identity, which would pass most of these tests for nothing."""
    torch.manual_seed(0)
    network = PACSRNet(config)
    torch.nn.init.normal_(network.removal.head.weight, std=0.05)
    return network


@pytest.fixture(scope="module")
def batch():
    return first_batch(ShadowData(load_config("full", "smoke", overrides=["data.true_mask_rate=0"])).data, 4)


def forward(network, batch):
    return network(batch.image, batch.prompt, None if network.prompt_aware else batch.given_mask, batch.seed)


def terms(network, batch, removal_rate=1, **loss):
    return Objective(network, LossConfig(**loss), torch.nn.ModuleDict(), removal_rate)(batch)


def without_gradient(module):
    return [name for name, p in module.named_parameters() if p.grad is None or not p.grad.abs().sum() > 0]


@pytest.mark.parametrize("experiment", ["full", "removal_only", "no_sfi", "no_sparse", "no_guidance", *OPTIONAL])
def test_every_parameter_gets_a_gradient(experiment, batch):
    network = randomised(load_config(experiment, "smoke").model)
    terms(network, batch)["total"].backward()
    assert without_gradient(network) == []


@pytest.mark.parametrize("route", ["mask", "guidance"])
def test_the_removal_loss_alone_reaches_the_prompt_aware_module(route, batch):
    network = randomised(replace(SMALL, guidance=route == "guidance"))
    batch = batch._replace(use_true_mask=torch.full((4,), route == "guidance"))
    terms(network, batch)["removal"].backward()
    assert without_gradient(network.prompt_aware) == ([] if route == "mask" else ["head.weight", "head.bias"])


def test_the_default_loss_is_three_l1_plus_bce(batch):
    output = forward(randomised(), batch)
    l1 = (output.image - batch.target).abs().mean()
    bce = torch.nn.functional.binary_cross_entropy(output.mask, batch.shadow.float())
    assert terms(randomised(), batch)["total"].item() == pytest.approx((3 * l1 + bce).item(), abs=2e-3)


@pytest.mark.parametrize(
    ("experiment", "part"),
    [
        ("no_sfi", ".frequency."),
        ("no_sparse", ".omega"),
        ("no_guidance", ".guidance."),
        ("removal_only", "prompt_aware."),
    ],
)
def test_a_switch_removes_its_parameters(experiment, part):
    full, reduced = (set(PACSRNet(load_config(name, "smoke").model).state_dict()) for name in ("full", experiment))
    gone = {name for name in full if part in name or (experiment == "removal_only" and ".guidance." in name)}
    assert gone and reduced == full - gone


def start_of(experiment, *overrides, seed=0):
    return ShadowRemoval(load_config(experiment, "smoke", overrides=[f"seed={seed}", *overrides])).network.state_dict()


@pytest.mark.parametrize(
    "variant",
    [
        *([name] for name in ("removal_only", "no_sfi", "no_sparse", "no_guidance", "no_guidance_hard", *OPTIONAL)),
        ["full", "model.removal_depths=[2,1,3]", "model.prompt_depths=[0,2,1]", "model.light_ratio=true"],
    ],
)
def test_variants_start_alike_wherever_they_are_alike(variant):
    full, other = start_of("full"), start_of(*variant)
    alike = [name for name in full if name in other and full[name].shape == other[name].shape]
    resized = {name.rpartition(".")[0] for name in full if name in other and name not in alike}
    differing = [name for name in alike if not torch.equal(full[name], other[name])]
    assert len(alike) > 60 and all(name.rpartition(".")[0] in resized for name in differing)


def test_no_two_parts_or_seeds_start_alike():
    matrices = [p for seed in (0, 1) for p in start_of("full", seed=seed).values() if p.ndim == 4 and p.any()]
    assert len({tuple(p.flatten()[:3].div(p.abs().max()).tolist()) for p in matrices}) == len(matrices) > 100


def test_a_hard_mask_is_all_that_reaches_the_removal_module(batch):
    network = randomised(load_config("no_guidance_hard", "smoke").model)
    terms(network, batch)["removal"].backward()
    assert all(p.grad is None for p in network.prompt_aware.parameters())
    terms(network, batch)["total"].backward()
    assert all(p.grad is not None for p in network.parameters())  # As DDP needs.
    soft, hard = (network.remove(batch.image, mask) for mask in (0.3 + 0.4 * batch.shadow, batch.shadow.float()))
    assert torch.equal(soft, hard)


def test_encoder_guidance_knows_nothing_of_the_decoder(batch):
    network = randomised(replace(SMALL, encoder_guidance=True))
    terms(network, batch._replace(use_true_mask=torch.ones(4, dtype=torch.bool)))["removal"].backward()
    assert without_gradient(network.prompt_aware.body.encoder) == []
    assert not any(p.grad is not None and p.grad.any() for p in network.prompt_aware.body.decoder.parameters())


def test_without_our_additions_it_adds_a_residual_and_reads_only_the_marks(batch):
    network = randomised(load_config("no_additions", "smoke").model)
    assert (network.prompt_aware.stem.in_channels, network.removal.stem.in_channels) == (3 + 5, 3 + 1)
    marks_alone = torch.cat([batch.prompt[:, :5], torch.rand_like(batch.prompt[:, 5:])], dim=1)
    assert torch.equal(forward(network, batch).image, forward(network, batch._replace(prompt=marks_alone)).image)
    torch.nn.init.zeros_(network.removal.head.weight)
    torch.nn.init.constant_(network.removal.head.bias, 0.25)
    torch.testing.assert_close(forward(network, batch).image, batch.image + 0.25)


def test_guidance_is_dropped_after_the_same_training(cli):
    for name in ("full", "guidance_dropped"):
        cli("train", name, *TINY, "--run-dir", name).ok()
    full, dropped = map(final_state, ("full", "guidance_dropped"))
    differing = [name for name in full if not torch.equal(full[name], dropped[name])]
    assert differing == [f"removal.guidance.{scale}.weight" for scale in range(3)]
    assert not any(dropped[name].any() for name in differing)


def test_mini_is_paper_but_for_its_sizes_and_rates():
    paper, mini = (load_config("full", recipe).result_settings() for recipe in ("paper", "mini"))
    sizes = ("widths", "depths", "heads", "expansion", "size", "samples", "steps", "rate", "decay", "validations")
    differing = [key for key in paper if paper[key] != mini[key]]
    assert all(key.endswith(sizes) and not key.startswith("loss") for key in differing)


def test_it_overfits_one_batch(batch):
    torch.manual_seed(0)
    network = PACSRNet(replace(SMALL, prompt_widths=[16, 16, 16]))
    optimizer, batch = torch.optim.Adam(network.parameters(), 4e-3), type(batch)(*(x[:2] for x in batch))
    for _ in range(220):
        optimizer.zero_grad()
        terms(network, batch, dice_weight=1)["total"].backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
    output = forward(network, batch)
    found, truth = output.mask[:, 0] > 0.5, batch.shadow[:, 0]
    assert (found & truth).sum() / (found | truth).sum() > 0.85
    before, after = ((x - batch.target).square().mean() for x in (batch.image, output.image))
    assert after < before / 4


@given(st.integers(1, 90), st.integers(1, 90))
def test_a_fresh_network_is_the_identity_at_any_size(height, width):
    image = torch.rand(1, 3, height, width)
    output = PACSRNet(SMALL)(image, torch.rand(1, 8, height, width))
    assert torch.equal(output.image, image)
    assert output.mask.shape == (1, 1, height, width)


def test_a_sample_does_not_depend_on_its_batch(batch):
    network = randomised()
    alone = forward(network, type(batch)(*(x[2:3] for x in batch))).image
    torch.testing.assert_close(alone, forward(network, batch).image[2:3])
    assert not torch.allclose(alone, forward(network, batch._replace(seed=batch.seed + 1)).image[2:3])


def test_the_whole_network_compiles_without_a_graph_break(batch):
    network = randomised()
    compiled = torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(forward(compiled, batch).image, forward(network, batch).image)


def test_the_paper_scale_removal_module_is_within_a_tenth_of_homoformer():
    with torch.device("meta"):
        network = PACSRNet(ModelConfig(prompt_aware=False))
    assert cost(network).macs == pytest.approx(35.6e9, rel=0.1)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(17.8e6, rel=0.1)


def test_the_light_ratio_reads_a_shadows_strength():
    mask = torch.zeros(1, 1, 64, 64)
    assert light_ratio(torch.rand(1, 3, 64, 64), mask).abs().max() == 0
    mask[..., 20:44, 16:50] = 1
    image = 0.77 - mask * torch.tensor([0.6, 0.4, 0.0]).view(1, 3, 1, 1)
    torch.testing.assert_close(light_ratio(image, mask).exp().flatten(), torch.tensor([4.0, 2, 1]), atol=0.1, rtol=0)


def test_spreading_keeps_weighted_values_and_fills_the_rest_from_nearby():
    values, weights = torch.rand(1, 1, 21, 64), torch.zeros(1, 1, 21, 64)
    values[..., :8], values[..., -8:], weights[..., :8], weights[..., -8:] = 0.2, 0.8, 1, 1
    row = spread(values, weights)[0, 0, 10]
    torch.testing.assert_close(row[[0, 7, 56, 63]], torch.tensor([0.2, 0.2, 0.8, 0.8]), atol=0.01, rtol=0)
    assert (row.diff() > -1e-5).all() and row[12] < 0.35 and row[-13] > 0.65
    assert not spread(values, 0 * weights).any()


def test_mending_takes_out_a_colour_cast_and_an_outline_but_keeps_texture():
    mask = torch.zeros(1, 1, 64, 64)
    mask[..., 16:48, 12:52] = 1
    lit = 0.5 + 0.05 * (-1.0) ** torch.arange(64).expand(1, 3, 64, 64)
    outline = torch.nn.functional.max_pool2d(mask, 3, 1, 1) - mask
    relit = lit + mask * torch.tensor([0.1, 0, -0.15]).view(1, 3, 1, 1) - 0.3 * outline
    border = torch.nn.functional.max_pool2d(outline, 3, 1, 1)
    steering = torch.cat([9 - 99 * border, 0 * mask, 0 * mask + 9, 18 * outline - 9], dim=1)
    error = (mend(relit, mask, steering) - lit).abs()
    assert (error * (1 - outline)).max() < 0.01
    assert error.max() < 0.06  # The filled-in outline has the ground's colour, without its stripes.


@pytest.mark.parametrize("relit", [[False, True, False, True], [False, False, True, False], [False] * 4])
def test_samples_that_the_removal_module_skips_change_no_gradient(batch, relit):
    network, batch = randomised(replace(SMALL, mending=True)), batch._replace(relit=torch.tensor(relit))
    losses = [terms(network, batch, rate, edge_weight=1)["total"] for rate in (1, sum(relit) / 4)]
    gradients = (torch.autograd.grad(loss, list(network.parameters())) for loss in losses)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_the_mask_terms_have_their_textbook_values():
    logits, truth = torch.zeros(1, 1, 10, 10), torch.zeros(1, 1, 10, 10)
    logits[..., :5, :], truth[..., :2, :] = math.log(3), 1  # The upper half is 3/4 sure, and the lower 1/2.
    bce = -(20 * math.log(0.75) + 30 * math.log(0.25) + 50 * math.log(0.5)) / 100
    assert mask_losses(logits, truth, 0).item() == pytest.approx(bce)
    assert mask_losses(logits, truth, 2).item() == pytest.approx(bce + 2 * (1 - (2 * 15 + 1) / (62.5 + 20 + 1)))
    assert collateral_losses(logits.sigmoid(), truth.bool()).item() == pytest.approx(15 / (20 + 20))


def test_the_cast_term_counts_a_tint_and_not_grain():
    error = torch.full((2, 3, 16, 16), 0.1)
    error[1] *= (-1.0) ** torch.arange(16)
    plain, tinted = (removal_losses(error, LossConfig(cast_weight=weight)) for weight in (0, 0.6))
    torch.testing.assert_close(plain, torch.full((2,), (0.01 + 1e-6) ** 0.5))
    torch.testing.assert_close(tinted - plain, torch.tensor([0.6 * 2 * 0.1, 0]), atol=5e-4, rtol=0)


def test_each_term_enters_the_total_with_its_weight(batch):
    network, batch = randomised(), batch._replace(knows_subjects=torch.tensor([True, False, True, False]))
    found = terms(
        network, batch, removal="rmse", removal_weight=2, dice_weight=0.5, collateral_weight=7, auxiliary_weight=3
    )
    output, logits = forward(network, batch), network.locate(batch.image, batch.prompt).logits
    maps = [
        mask_losses(logits[:, [i]], truth.float(), 0.5)[:, 0]
        for i, truth in enumerate((batch.shadow, batch.all_shadows, batch.subjects))
    ]
    expected = {
        "removal": ((output.image - batch.target).square().mean((1, 2, 3)) + 1e-6).sqrt().mean(),
        "prediction": maps[0].mean() + 7 * collateral_losses(output.mask, batch.all_shadows & ~batch.shadow).mean(),
        "auxiliary": maps[1].mean() + (maps[2][0] + maps[2][2]) / 4,
    }
    expected["total"] = 2 * expected["removal"] + expected["prediction"] + 3 * expected["auxiliary"]
    torch.testing.assert_close(found, expected)


def test_linear_layers_decay_and_get_muon_as_convolutions_do():
    network = randomised()
    block = network.prompt_aware.body.encoder[0][0]
    block.mine = torch.nn.Linear(8, 8)
    hidden, others = (
        set(group["params"]) for group in make_optimizer(network, TrainConfig(optimizer="muon")).param_groups
    )
    assert {block.mine.weight, block.gate.weight} <= hidden
    assert {block.mine.bias, block.norm.weight, network.removal.head.weight, network.removal.stem.weight} <= others


@pytest.mark.parametrize(
    ("schedule", "shares"), [("cosine", [0.1, 1, 0.505, 0.01]), ("trapezoid", [0.1, 1, 0.7243, 0.01])]
)
def test_the_schedules(schedule, shares):
    train = TrainConfig(warmup=0.1, schedule=schedule)
    assert [rate_share(step, 100, train) for step in (0, 10, 55, 150)] == pytest.approx(shares, abs=1e-4)


def test_the_edge_term_counts_an_outline_and_not_an_even_cast():
    error = torch.zeros(2, 3, 11, 11)
    error[0], error[1, :, :, 5] = 0.3, 0.3
    plain, edged = (removal_losses(error, LossConfig(removal="rmse", edge_weight=weight)) for weight in (0, 2))
    torch.testing.assert_close(plain, torch.tensor([0.3, 0.3 / 11**0.5]), atol=1e-4, rtol=0)
    torch.testing.assert_close(edged - plain, torch.tensor([0, 2 * 0.3 * 0.2**0.5]), atol=3e-3, rtol=0)


def test_weights_come_back_whole(tmp_path):
    saved = Weights(randomised(), Usage(["dot"], 64), {"step": 3})
    saved.save(tmp_path / "model.safetensors")
    loaded = load_weights(tmp_path)
    assert (loaded.usage, loaded.origin, loaded.network.config) == (saved.usage, saved.origin, SMALL)
    torch.testing.assert_close(loaded.network.state_dict(), saved.network.state_dict(), atol=0, rtol=0)


def test_foreign_newer_and_pickled_weights_are_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    save_file({"weight": torch.ones(1)}, "foreign.safetensors")
    save_file({}, "newer.safetensors", {"pacsrnet": json.dumps({"format": 99})})
    (tmp_path / "pickled.pt").write_bytes(pickle.dumps(Trap()))
    for name, reason in (
        ("foreign.safetensors", "not a pacsrnet"),
        ("newer.safetensors", "Upgrade"),
        ("pickled.pt", "not a pacsrnet"),
        ("absent", "No weights"),
    ):
        with pytest.raises(InputError, match=reason):
            load_weights(name)
    assert not (tmp_path / "ran").exists()
