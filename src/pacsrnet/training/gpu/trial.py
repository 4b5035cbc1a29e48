"""A run's network and loss on a made-up batch: to size its passes, and to time them."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import torch
from lightning.pytorch.utilities.memory import garbage_collection_cuda, is_oom_error

from pacsrnet.config.schema import Config
from pacsrnet.data.batch import Batch
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.prompts.encode import CHANNELS
from pacsrnet.training.gpu.acceleration import TrainingPass
from pacsrnet.training.objective import Objective, extra_losses

_GPU_SHARE = 0.75
"""Of a GPU's free memory, for a training step. The rest is for making samples, validation and fragmentation."""


def made_up_batch(count: int, side: int = 64, device: torch.device | str = "cpu") -> Batch:
    """Noise with a darkened box. Every second sample is given its mask."""
    noise = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    shadow = torch.zeros(count, 1, side, side, dtype=torch.bool)
    shadow[..., side // 4 : side // 2, side // 8 : side // 2] = True
    target, yes = 0.3 + 0.5 * noise(count, 3, side, side), torch.ones(count, dtype=torch.bool)
    batch = Batch(
        image=torch.where(shadow, target / 2, target),
        target=target,
        prompt=noise(count, CHANNELS, side, side),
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
    return Batch(*(field.to(device) for field in batch))


@contextmanager
def seeded_objective(config: Config) -> Iterator[Objective]:
    """The same whatever the run's seed. The caller's random numbers are left alone."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        network = PACSRNet(config.model)
        for parameter in network.parameters():
            if not parameter.any():  # A head that starts at zero would hide everything before it.
                torch.nn.init.uniform_(parameter, -0.01, 0.01)
        yield Objective(network, config.loss, extra_losses(config.loss), config.data.removal_rate)


def samples_that_fit(
    config: Config, most: int, device: torch.device, precision: Callable[[], AbstractContextManager[object]]
) -> int:
    """The largest divisor of `most` whose forward and backward pass, tried on this GPU, leaves room to spare."""

    def peak(objective: Objective, count: int) -> float:
        torch.cuda.reset_peak_memory_stats(device)
        try:
            with precision():
                total = objective(made_up_batch(count, config.data.size, device))["total"]
            total.backward()
        except RuntimeError as error:
            if is_oom_error(error):
                return math.inf
            raise
        return torch.cuda.max_memory_allocated(device)

    garbage_collection_cuda()
    room = _GPU_SHARE * torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_allocated(device)
    with seeded_objective(config) as objective:
        objective = TrainingPass(objective.to(device), config.train, device).eager
        # The weights' average, two moments, and the gradients' copies in a graph, in its check and in DDP's buckets.
        room -= 6 * sum(parameter.nbytes for parameter in objective.parameters())
        fits = next((n for n in range(most, 1, -1) if most % n == 0 and peak(objective, n) <= room), 1)
    del objective
    garbage_collection_cuda()
    return fits
