"""The benchmark counts what it says. No test depends on a speed."""

from pathlib import Path

import pytest
import torch
from helpers import read

from pacsrnet.bench import suite
from pacsrnet.bench.gpu_check import speed_checks
from pacsrnet.bench.suite import Contestant, Operations, in_turns
from pacsrnet.config.load import load_config

CPU = torch.device("cpu")


def test_operations_count_the_backward_pass_but_no_views():
    x = torch.ones(2, 3, requires_grad=True)
    upstream = torch.ones(6)
    with Operations() as forward:
        y = x.sin().t().t().view(6)
    with Operations() as backward:
        torch.autograd.grad(y, x, upstream)
    assert (forward.count, backward.count) == (1, 2)  # A sine; a cosine and a product.


def test_works_take_turns_after_two_rounds_that_warm_up():
    calls = []
    assert list(in_turns({name: lambda name=name: calls.append(name) for name in "ab"}, CPU, 3)) == ["a", "b"]
    assert "".join(calls) == "ab" * 5


@pytest.mark.parametrize("experiment", ["full", "bmnet"])
def test_a_step_trains_the_network_and_a_forward_pass_leaves_it_trainable(experiment):
    contestant = Contestant(f"{experiment}:smoke", 32, CPU)
    before = [parameter.clone() for parameter in contestant.network.parameters()]
    contestant.forward(32)()
    contestant.step(2)()
    moved = [not torch.equal(*pair) for pair in zip(before, contestant.network.parameters(), strict=True)]
    assert contestant.network.training and sum(moved) > 0.9 * len(moved)


def test_bench_reports_the_chosen_networks_and_replaces_only_its_own_file(cli, monkeypatch):
    monkeypatch.setattr(suite, "SIDE", 32)
    monkeypatch.setitem(suite.STEPS, "cpu", (1, 32))
    words = ["bench", "--networks=full:smoke,removal_only:smoke,inpaint4shadow:smoke", "--rounds=1", "--json"]
    cli(*words, "bench.json").ok()
    assert "baselines are our versions" in cli(*words, "bench.json").ok().out
    whole, removal, baseline = read("bench.json")["networks"].values()
    assert whole["macs"] > removal["macs"] and whole["parameters"] > removal["parameters"]
    assert whole["step"]["operations"] > 2 * whole["forward"]["operations"]
    assert list(baseline) == ["parameters", "macs", "forward", "step"]
    assert list(baseline["forward"]) == list(baseline["step"]) == ["seconds", "operations", "peak_mb"]

    Path("notes.json").write_text("{}")
    cli(*words, "notes.json").refused("overwrite")
    cli("bench", "--networks=homofromer").refused("homoformer")


def test_the_loader_and_the_evaluator_are_timed_on_real_work():
    rates = suite.loader_rates(load_config("full", "smoke").data, batches=1)
    assert list(rates) == ["scenes", "png", "jpeg"] and min(*rates.values(), suite.evaluator_rate(CPU, 2)) > 0


@pytest.mark.parametrize(("slower", "passed"), [(0.99, True), (1.01, False)])
def test_each_gpu_check_turns_at_its_target(slower, passed):
    step, forward = ({"removal_only": ours * slower, "shadowformer": 0.12} for ours in (0.06, 0.12))
    rates = {16: 160 / slower, 2: 80 / slower**2}  # Steps of 100 and of 25 ms.
    checks = speed_checks({"step": step, "forward": forward, "rates": rates}, 160)
    assert [check[1] for check in checks] == [passed] * 4


def test_the_gpu_check_needs_a_gpu_unless_told_otherwise(cli):
    cli("bench", "--check-gpu").refused("cuda", "--device cpu")


@pytest.mark.slow
def test_a_dry_run_of_the_gpu_check_judges_resuming_but_no_speed(cli):
    said = cli("bench", "--check-gpu", "--device=cpu", "--json=checks.json").ok().out
    assert "Resuming at step" in said
    assert [check["passed"] for check in read("checks.json")["checks"]] == [None] * 4 + [True]
