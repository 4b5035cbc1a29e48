"""Frozen weights, such as a pretrained backbone's, are saved as checksums: their constructor gives them again."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pacsrnet.errors import InputError


def saved_without_frozen(make: Callable[[], nn.Module]) -> nn.Module:
    """What `make` builds. Frozen weights that a second build does not repeat, and small ones, are saved whole."""
    module = make()
    if frozen := _checksums(module):
        with torch.random.fork_rng(devices=[]):
            given = dict(frozen.items() & _checksums(make()).items())
        module.register_state_dict_post_hook(partial(_leave_out, given))
    module.register_load_state_dict_pre_hook(_put_back)
    return module


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def _checksums(module: nn.Module) -> dict[str, int]:
    parameters = module.named_parameters(remove_duplicate=False)
    return {name: _checksum(p) for name, p in parameters if not p.requires_grad and p.numel() >= 1000}


def _leave_out(given: dict[str, int], _: nn.Module, state: dict[str, Tensor], prefix: str, __: Any) -> None:
    for name, checksum in given.items():
        if _checksum(state[prefix + name]) == checksum:  # Training may have thawed it.
            state[prefix + name] = torch.tensor(checksum)


def _put_back(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if parameter.ndim and (saved := state.get(prefix + name, parameter)).ndim == 0 and saved.dtype == torch.int64:
            if int(saved) != _checksum(parameter):
                raise InputError(
                    f"{type(module).__name__} now builds another {name} than it was trained with. Frozen weights are "
                    "not saved with a run, so give it the same pretrained ones again."
                )
            state[prefix + name] = parameter.detach()
