"""The network's work, as functions to time."""

from dataclasses import replace

import torch
from torch import Tensor

from pacsrnet.bench.measure import Work
from pacsrnet.config.schema import Config
from pacsrnet.data.stream import Batch
from pacsrnet.models.dsla import dense_sparse_attention
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.prompts.encode import CHANNELS
from pacsrnet.training.loss import joint_loss
from pacsrnet.training.optimizers import make_optimizer


def network_of(config: Config, whole: bool, device: torch.device) -> PACSRNet:
    torch.manual_seed(0)
    network = PACSRNet(replace(config.model, prompt_aware=whole))
    torch.nn.init.normal_(network.removal.head.weight, std=0.01)  # A zero head would make every gradient zero.
    return network.to(device)


def _batch(count: int, side: int, device: torch.device) -> Batch:
    image, target = torch.randint(256, (2, count, 3, side, side), dtype=torch.uint8, device=device)
    prompt, masks = torch.rand(count, CHANNELS, side, side, device=device), image > 200
    flags = torch.ones(count, 3, dtype=torch.bool, device=device)
    return Batch(
        image, target, prompt, masks, flags, masks[:, :1], ~flags[:, 0], flags[:, 0], torch.arange(count, device=device)
    )


def forward(network: PACSRNet, side: int, device: torch.device) -> Work:
    batch = _batch(1, side, device)
    mask = None if network.config.prompt_aware else batch.masks[:, :1].float()
    return torch.no_grad()(lambda: network(batch.image / 255, batch.prompt, mask))


def step(network: PACSRNet, config: Config, count: int, side: int, device: torch.device, bf16: bool = False) -> Work:
    """Forward, loss, backward, clipping and the recipe's optimiser."""
    batch, optimizer = _batch(count, side, device), make_optimizer(network, replace(config.train, learning_rate=1e-6))

    def work() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            output = network(
                batch.image / 255, batch.prompt, batch.masks[:, :1].float(), batch.use_true_mask, batch.seed
            )
            loss = joint_loss(output, batch, config.loss)["total"]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return work


def _written_out(q: Tensor, k: Tensor, v: Tensor, omega: Tensor) -> Tensor:
    scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
    sparse = scores.masked_fill(scores <= 0, -torch.inf).softmax(dim=-1).nan_to_num()
    return (omega[0] * scores.softmax(dim=-1) + omega[1] * sparse) @ v


def attention(written_out: bool, device: torch.device) -> Work:
    """Eqs. 5-7, forward and backward, on the windows of the paper-scale first stage at 256x256."""
    q, k, v = (torch.randn(1024, 1, 64, 32, device=device, requires_grad=True) for _ in range(3))
    omega = torch.full((2,), 0.5, device=device, requires_grad=True)
    function = _written_out if written_out else dense_sparse_attention
    return lambda: torch.autograd.grad(function(q, k, v, omega).sum(), (q, k, v, omega))
