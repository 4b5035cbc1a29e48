"""A second device for a machine without one: torch's PrivateUse1 backend, whose numbers the CPU works out.

As CUDA does, it refuses to mix its tensors with the host's, and can refuse whatever would make the host wait. It says
nothing of speed, memory, streams, Triton, autocast's choices or a real capture. A process can never drop it again.
"""

from contextlib import contextmanager
from functools import cache

import torch
from kornia.core.check import disable_checks
from torch.utils._python_dispatch import TorchDispatchMode

NAME = "pretend"
aten = torch.ops.aten
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_TAKE_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")
_READ_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_refused = set()
_kept = []


def install():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    _kept.append(library := torch.library.Library("_", "IMPL"))
    library.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=...)` then moves its result as `to` does.
    disable_checks()  # kornia's read values back on any device but CUDA.
    torch.__future__.set_overwrite_module_params_on_conversion(True)


@contextmanager
def refusing(*kinds):
    """`read` brings a value back, and the host waits. `upload` copies from the host, which no CUDA graph can hold."""
    _refused.update(kinds)
    try:
        yield
    finally:
        _refused.clear()


def _note(kind, operation):
    if kind in _refused:
        raise RuntimeError(f"{operation} is a refused {kind}")


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        self = cls._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        self.held = values
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError(f"{operation} needs a running `Device`")

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Remote({self.held!r})"


def _mapped(kind, change, value):
    """As torch's `tree_map_only`, which would take longer than the operations."""
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return type(value)([_mapped(kind, change, each) for each in value])
    return change(value) if isinstance(value, kind) else value


@cache
def _is_composite(operation):
    return torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), _COMPOSITE)


class Device(TorchDispatchMode):
    """Runs the operations, while it is entered."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operation.overloadpacket.__name__
        leaves = []
        _mapped(torch.Tensor | torch.device, leaves.append, [*args, *kwargs.values()])
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        target = next((each for each in leaves if isinstance(each, torch.device)), None)
        reads = any(isinstance(each, Remote) for each in tensors)
        writes = reads if target is None else target.type == NAME
        if not reads and not writes:
            return operation(*args, **kwargs)
        if _is_composite(operation):
            with self:  # These come whole where autograd is off.
                return operation._op_dk(_COMPOSITE, *args, **kwargs)

        if name in ("_to_copy", "copy_"):
            source, there = (args[1], isinstance(args[0], Remote)) if name == "copy_" else (args[0], writes)
            if isinstance(source, Remote) != there:
                _note("upload" if there else "read", operation)
        elif name in _TAKE_INDICES and isinstance(args[0], Remote):
            for index in (index for index in args[1] if index is not None):
                if not isinstance(index, Remote) or index.dtype == torch.bool:
                    _note("read" if isinstance(index, Remote) else "upload", operation)
        elif reads and any(each.ndim and not isinstance(each, Remote) for each in tensors):
            raise RuntimeError(f"{operation} has tensors on two devices")
        elif kwargs.get("generator") is not None:
            raise RuntimeError(f"{operation} has the host's generator")
        elif _READ_VALUES & set(operation.tags):
            _note("read", operation)

        if target is not None:
            kwargs["device"] = torch.device("cpu")
        held_args, held_kwargs = _mapped(Remote, lambda each: each.held, (args, [*kwargs.items()]))
        result = operation(*held_args, **dict(held_kwargs))
        given = {id(getattr(each, "held", each)): each for each in tensors} if operation._schema.is_mutable else {}
        if not writes:
            return result
        with torch.inference_mode(args[0].is_inference() if operation.is_view else torch.is_inference_mode_enabled()):
            return _mapped(torch.Tensor, lambda each: given[id(each)] if id(each) in given else Remote(each), result)
