"""What makes a step fast on a GPU, as far as a CPU can check it."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import TINY, first_batch, read, run
from torch.utils._python_dispatch import TorchDispatchMode

from pacsrnet.config.schema import TrainConfig
from pacsrnet.models.folding import folded, with_fast_forms
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.training import ShadowData, acceleration, load_config, replay
from pacsrnet.training.hardware import samples_that_fit
from pacsrnet.training.probe import made_up_batch, seeded_objective

CPU = torch.device("cpu")
SMOKE = load_config("full", "smoke", overrides=["model.mending=true", "loss.edge_weight=1", "loss.cast_weight=1"])


class Trace(TorchDispatchMode):
    """Each operation that is not a view, with the shapes of its tensors."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view:
            self.calls.append((str(function), [tuple(x.shape) for x in args if isinstance(x, torch.Tensor)]))
        return function(*args, **(kwargs or {}))


def gradients(objective, form, *batches):
    objective.zero_grad()
    for batch in batches:
        (form(batch)["total"] / len(batches)).backward()
    return [parameter.grad.clone() for parameter in objective.parameters()]


def test_a_paper_scale_pass_has_at_most_1500_operations_and_one_sort():
    network, batch = PACSRNet(load_config("full", "paper").model), made_up_batch(1, 256)
    for form, seeds in ((network, batch.seed), (folded(network), None)):
        with torch.no_grad(), Trace() as trace:
            form(batch.image, batch.prompt, None, seeds)
        assert 500 < len(trace.calls) <= 1500
        assert sum("sort" in name for name, _ in trace.calls) <= 1


def test_a_step_has_fixed_shapes_and_reads_nothing_back():
    data, traces = first_batch(ShadowData(replace(SMOKE, data=replace(SMOKE.data, removal_rate=0.5))).data, 8), []
    with seeded_objective(SMOKE) as objective:
        objective.removal_rate = 0.5
        fast = with_fast_forms(objective, fold=False)
        for part in (slice(0, 4), slice(4, 8)):
            batch = type(data)(*(field[part] for field in data))
            with Trace() as trace:
                torch.autograd.grad(fast(batch)["total"], list(fast.parameters()))
            traces.append(trace.calls)
    assert traces[0] == traces[1]
    waits = ("_local_scalar_dense", "nonzero", "is_nonzero", "masked_select", "unique", "lift_fresh", "equal")
    assert [name for name, _ in traces[0] if any(wait in name for wait in waits)] == []


def test_compiled_blocks_hold_no_sort_and_give_the_same_gradients():
    graphs, batch = [], made_up_batch(2)
    with seeded_objective(SMOKE) as objective:
        fast = with_fast_forms(objective, fold=False)
        compiled = acceleration.compile_blocks(fast, backend=lambda graph, _: graphs.append(graph.code) or graph)
        torch.testing.assert_close(gradients(objective, compiled, batch), gradients(objective, fast, batch))
    assert any("softmax" in code for code in graphs) and not any("sort" in code for code in graphs)
    assert len(graphs) < sum(map(len, objective.network.stages()))


@pytest.fixture
def replaying(monkeypatch):
    """A training pass whose "graph" reruns its function into the same tensors, as CUDA's does."""

    def captured(run):
        terms, kept = run()

        def again():
            new_terms, new = run()
            torch._foreach_copy_([terms, *kept], [new_terms, *new])

        return again, (terms, kept)

    def make(objective, scaler=None):
        training_pass = acceleration.TrainingPass(objective, TrainConfig(compile=True), CPU, scaler)
        training_pass.replays = True
        return training_pass

    monkeypatch.setattr(replay, "captured", captured)
    monkeypatch.setattr(acceleration, "refusing_waits", lambda _: nullcontext())
    monkeypatch.setattr(acceleration, "compile_blocks", lambda objective: objective)
    return make


@pytest.mark.parametrize("scaler", [None, torch.amp.GradScaler("cpu")])
def test_replayed_passes_accumulate_the_eager_gradients(replaying, scaler):
    batches = first_batch(ShadowData(SMOKE).data, 2), made_up_batch(2)
    with seeded_objective(SMOKE) as objective:
        torch.nn.init.zeros_(objective.network.removal.head.bias)
        training_pass = replaying(objective, scaler)
        found = gradients(objective, lambda batch: training_pass(batch, seed=0), *batches)
        assert isinstance(training_pass.form, replay.Replay) and not objective.network.removal.head.bias.any()
        torch.testing.assert_close(found, gradients(objective, objective, *batches), atol=1e-5, rtol=1e-3)


def test_a_form_that_fails_or_disagrees_is_left_out_with_its_reason(replaying, monkeypatch):
    monkeypatch.setattr(acceleration, "compile_blocks", lambda _: 1 / 0)
    monkeypatch.setattr(replay, "captured", lambda run: (lambda: None, run()))  # It replays stale inputs.
    with seeded_objective(SMOKE) as objective:
        training_pass, batch = replaying(objective), made_up_batch(2)
        torch.testing.assert_close(training_pass(batch, seed=0), objective(batch))
    not_compiled, not_replayed = training_pass.left_out
    assert "division by zero" in not_compiled and "differs from the eager one" in not_replayed


def test_the_paper_recipe_fits_small_cards():
    """An H200 measured 31.3 GiB for 16 samples in bfloat16, eager."""
    for gibibytes, least, most in ((16, 4, 7), (24, 8, 11), (80, 16, 40)):
        assert least <= samples_that_fit(load_config("full", "paper"), gibibytes * 2**30, half=True) <= most


@pytest.mark.slow
def test_a_compiled_run_trains_as_an_eager_one_and_keeps_its_cache(cli):
    words = ["train", "full", *TINY, "model.prompt_depths=[0,0,0]", "model.removal_depths=[0,0,1]"]
    cli(*words, "--run-dir=eager").ok()
    said = run(*words, "train.compile=true", "--run-dir=compiled").ok().out
    assert "Compiling" in said and "not compiled" not in said and list(Path("compiled/compile-cache").glob("*/*"))
    ours, theirs = ([row["total"] for row in read(f"{name}/history.json")["train"]] for name in ("compiled", "eager"))
    assert ours == pytest.approx(theirs, rel=1e-3)
