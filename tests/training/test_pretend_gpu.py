"""What runs on a GPU must run on the pretend one, and give what the CPU gives."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pretend_gpu
import pytest
import torch
from helpers import ROOT
from pretend_gpu import NAME, refusing
from torch.overrides import TorchFunctionMode
from torch.utils.data import default_collate

from pacsrnet import Dot, ShadowMask, ShadowRemover, SubjectMask
from pacsrnet.config.load import load_config
from pacsrnet.data.batch import Batch
from pacsrnet.data.scenes.split import SceneSplit
from pacsrnet.data.training_data import TrainingData
from pacsrnet.evaluation.evaluator import Evaluator
from pacsrnet.evaluation.methods import NetworkAlone
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import load_weights
from pacsrnet.parts import flatten
from pacsrnet.training.gpu.acceleration import TrainingPass
from pacsrnet.training.gpu.trial import made_up_batch, seeded_objective
from pacsrnet.training.optimizers import make_optimizer

FILES = [*ROOT.glob("experiments/**/*.yaml"), *ROOT.glob("ablations/**/*.yaml")]
NETWORKS = [[path.stem] for path in sorted(FILES) if path.parent.name != "recipes"]
NETWORKS += [["full", "model.mending=true", "loss.edge_weight=1", "loss.cast_weight=1", "train.optimizer=muon"]]
NETWORKS += [["full", "train.activation_checkpointing=true"]]


def entered(work, *arguments):
    with pretend_gpu.Device():
        return work(*arguments)


@pytest.fixture(scope="module")
def there():
    """Calls a function in the one process that has the device."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), pretend_gpu.install) as pool:
        yield lambda work, *arguments: pool.submit(entered, work, *arguments).result()


def moved(batch, device):
    return type(batch)(*(field.to(device) for field in batch))


def mistakes():
    ones = torch.ones(3, device=NAME)
    for mistake, cause in [
        (lambda: ones + torch.ones(3), "two devices"),
        (lambda: torch.rand(3, device=NAME, generator=torch.Generator()), "generator"),
        (lambda: bool(ones.sum()), "read"),
        (lambda: ones[ones > 0], "read"),
        (lambda: ones.nonzero(), "read"),
        (lambda: ones.tolist(), "read"),
        (lambda: ones.new_tensor([1, 2]), "upload"),
        (lambda: ones[[0, 2]], "upload"),
    ]:
        with refusing("read", "upload"), pytest.raises(RuntimeError, match=cause):
            mistake()
    return (ones * torch.tensor(2)).tolist()


def test_the_device_catches_what_cuda_would(there):
    assert there(mistakes) == [2, 2, 2]


def step(device, experiment, *settings):
    """The loss and the result before the step, and how many tensors it moved."""
    config, batch = load_config(experiment, "smoke", overrides=settings), made_up_batch(2, 32, device)
    with seeded_objective(config) as objective:
        network = objective.to(device).network
    with torch.no_grad():
        result = network.eval()(batch.image, batch.prompt, batch.given_mask).image
    before = [parameter.detach().clone() for parameter in network.train().parameters()]
    training_pass = TrainingPass(objective, config.train, torch.device(device))
    optimizer = make_optimizer(network, config.train, fused=False)
    with refusing("read", "upload"):  # So a CUDA graph can hold it.
        total = training_pass(batch, seed=0)["total"]
        total.backward()
    with refusing("read"):
        optimizer.step()
    changed = [not old.equal(new) for old, new in zip(before, network.parameters(), strict=True)]
    return total.item(), result.cpu().numpy(), np.mean(changed)


@pytest.mark.parametrize("words", NETWORKS, ids=" ".join)
def test_a_networks_step_never_waits_and_gives_the_cpus_numbers(there, words):
    (loss, result, changed), (cpu_loss, cpu_result, _) = there(step, NAME, *words), step("cpu", *words)
    assert loss == pytest.approx(cpu_loss, rel=1e-4) and changed > 0.9
    np.testing.assert_allclose(result, cpu_result, atol=1e-4, rtol=1e-4)


def under_autocast():
    calls = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.add((function.__name__, torch.is_autocast_enabled(NAME)))
            return function(*args, **(kwargs or {}))

    network, batch = PACSRNet(load_config("full", "smoke").model).to(NAME), made_up_batch(1, 32, NAME)
    with torch.autocast(NAME, torch.bfloat16), Watch():
        network(batch.image, batch.prompt)
    return calls


def test_autocast_is_off_where_it_would_turn_the_residual_stream_to_float32(there):
    calls = {call for call in there(under_autocast) if call[0] in ("conv2d", "interpolate", "layer_norm")}
    assert calls == {("conv2d", True), ("interpolate", False), ("layer_norm", False)}


def samples(device, recipe):
    data = TrainingData(load_config("full", recipe, overrides=["data.size=64"]).data, seed=0)
    loaded = moved(default_collate([data.stream[position] for position in range(6)]), device)
    with refusing("read"):
        batch = loaded.unpacked()
    assert {field.device.type for field in batch} == {device}
    return [field.cpu().float().numpy() for field in batch]


@pytest.mark.parametrize("recipe", ["smoke", "release"])
def test_the_scenes_are_the_cpus(there, recipe):
    for name, ours, theirs in zip(Batch._fields, there(samples, NAME, recipe), samples("cpu", recipe), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=name)


def scores(device):
    weights, evaluator = load_weights(), Evaluator(device=torch.device(device))
    weights.network.to(device)
    evaluator.score(
        NetworkAlone(replace(weights, usage=replace(weights.usage, size=64))), [SceneSplit("test", 1, 96)[0]]
    )
    return dict(flatten(evaluator.summary()))


def test_the_evaluator_gives_the_cpus_scores(there):
    found = there(scores, NAME)
    assert "dot.iou" in found and found == pytest.approx(scores("cpu"), abs=0.01)


def removed(device, sample):
    weights = load_weights()
    weights.network.to(device)
    session, subject = ShadowRemover(weights, segmenter=False).open(sample.image), sample.subjects[0]
    row, column = np.argwhere(subject).mean(axis=0)
    prompts = Dot(column, row), SubjectMask(subject), ShadowMask(sample.shadow)
    return np.stack([session.predict(prompt).image for prompt in prompts]).astype(int)


def test_the_pipeline_gives_the_cpus_pictures(there, scene):
    found = there(removed, NAME, scene[0])
    assert abs(found - removed("cpu", scene[0])).max() <= 1 and abs(found[1] - scene[0].image).max() > 20
