"""A network's work, as `train` and `remove` do it, in functions to time."""

from dataclasses import replace

import torch
from torch import nn

from pacsrnet.bench.measure import Work
from pacsrnet.config.schema import Config
from pacsrnet.data.batch import Batch
from pacsrnet.models.folding import folded, with_fast_forms
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.removal import RemovalModule
from pacsrnet.prompts.encode import CHANNELS
from pacsrnet.training.objective import Objective
from pacsrnet.training.optimizers import make_optimizer


class Contestant:
    """An experiment's network, with random weights. On a GPU its steps are in bfloat16."""

    def __init__(self, config: Config, device: torch.device) -> None:
        torch.manual_seed(0)
        self.config, self.device = config, device
        self.network = PACSRNet(config.model).to(device)
        if isinstance(self.network.removal, RemovalModule):  # Its head starts at zero, and so would every gradient.
            nn.init.normal_(self.network.removal.head.weight, std=0.01)

    def forward(self, side: int) -> Work:
        """One picture in float32. A prompt-aware network predicts its mask."""
        network, batch = folded(self.network).eval(), self._batch(1, side)
        mask = None if self.config.model.prompt_aware else batch.given_mask
        return torch.no_grad()(lambda: network(batch.image, batch.prompt, mask))

    def step(self, count: int, side: int) -> Work:
        """The forward pass, the loss, the backward pass, clipping and the optimiser."""
        objective = Objective(with_fast_forms(self.network), self.config.loss, nn.ModuleDict())
        optimizer = make_optimizer(self.network, replace(self.config.train, learning_rate=1e-6))
        batch = self._batch(count, side)

        def work() -> None:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"):
                loss = objective(batch)["total"]
            loss.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

        return work

    def _batch(self, count: int, side: int) -> Batch:
        with self.device:
            image, target = torch.rand(2, count, 3, side, side)
            shadow, yes = image[:, :1] > 0.8, torch.ones(count, dtype=torch.bool)
            return Batch(
                image=image,
                target=target,
                prompt=torch.rand(count, CHANNELS, side, side),
                shadow=shadow,
                all_shadows=shadow,
                subjects=shadow,
                knows_all_shadows=yes,
                knows_subjects=yes,
                given_mask=shadow.float(),
                use_true_mask=~yes,
                relit=yes,
                seed=torch.arange(count),
            )
