"""Faster forms of the paper's equations, as a transformation of the network that states them plainly.

A form takes a module's place only while the code and the layers that it was derived from are unchanged. So an edit to
either always takes effect: the edited module just runs as it is written.
"""

import copy
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import CodeType
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.dsla import DenseSparseAttention
from pacsrnet.models.layers import cropped, padded
from pacsrnet.models.sfi import FrequencyBranch, SpatialFrequencyInteraction
from pacsrnet.provenance import syntax_hash

Network = TypeVar("Network", bound=nn.Module)
Kernel = tuple[Tensor, Tensor]
"""A convolution's weight and bias."""
DERIVED_FROM = {
    "pacsrnet.models.dsla": "ff078ad54082",
    "pacsrnet.models.layers": "225294064040",
    "pacsrnet.models.sfi": "43042cc98065",
}
"""Each file's `syntax_hash`. Record a new one only after checking that the forms still follow from that file."""
_KERNELS = {"c1": 3, "c3": 1, "frequency.c2": 1, "aggregate": 1}


class OneSoftmax(DenseSparseAttention):
    """Eqs. 5-7 with one softmax: s is d, zeroed where the score is not positive, and renormalised."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, omega: Tensor) -> Tensor:
        scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-2, -1)
        d = scores.softmax(dim=-1)
        kept = torch.ops.aten.threshold_backward(d, scores.detach(), 0)  # d where the score is positive, else 0
        # A row's largest weight is at least 1 / tokens and is kept if any is, so the floor touches only rows without
        # a positive score, whose sparse term it leaves at zero.
        share = omega[1] / kept.sum(dim=-1, keepdim=True).clamp_min(0.5 / scores.shape[-1])
        weights = omega[0] * d if d.requires_grad else d.mul_(omega[0])
        return weights.addcmul_(share, kept).to(v.dtype) @ v


class FoldedInteraction(SpatialFrequencyInteraction):
    """Eqs. 2-4 are linear, so their layers, residuals and transforms multiply into two convolutions."""

    kept: list[Kernel] | None = None
    """The kernels, where the weights no longer change."""

    def kernels(self) -> list[Kernel]:
        """Of the spatial branch, then of the frequency branch if there is one."""
        width = self.c1.in_channels
        assert self.c1.bias is not None and self.c3.bias is not None and self.aggregate.bias is not None
        shares = self.aggregate.weight.flatten(1).split(width, dim=1)  # A's columns for each branch
        after_c1 = shares[-1] @ self.c3.weight.flatten(1)
        weight = (after_c1 @ self.c1.weight.permute(0, 2, 3, 1).flatten(1)).view(width, 3, 3, width)
        residuals = F.pad(shares[-1][:, None, None], (0, 0, 1, 1, 1, 1))
        bias = after_c1 @ self.c1.bias + shares[-1] @ self.c3.bias + self.aggregate.bias
        spatial = (weight + residuals).permute(0, 3, 1, 2), bias
        if self.frequency is None:
            return [spatial]
        c2, to_pixels = self.frequency.c2, self.frequency.basis.T
        assert c2.bias is not None
        weight = c2.weight.flatten(1) + torch.eye(4 * width, dtype=c2.weight.dtype, device=c2.weight.device)
        weight = shares[0] @ (to_pixels @ weight.reshape(4, -1)).view(4, width, -1)  # A and I after C2 and its residual
        weight = (to_pixels @ weight.view(4 * width, 4, width)).view(-1, 2, 2, width).permute(0, 3, 1, 2)  # D before
        return [spatial, (weight, (to_pixels @ c2.bias.view(4, width) @ shares[0].T).flatten())]

    def forward(self, f: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and _is_hooked(self):
            return super().forward(f)
        spatial, *frequency = self.kept or self.kernels()
        t = F.conv2d(f, *spatial, padding=1)
        for kernel in frequency:
            patches = F.conv2d(padded(f, 2, "constant"), *kernel, stride=2).permute(0, 2, 3, 1).unflatten(3, (2, -1))
            pixels = patches.transpose(2, 3).reshape(len(f), 2 * patches.shape[1], -1, f.shape[1])
            t = t + cropped(pixels.permute(0, 3, 1, 2), f.shape[2:])
        return t


def twin(module: Network, change: Callable[[nn.Module], None]) -> Network:
    """A copy of our own modules, each passed to `change`. Tensors and everyone else's modules are shared."""
    if not (type(module).__module__.startswith("pacsrnet.") or type(module) is nn.ModuleList):
        return module
    copied = copy.copy(module)
    copied._modules = {name: None if child is None else twin(child, change) for name, child in module._modules.items()}
    change(copied)
    return copied


def with_fast_forms(network: Network, fold: bool = True) -> Network:
    """A twin of the network, in which each unedited module has its faster form. `fold` is SFI's form."""
    forms: dict[type, type[nn.Module]] = {DenseSparseAttention: OneSoftmax}
    if fold:
        forms[SpatialFrequencyInteraction] = FoldedInteraction

    def change(module: nn.Module) -> None:
        if type(module) in forms and _is_unedited(module):
            module.__class__ = forms[type(module)]

    return twin(network, change)


@torch.no_grad()
def folded(network: Network) -> Network:
    """The faster forms for inference, with SFI's weights multiplied out once, on the device where they are now."""
    fast = with_fast_forms(network)
    for module in fast.modules():
        if isinstance(module, FoldedInteraction):
            module.kept = module.kernels()
    return fast


def _is_unedited(module: nn.Module) -> bool:
    """False if its source has changed, or if it or a layer is replaced, reconfigured, patched or hooked."""
    layers = dict(module.named_modules(remove_duplicate=False))
    classes = {each for layer in layers.values() for each in type(layer).__mro__ if each in (type(layer), nn.Conv2d)}
    return (
        all(_is_as_built(name, layer) for name, layer in layers.items() if name)
        and not any(callable(value) for layer in layers.values() for value in vars(layer).values())
        and not _is_hooked(module)
        and all(map(_is_as_written, classes))
    )


def _is_hooked(module: nn.Module) -> bool:
    """Whether a hook would run around it or one of its layers."""
    kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    on_all = any(getattr(nn.modules.module, f"_global{kind}") for kind in kinds)
    return on_all or any(getattr(layer, kind) for layer in module.modules() for kind in kinds)


def _is_as_built(name: str, layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d):
        return type(layer) is FrequencyBranch and name == "frequency"
    side = _KERNELS.get(name, 0)
    return (
        (layer.kernel_size, layer.padding, layer.padding_mode) == ((side, side), (side // 2, side // 2), "zeros")
        and layer.stride == layer.dilation == (1, 1)
        and layer.groups == 1
        and (layer.in_channels == layer.out_channels or name == "aggregate")
        and layer.bias is not None
    )


def _is_as_written(kind: type) -> bool:
    """Its file is the recorded one, and its methods are that file's: not patched, nor from another version of it."""
    if kind is not nn.Conv2d and kind.__module__ not in DERIVED_FROM:
        return False
    try:
        found, functions = _compiled(Path(inspect.getfile(kind)).read_bytes())
    except (OSError, SyntaxError):  # Someone is editing it while a run goes on.
        return False
    methods = [value for value in vars(kind).values() if callable(value) or inspect.ismethoddescriptor(value)]
    return found == DERIVED_FROM.get(kind.__module__, found) and all(
        getattr(method, "__code__", None) in functions for method in methods
    )


@cache
def _compiled(source: bytes) -> tuple[str, set[CodeType]]:
    """A file's hash, and the code of its classes' methods."""
    bodies = [each for each in compile(source, "", "exec").co_consts if isinstance(each, CodeType)]
    return syntax_hash(source), {each for body in bodies for each in body.co_consts if isinstance(each, CodeType)}
