"""AdamW, as in the paper's lineage, or Muon, which gets further in a short run; and the schedules."""

import math

import torch
from torch import nn

from pacsrnet.config.schema import TrainConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.removal import RemovalModule

_MATRICES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.MultiheadAttention)


def hidden_matrices(network: PACSRNet) -> set[nn.Parameter]:
    """The weights of linear layers and convolutions that mix channels, other than stems and heads.

    In our modules, those are the ones inside the U-Net. In another network, a stem or a head is a convolution with a
    picture's few channels on one side.
    """
    ours = isinstance(network.removal, RemovalModule)
    bodies = [part.get_submodule("body") for part in network.children() if ours or part is not network.removal]

    def matrices(module: nn.Module) -> list[nn.Parameter]:
        layers = (layer for layer in module.modules() if isinstance(layer, _MATRICES))
        return [p for layer in layers for p in layer.parameters(recurse=False) if p.ndim > 1 and p.shape[1] > 1]

    others = [] if ours else [p for p in matrices(network.removal) if p.ndim == 2 or min(p.shape[:2]) > 4]
    return {*others, *(parameter for body in bodies for parameter in matrices(body))}


def make_optimizer(network: PACSRNet, train: TrainConfig, fused: bool = True) -> torch.optim.Optimizer:
    """Weight decay and Muon apply to the hidden matrices, not to stems, heads, norms or biases."""
    matrices, parameters = hidden_matrices(network), [p for p in network.parameters() if p.requires_grad]
    rate = train.learning_rate
    hidden = {"params": [p for p in parameters if p in matrices], "weight_decay": train.weight_decay, "lr": rate}
    others = {"params": [p for p in parameters if p not in matrices], "weight_decay": 0.0, "lr": rate}
    if train.optimizer == "adamw":
        return torch.optim.AdamW([hidden, others], fused=fused)

    from pacsrnet.training.muon import Muon  # Its library is slow to import.

    others |= {"use_muon": False, "lr": rate / 2, "betas": (0.9, 0.99)}
    return Muon([hidden | {"use_muon": True}, others])


def rate_share(step: int, steps: int, train: TrainConfig) -> float:
    """The share of the peak rate at a step of a run of `steps`: a linear warm-up, then a fall to 1%."""
    warmup = max(1, round(train.warmup * steps))
    if step < warmup:
        return (step + 1) / warmup
    done = min(1.0, (step - warmup) / max(1, steps - warmup))
    if train.schedule == "trapezoid":  # Level for the first 30%.
        return min(1.0, 0.01 + (1 - done) / 0.7)
    return 0.01 + 0.495 * (1 + math.cos(math.pi * done))
