"""A fingerprint of what a run's code does, as opposed to how it is written.

It is a few numbers from the first samples and from one seeded step on a tiny batch. An edit to a block, a loss or an
augmentation moves them; a comment, a rename or an edit elsewhere does not. They are compared within a tolerance,
because another CPU or another number of threads rounds differently.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pacsrnet.config.schema import Config
from pacsrnet.training.optimizers import decay_at, make_optimizer, rate_share
from pacsrnet.training.probe import made_up_batch, seeded_objective

if TYPE_CHECKING:
    from pacsrnet.training.datamodule import ShadowData

Behaviour = dict[str, list[float]]
_TOLERANCES = {"the samples": 2e-3, "the network": 2e-3, "the loss": 1e-4, "the gradients": 5e-3, "the update": 2e-2}
"""Relative. Muon's update is worked out in bfloat16 on some CPUs. What is not named must be equal to 1e-6."""


def behaviour(config: Config, data: "ShadowData") -> Behaviour:
    train, batch = config.train, made_up_batch(2)
    steps = sorted({1, 3, 10, 30, *(round(share * train.max_steps) for share in np.linspace(0, 1, 9))})
    with seeded_objective(config) as objective:
        network = objective.network
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        start = [parameter.detach().clone() for parameter in parameters]
        terms = objective(batch)
        terms["total"].backward()
        gradients = _sizes((parameter.grad for parameter in parameters), groups=64)
        with torch.no_grad():
            located = network.locate(batch.image, batch.prompt) if network.prompt_aware else None
            outputs = [located.logits - located.logits.mean()] if located else []
            if not hasattr(network.removal, "objective"):  # Such a network may take long to sample a picture.
                outputs.append(network.remove(batch.image, batch.given_mask, located.features if located else ()))
                outputs[-1] = outputs[-1] - batch.image
        optimizer = make_optimizer(network, train)
        optimizer.step()
    groups = [
        [sum(p.numel() for p in group["params"]), group["lr"], group["weight_decay"], *group.get("betas", ())]
        for group in optimizer.param_groups
    ]
    return {
        "the samples": [moment for field in data.data.probe(16) for moment in _moments(field)],
        "the network": [*_sizes(start), *(moment for output in outputs for moment in _moments(output))],
        "the loss": [float(term.detach().nan_to_num()) for term in terms.values()],
        "the gradients": gradients,
        "the optimiser": [float(value) for group in groups for value in group],
        "the update": _sizes((after - before for after, before in zip(parameters, start, strict=True)), groups=2),
        "the schedule": [rate_share(step, train.max_steps, train) for step in steps],
        "the weight average": [decay_at(step, train.average_decay) for step in steps],
    }


def differing(before: Mapping[str, list[float]], now: Mapping[str, list[float]]) -> list[str]:
    """The names of what has changed."""

    def same(name: str) -> bool:
        old, new, tolerance = np.array(before[name]), np.array(now[name]), _TOLERANCES.get(name, 1e-6)
        # A gradient that should be zero, such as a bias's before BatchNorm, is rounding alone.
        floor = 1e-5 * np.abs(old).max(initial=0) if name == "the gradients" else 1e-9
        return old.shape == new.shape and np.allclose(new, old, tolerance, floor, equal_nan=True)

    return [name for name in now if name in before and not same(name)]


def _sizes(tensors: Iterable[Tensor | None], groups: int = 12) -> list[float]:
    """The norm of each of a few runs of consecutive tensors."""
    norms = np.array([0.0 if tensor is None else float(tensor.detach().norm()) for tensor in tensors])
    return [float(np.linalg.norm(group)) for group in np.array_split(np.nan_to_num(norms, posinf=0), groups)]


def _moments(tensor: Tensor) -> list[float]:
    """Positive sums that see a tensor's scale, sign and arrangement, and that no cancellation makes fragile."""
    values = tensor.detach().float().nan_to_num().double()
    values = values.flatten() if values.ndim < 4 else values.transpose(0, 3).flatten()
    ramp = torch.linspace(0, 1, len(values), dtype=torch.float64)
    return [float(each.mean()) for each in (values.abs(), (values - values.mean()).abs() * ramp, values.sigmoid())]
