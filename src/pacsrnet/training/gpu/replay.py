"""A forward and a backward pass as one CUDA graph: thousands of small kernels for the price of one launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pacsrnet.data.batch import Batch
from pacsrnet.errors import RunError
from pacsrnet.training.objective import Objective, Terms


class Replay:
    """Stands in for the objective, on batches of one shape.

    The gradients reach the parameters through autograd as usual, so accumulation, DDP, loss scaling and clipping are
    still Lightning's. Torch's `make_graphed_callables` would hand out its own buffers as `.grad`, and a second pass of
    the same step would then overwrite the first.
    """

    def __init__(self, objective: Objective, batch: Batch, loss_scale: Callable[[Tensor], Tensor]) -> None:
        trained = {name: parameter for name, parameter in objective.named_parameters() if parameter.requires_grad}
        self.parameters, self.loss_scale = list(trained.values()), loss_scale
        self.batch, self.scale = Batch(*(field.clone() for field in batch)), batch.image.new_ones(())
        # New leaves on the same memory. DDP has tied the real ones to a stream, which a capture must not touch.
        leaves: dict[str, Tensor] = {name: nn.Parameter(parameter.detach()) for name, parameter in trained.items()}
        kind = self.scale.device.type

        def run() -> tuple[Tensor, list[Tensor]]:
            with torch.autocast(kind, enabled=torch.is_autocast_enabled(kind), cache_enabled=False):
                terms = torch.func.functional_call(objective, leaves, (self.batch,))
            with torch.autocast(kind, enabled=False):
                gradients = torch.autograd.grad(terms["total"] * self.scale, [*leaves.values()], materialize_grads=True)
            self.names = list(terms)
            return torch.stack([term.detach().float() for term in terms.values()]), list(gradients)

        self.replay, (self.terms, self.gradients) = captured(run)

    def __call__(self, batch: Batch) -> Terms:
        for kept, field in zip(self.batch, batch, strict=True):
            kept.copy_(field)
        self.scale.copy_(self.loss_scale(self.scale))
        self.replay()
        terms = dict(zip(self.names, self.terms.clone().unbind(), strict=True))
        return terms | {"total": _KnownGradients.apply(terms["total"], self, *self.parameters)}


class _KnownGradients(torch.autograd.Function):
    """A loss whose gradients are worked out already, but for the factor that it is multiplied by."""

    @staticmethod
    def forward(ctx: Any, total: Tensor, replay: Replay, *parameters: Tensor) -> Tensor:
        ctx.replay = replay
        return total.clone()

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.replay.gradients, factor / ctx.replay.scale)


def captured(run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
    """A function that repeats `run`'s kernels, and the tensors that they write."""
    torch.cuda.empty_cache()  # What the eager passes held is of no use to another stream.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # Libraries pick their kernels and workspaces on first use.
            run()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        # Only this thread's calls can spoil the capture: the loader's and NCCL's go on meanwhile.
        graph.capture_begin(capture_error_mode="thread_local")
        try:  # `torch.cuda.graph` would stay in the side stream after a failure.
            outputs = run()
        finally:
            _end_capture(graph)
    return graph.replay, outputs


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError as error:  # Its memory is now lost, and the generator may refuse every later draw.
        raise RunError(
            f"CUDA could not capture the step as a graph, and this process cannot go on: {str(error).splitlines()[0]}\n"
            "Add train.compile=false, which resumes the same run in eager mode."
        ) from error


@contextmanager
def refusing_waits(objective: Objective) -> Iterator[None]:
    """Fail on what no graph can hold, before a failed capture could leave CUDA in a bad state."""
    if any(isinstance(module, nn.SyncBatchNorm) for module in objective.modules()):
        raise ValueError("SyncBatchNorm talks to the other ranks")
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
