"""A run's network and loss on a tiny made-up batch, on the CPU: for its fingerprint, and to size its passes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from pacsrnet.config.schema import Config
from pacsrnet.data.batch import Batch
from pacsrnet.models.folding import with_fast_forms
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.prompts.encode import CHANNELS
from pacsrnet.training.objective import Objective, extra_losses

SIDE = 64


def made_up_batch(count: int, side: int = SIDE) -> Batch:
    """Noise with a darkened box. Every second sample is given its mask."""
    rng = np.random.default_rng(0)

    def noise(channels: int) -> Tensor:
        return torch.from_numpy(rng.random((count, channels, side, side), np.float32))

    shadow = torch.zeros(count, 1, side, side, dtype=torch.bool)
    shadow[..., side // 4 : side // 2, side // 8 : side // 2] = True
    target, yes = 0.3 + 0.5 * noise(3), torch.ones(count, dtype=torch.bool)
    return Batch(
        image=torch.where(shadow, target / 2, target),
        target=target,
        prompt=noise(CHANNELS),
        shadow=shadow,
        all_shadows=shadow | shadow.flip(3),
        subjects=shadow.flip(2),
        knows_all_shadows=yes,
        knows_subjects=yes,
        given_mask=shadow.float(),
        use_true_mask=torch.arange(count) % 2 == 1,
        relit=yes,
        seed=torch.arange(1, count + 1),
    )


@contextmanager
def seeded_objective(config: Config) -> Iterator[Objective]:
    """The same whatever the run's seed. The caller's random numbers are left alone."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        network = PACSRNet(config.model)
        for parameter in network.parameters():
            if not parameter.any():  # A head that starts at zero would hide everything before it.
                torch.nn.init.uniform_(parameter, -0.01, 0.01)
        for parameter in (p for stage in network.stages() for p in stage.parameters() if p.ndim > 1):
            parameter.data *= 2  # As first drawn, attention is nearly even and a block adds little.
        yield Objective(network, config.loss, extra_losses(config.loss))


def training_bytes(config: Config) -> tuple[int, float]:
    """In float32: what a run holds whatever its batch, and what a pass keeps of each sample for the gradients."""

    def kept(objective: Objective, count: int) -> int:
        storages: dict[int, Tensor] = {}

        def note(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.detach()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            objective(made_up_batch(count))
        return sum(tensor.untyped_storage().nbytes() for tensor in storages.values())

    with seeded_objective(config) as objective:
        objective = with_fast_forms(objective)
        per_sample = kept(objective, 3) - kept(objective, 2)
    # The weights, their average, two moments, and the gradients with their copies in a graph and in DDP's buckets.
    return 8 * sum(p.nbytes for p in objective.parameters()), per_sample * (config.data.size / SIDE) ** 2
