"""AdamW, as in the paper's lineage, Muon, which gets further in a short run, or any other; and the schedules."""

import inspect
import math

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from pacsrnet.config.schema import TrainConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.prompt_aware import PromptAwareModule
from pacsrnet.models.removal import RemovalModule
from pacsrnet.parts import build, find_class

_MATRICES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.MultiheadAttention)


def hidden_matrices(network: PACSRNet) -> set[nn.Parameter]:
    """The weights of linear layers and convolutions that mix channels, other than stems and heads.

    In our modules, those are the ones inside the U-Net. In another network, a stem or a head is a convolution with a
    picture's few channels on one side.
    """
    found = set[nn.Parameter]()
    for part in network.children():
        ours = isinstance(part, RemovalModule | PromptAwareModule)
        body = part.get_submodule("body") if ours else part
        layers = (layer for layer in body.modules() if isinstance(layer, _MATRICES))
        matrices = [p for layer in layers for p in layer.parameters(recurse=False) if p.ndim > 1 and p.shape[1] > 1]
        found.update(p for p in matrices if ours or p.ndim == 2 or min(p.shape[:2]) > 4)
    return found


def make_optimizer(network: PACSRNet, train: TrainConfig, fused: bool = True) -> torch.optim.Optimizer:
    """Weight decay and Muon apply to the hidden matrices, not to stems, heads, norms or biases."""
    matrices, parameters = hidden_matrices(network), [p for p in network.parameters() if p.requires_grad]
    rate = train.learning_rate
    hidden = {"params": [p for p in parameters if p in matrices], "weight_decay": train.weight_decay, "lr": rate}
    others = {"params": [p for p in parameters if p not in matrices], "weight_decay": 0.0, "lr": rate}
    if isinstance(part := train.optimizer, dict):
        own = {key: part[key] for key in ("lr", "weight_decay") if key in part}
        groups = [hidden, others] if train.weight_decay else [others | {"params": parameters}]  # Some take only one.
        groups = [group | own for group in groups if group["params"]]
        return build("train.optimizer", {"lr": rate} | part, torch.optim.Optimizer, groups)
    if train.optimizer == "adamw":
        return torch.optim.AdamW([hidden, others], fused=fused)

    from pacsrnet.training.muon import Muon  # Its library is slow to import.

    others |= {"use_muon": False, "lr": rate / 2, "betas": (0.9, 0.99)}
    return Muon([hidden | {"use_muon": True}, others])


def make_schedule(optimizer: torch.optim.Optimizer, train: TrainConfig, steps: int) -> LRScheduler:
    """It is stepped after each of `steps`."""
    if not isinstance(part := train.schedule, dict):
        return LambdaLR(optimizer, lambda step: rate_share(step, steps, train))
    takes = inspect.signature(find_class("train.schedule", part, LRScheduler)).parameters
    known = {"T_max": steps, "total_steps": steps, "max_lr": optimizer.param_groups[0]["lr"]}
    return build("train.schedule", {key: known[key] for key in known if key in takes} | part, LRScheduler, optimizer)


def rate_share(step: int, steps: int, train: TrainConfig) -> float:
    """The share of the peak rate at a step of a run of `steps`: a linear warm-up, then a fall to 1% or none."""
    warmup = max(1, round(train.warmup * steps))
    if step < warmup:
        return (step + 1) / warmup
    if train.schedule == "constant":
        return 1.0
    done = min(1.0, (step - warmup) / max(1, steps - warmup))
    if train.schedule == "trapezoid":  # Level for the first 30%.
        return min(1.0, 0.01 + (1 - done) / 0.7)
    return 0.01 + 0.495 * (1 + math.cos(math.pi * done))
