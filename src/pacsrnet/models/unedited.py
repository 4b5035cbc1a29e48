"""Whether a module is still the one that its faster form in `folding.py` was derived from."""

import inspect
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType

from torch import nn

from pacsrnet.provenance import syntax_hash

DERIVED_FROM = {
    "pacsrnet.models.dsla": "9d0b83f6a7e5",
    "pacsrnet.models.layers": "19b206553617",
    "pacsrnet.models.sfi": "f8d2a678e524",
    "pacsrnet.models.wavelet": "2dda2759a071",
}
"""Each file's `syntax_hash`. Record a new one only after checking that the forms still follow from that file."""
_KERNELS = {"c1": 3, "c3": 1, "frequency.c2": 1, "aggregate": 1, "expand": 1, "local": 3, "gate": 1, "project": 1}
_OTHER_LAYERS = {"frequency": "FrequencyBranch", "frequency.dwt": "Wavelet"}


def is_unedited(module: nn.Module) -> bool:
    """False if its source has changed, or if it or a layer is replaced, reconfigured, patched or hooked."""
    layers = dict(module.named_modules(remove_duplicate=False))
    classes = {each for layer in layers.values() for each in type(layer).__mro__ if each in (type(layer), nn.Conv2d)}
    return (
        all(_is_as_built(name, layer) for name, layer in layers.items() if name)
        and not any(callable(value) for layer in layers.values() for value in vars(layer).values())
        and not is_hooked(module)
        and all(map(_is_as_written, classes))
    )


def is_hooked(module: nn.Module) -> bool:
    """Whether a hook would run around it or one of its layers."""
    kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    on_all = any(getattr(nn.modules.module, f"_global{kind}") for kind in kinds)
    return on_all or any(getattr(layer, kind) for layer in module.modules() for kind in kinds)


def _is_as_built(name: str, layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d):
        return type(layer).__name__ == _OTHER_LAYERS.get(name)
    side = _KERNELS.get(name, 0)
    return (
        (layer.kernel_size, layer.padding, layer.padding_mode) == ((side, side), (side // 2, side // 2), "zeros")
        and layer.stride == layer.dilation == (1, 1)
        and layer.groups == (layer.in_channels if name == "local" else 1)
        and (layer.in_channels == layer.out_channels or name in ("aggregate", "expand", "gate", "project"))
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
    def nested(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    return syntax_hash(source), set(nested(compile(source, "", "exec")))
