"""What makes a step fast on a GPU, as far as a CPU can check it."""

import os
import socket
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import TINY, final_state, first_batch, read, run
from torch.utils._python_dispatch import TorchDispatchMode

from pacsrnet.config.schema import TrainConfig
from pacsrnet.errors import RunError
from pacsrnet.models.baselines.uformer import DropPath
from pacsrnet.models.folding import folded, with_fast_forms
from pacsrnet.models.layers import Stage
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.training import ShadowData, load_config
from pacsrnet.training.gpu import acceleration
from pacsrnet.training.gpu.trial import made_up_batch, samples_that_fit, seeded_objective
from pacsrnet.training.hardware import Hardware
from pacsrnet.training.objective import Objective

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
        assert len(trace.calls) <= 1500
        assert sum("sort" in name for name, _ in trace.calls) == 1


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
        compiled = acceleration.compile_blocks(fast, backend=lambda graph, _, **__: graphs.append(graph.code) or graph)
        torch.testing.assert_close(gradients(objective, compiled, batch), gradients(objective, fast, batch))
    assert any("softmax" in code for code in graphs) and not any("sort" in code for code in graphs)
    assert len(graphs) < sum(len(each) for each in objective.modules() if isinstance(each, Stage))


def test_recomputing_activations_keeps_the_gradients():
    found, calls, batch = [], [], made_up_batch(2, 32)
    with seeded_objective(SMOKE) as objective:
        objective.network.removal.body.encoder[-1][0].register_forward_pre_hook(lambda *_: calls.append(len(found)))
        for recompute in (False, True):
            training_pass = acceleration.TrainingPass(objective, TrainConfig(activation_checkpointing=recompute), CPU)
            found.append(gradients(objective, training_pass.form, batch))
    torch.testing.assert_close(*found)
    assert calls == [0, 1, 1]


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

    monkeypatch.setattr(acceleration, "captured", captured)
    monkeypatch.setattr(acceleration, "compile_blocks", lambda objective: objective)
    return make


@pytest.mark.parametrize("scaler", [None, torch.amp.GradScaler("cpu")])
def test_replayed_passes_accumulate_the_eager_gradients(replaying, scaler):
    batches = first_batch(ShadowData(SMOKE).data, 2), made_up_batch(2)
    with seeded_objective(SMOKE) as objective:
        torch.nn.init.zeros_(objective.network.removal.head.bias)
        training_pass = replaying(objective, scaler)
        found = gradients(objective, lambda batch: training_pass(batch, seed=0), *batches)
        assert isinstance(training_pass.form, acceleration.Replay) and not objective.network.removal.head.bias.any()
        torch.testing.assert_close(found, gradients(objective, objective, *batches), atol=1e-5, rtol=1e-3)


def test_a_form_that_fails_or_disagrees_is_left_out_with_its_reason(replaying, monkeypatch, caplog):
    monkeypatch.setattr(acceleration, "compile_blocks", lambda _: 1 / 0)
    monkeypatch.setattr(acceleration, "captured", lambda run: (lambda: None, run()))  # It replays stale inputs.
    with seeded_objective(SMOKE) as objective:
        training_pass, batch = replaying(objective), made_up_batch(2)
        torch.testing.assert_close(training_pass(batch, seed=0), objective(batch))
    not_compiled, not_replayed = (record.message for record in caplog.records if record.levelname == "ERROR")
    assert "division by zero" in not_compiled and "differs from the eager one" in not_replayed


def test_a_right_graph_is_kept_although_the_scalers_first_scale_overflows_float16(replaying):
    steep = replace(SMOKE, loss=replace(SMOKE.loss, removal_weight=30))
    with seeded_objective(steep) as objective, torch.autocast("cpu", torch.float16):
        training_pass = replaying(objective, torch.amp.GradScaler("cpu"))
        total = training_pass(made_up_batch(2, 32), seed=0)["total"]
    assert isinstance(training_pass.form, acceleration.Replay) and training_pass.form.scale == 65536
    assert not all(each.isfinite().all() for each in torch.autograd.grad(total, list(objective.parameters())))


def test_any_rank_says_what_it_left_out(replaying, monkeypatch, caplog):
    caplog.set_level("ERROR", "pacsrnet")  # As in the ranks above 0.
    monkeypatch.setattr(acceleration, "compile_blocks", lambda _: 1 / 0)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 5)
    with seeded_objective(SMOKE) as objective:
        replaying(objective)(made_up_batch(2, 32), seed=0)
    assert caplog.messages == ["Rank 5: The blocks are not compiled: division by zero"]


def test_each_node_has_its_own_triton_cache(monkeypatch):
    places = []
    for node in ("first", "second"):
        monkeypatch.setattr(os, "environ", {})
        monkeypatch.setattr(socket, "gethostname", lambda node=node: node)
        acceleration.keep_compile_cache(Path("cache"))
        places.append(os.environ)
    shared, own = ({each[name] for each in places} for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"))
    assert shared == {str(Path("cache").resolve())} and len(own) == 2


@pytest.mark.parametrize("spoilt", [False, True])
def test_a_failed_capture_leaves_its_stream_and_a_spoilt_one_stops_the_run(monkeypatch, spoilt):
    streams, capturing, modes = [], [], []

    @contextmanager
    def stream(side):
        streams.append(side)
        try:
            yield
        finally:
            streams.pop()

    def capture_end():
        capturing.clear()
        if spoilt:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    graph = SimpleNamespace(capture_begin=lambda **_: capturing.append(True), capture_end=capture_end)
    side = SimpleNamespace(wait_stream=lambda _: None)
    for name, result in {"CUDAGraph": graph, "Stream": side, "current_stream": None, "synchronize": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda result=result: result)
    monkeypatch.setattr(torch.cuda, "stream", stream)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(acceleration, "compile_blocks", lambda objective: objective)
    with seeded_objective(SMOKE) as objective:
        objective.register_forward_pre_hook(lambda *_: 1 / 0 if capturing else None)
        training_pass = acceleration.TrainingPass(objective, TrainConfig(compile=True), CPU)
        training_pass.replays = True
        with pytest.raises(RunError, match=r"train\.compile=false") if spoilt else nullcontext():
            training_pass(made_up_batch(2, 32), seed=0)
            assert training_pass.form is training_pass.eager
    assert streams == capturing == [] and modes == ["error", "default"]


@pytest.fixture
def card(monkeypatch):
    """CUDA's account of memory, for a card of `free` bytes on which a sample takes `each` of them."""
    card = SimpleNamespace(free=24e9, each=1.44e9, tried=[])

    def note(module, inputs):
        if isinstance(module, Objective):
            card.tried.append((*inputs[0].image.shape, torch.is_autocast_enabled("cpu")))
            if len(inputs[0].image) * card.each > card.free:
                raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (card.free, 80e9))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: None)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: card.tried[-1][0] * card.each)
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield card


@pytest.mark.parametrize(("free", "fits", "tried"), [(80, 16, [16]), (24, 8, [16, 8]), (11, 4, [16, 8, 4])])
def test_a_pass_is_sized_by_trying_it_at_its_own_size_and_precision(card, free, fits, tried):
    card.free, config = free * 1e9, load_config("removal_only", "smoke", overrides=["data.size=32"])
    assert samples_that_fit(config, 16, CPU, lambda: torch.autocast("cpu")) == fits
    assert card.tried == [(count, 3, 32, 32, True) for count in tried]


def test_a_run_with_passes_from_a_trial_is_the_run_with_those_passes(cli, card, monkeypatch):
    card.each, words = 8e9, ["train", "full", *TINY, "train.batch_size=6", "train.checkpoint_every=2"]
    cli(*words, "train.device_batch_size=2", "--run-dir=told").ok()
    monkeypatch.setattr(Hardware, "plan", lambda _: Hardware("cpu", 1, 1, "32-true", 6, 1, on_trial=True))
    assert "3 x 2 samples" in cli(*words, "--run-dir=tried").ok().out
    torch.testing.assert_close(final_state("tried"), final_state("told"), atol=0, rtol=0)
    for name in ("checkpoints/step-00000004.ckpt", "metrics.json"):
        Path("tried", name).unlink()
    Path("tried/run.json").write_text(Path("tried/run.json").read_text().replace('"finished"', '"running"'))
    assert "Resuming at step 2" in cli(*words, "--run-dir=tried").ok().out
    torch.testing.assert_close(final_state("tried"), final_state("told"), atol=0, rtol=0)
    assert read("tried/history.json")["validation"] == read("told/history.json")["validation"]


def test_planning_for_gpus_runs_nothing_and_asks_only_what_needs_no_context(monkeypatch):
    answers = {"device_count": 2, "get_device_capability": (8, 6), "get_arch_list": ["sm_80"]}
    monkeypatch.setattr(torch, "cuda", SimpleNamespace(**{k: lambda *_, v=v: v for k, v in answers.items()}))
    with Trace() as trace:
        plan = Hardware.plan(load_config("shadowdiffusion", "paper"))
    assert plan == Hardware("cuda", 2, 1, "bf16-mixed", 8, 1, on_trial=True) and trace.calls == []


@pytest.mark.slow
def test_compiled_blocks_drop_the_same_paths_as_eager_ones():
    stage, results = Stage([DropPath(0.5)]), []
    for form in (stage, acceleration.compile_blocks(stage)):
        torch.manual_seed(0)
        results.append(form(torch.ones(64, 1, 1, 1)))
    assert results[0].equal(results[1]) and 16 < results[0].count_nonzero() < 48


@pytest.mark.slow
def test_a_compiled_run_trains_as_an_eager_one_and_keeps_its_cache(cli):
    words = ["train", "full", *TINY, "model.prompt_depths=[0,0,0]", "model.removal_depths=[0,0,1]"]
    cli(*words, "--run-dir=eager").ok()
    said = run(*words, "train.compile=true", "--run-dir=compiled").ok().out
    assert "Compiling" in said and "not compiled" not in said and list(Path("compiled/compile-cache").glob("*/*"))
    ours, theirs = ([row["total"] for row in read(f"{name}/history.json")["train"]] for name in ("compiled", "eager"))
    assert ours == pytest.approx(theirs, rel=1e-3)
