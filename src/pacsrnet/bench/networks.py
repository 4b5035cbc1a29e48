"""A network's work, as `train` and `remove` do it, in functions to time."""

from dataclasses import replace

import torch
from torch import nn

from pacsrnet.bench.measure import Work
from pacsrnet.config.schema import Config
from pacsrnet.data.batch import Batch
from pacsrnet.models.folding import folded
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.removal import RemovalModule
from pacsrnet.training.gpu.acceleration import TrainingPass
from pacsrnet.training.gpu.trial import made_up_batch
from pacsrnet.training.objective import Objective, extra_losses
from pacsrnet.training.optimizers import make_optimizer


class Contestant:
    """An experiment's network, with random weights. On a GPU its steps are in bfloat16."""

    def __init__(self, config: Config, device: torch.device) -> None:
        torch.manual_seed(0)
        self.config, self.device = config, device
        self.network = PACSRNet(config.model).to(device)
        self.ours = isinstance(self.network.removal, RemovalModule)
        if self.ours:  # Its head starts at zero, and so would every gradient.
            nn.init.normal_(self.network.get_parameter("removal.head.weight"), std=0.01)

    def forward(self, side: int) -> Work:
        """One picture in float32. A prompt-aware network predicts its mask."""
        network, batch = folded(self.network).eval(), self._batch(1, side)
        mask = None if self.config.model.prompt_aware else batch.given_mask
        return torch.no_grad()(lambda: network(batch.image, batch.prompt, mask))

    def step(self, count: int, side: int, compiled: bool = False) -> Work:
        """The forward pass, the loss, the backward pass, clipping and the optimiser. The first call compiles."""
        train = replace(self.config.train, learning_rate=1e-6, compile=compiled)
        objective = Objective(self.network.train(), self.config.loss, extra_losses(self.config.loss).to(self.device))
        training_pass, optimizer = TrainingPass(objective, train, self.device), make_optimizer(self.network, train)
        batch = self._batch(count, side)

        def work() -> None:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"):
                loss = training_pass(batch, seed=0)["total"]
            loss.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

        return work

    def _batch(self, count: int, side: int) -> Batch:
        return Batch(*(field.to(self.device) for field in made_up_batch(count, side)))
