"""AdamW, as in the paper's lineage, or Muon, which gets further in a short run."""

import torch
from torch import nn

from pacsrnet.config.schema import TrainConfig


def make_optimizer(network: nn.Module, train: TrainConfig, fused: bool = True) -> torch.optim.Optimizer:
    """Weight decay and Muon apply to the matrices inside the two U-Nets, not to stems, heads, norms or biases."""
    groups: dict[bool, list[nn.Parameter]] = {True: [], False: []}
    for name, parameter in network.named_parameters():
        groups[".body." in name and parameter.ndim == 4 and parameter.shape[1] > 1].append(parameter)
    hidden = {"params": groups[True], "weight_decay": train.weight_decay, "lr": train.learning_rate}
    others = {"params": groups[False], "weight_decay": 0.0, "lr": train.learning_rate}
    if train.optimizer == "adamw":
        return torch.optim.AdamW([hidden, others], fused=fused)

    from pacsrnet.training.muon import Muon  # Its library is slow to import.

    others |= {"use_muon": False, "lr": train.learning_rate / 2, "betas": (0.9, 0.99)}
    return Muon([hidden | {"use_muon": True}, others])
