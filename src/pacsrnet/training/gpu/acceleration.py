"""Running the objective fast: the equations' faster forms and, on a GPU, compiled blocks replayed as a CUDA graph.

Each form is tried on the first batch against the plain one. One that fails or disagrees is left out, with a line that
says why, so a user's own network is never worse off than in eager mode.
"""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pacsrnet.config.schema import TrainConfig
from pacsrnet.data.batch import Batch
from pacsrnet.errors import RunError
from pacsrnet.models.folding import twin, with_fast_forms
from pacsrnet.models.layers import Stage
from pacsrnet.training.objective import Objective, Terms

log = logging.getLogger(__name__)

LONG_RUN = 2000
"""Steps from which compiling repays its minutes."""
_TOLERANCE = 0.1
"""Of the gradient's norm. Half precision alone moves it by a few hundredths, and a wrong gradient by about one."""
Form = Callable[[Batch], Terms]


class TrainingPass:
    """From a batch to its loss terms, whose `total` carries the gradients to the objective's own parameters."""

    def __init__(self, objective: Objective, train: TrainConfig, device: torch.device, scaler: Any = None) -> None:
        on_cuda = device.type == "cuda"
        self.compiles = on_cuda and train.max_steps >= LONG_RUN if train.compile is None else train.compile
        self.replays, self.scaler = self.compiles and on_cuda, scaler
        # Folding SFI's weights is hundreds of small kernels, which a CPU earns back and a GPU does not.
        self.eager = with_fast_forms(objective, fold=device.type == "cpu")
        self.stages = [module for module in self.eager.modules() if isinstance(module, Stage)]
        for stage in self.stages:
            stage.recompute = train.activation_checkpointing
        self.form: Form | None = None if self.compiles else self.eager

    def __call__(self, batch: Batch, seed: int) -> Terms:
        """`seed` makes dropout and noise repeat after a resume."""
        if self.form is None:
            self.form = self._fastest(batch)
        torch.manual_seed(seed)
        return self.form(batch)

    def _fastest(self, batch: Batch) -> Form:
        began, objective = time.perf_counter(), self.eager
        with _on_trial(objective):
            expected = self._outcome(objective, batch)
            if self.stages:
                log.info("\nCompiling the blocks. At paper scale this takes a few minutes, and less on a resume.")
                with _otherwise("The blocks are not compiled"):
                    compiled = compile_blocks(objective)
                    _require_close(self._outcome(compiled, batch), expected)
                    objective = compiled
            form: Form = objective
            if self.replays:
                with _otherwise("The step is not replayed as a CUDA graph"):
                    other = batch._replace(image=batch.target, target=batch.image)  # So that stale inputs would show.
                    replay = Replay(objective, other, self._loss_scale)
                    _require_close(self._outcome(replay, batch), expected)
                    form = replay
        log.info("The step is ready after %.0f s.", time.perf_counter() - began)
        return form

    def _loss_scale(self, like: Tensor) -> Tensor:
        """What float16 multiplies the loss by, so that small gradients survive. The scaler's first try may overflow."""
        if self.scaler and self.form is not None:
            return self.scaler.scale(torch.ones_like(like))
        return torch.full_like(like, 1024 if self.scaler else 1)

    def _outcome(self, form: Form, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss and the whole gradient. The parameters' own gradients, and so DDP, see nothing of it."""
        torch.manual_seed(0)
        total, parameters = form(batch)["total"], [p for p in self.eager.parameters() if p.requires_grad]
        with torch.autocast(total.device.type, enabled=False):
            gradients = torch.autograd.grad(total * self._loss_scale(total), parameters, materialize_grads=True)
        return total.detach().clone(), torch.cat([gradient.flatten() for gradient in gradients])


def keep_compile_cache(folder: Path) -> None:
    """Unless the user has chosen a place. Torch's own is a temporary folder, which another node would not find."""
    if Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_")).name.startswith("torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder.resolve())
        own = folder.resolve() / "triton" / socket.gethostname()  # Nodes race in a shared one.
        os.environ.setdefault("TRITON_CACHE_DIR", str(own))


def compile_blocks(objective: Objective, **settings: Any) -> Objective:
    """A twin with each block compiled. Blocks of one shape share their code, so this is quicker than compiling all."""
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
    torch._dynamo.config.optimize_ddp = False  # It would cut each block's small graph at DDP's buckets.
    settings["options"] = {"fallback_random": True}  # Its own dropout masks would fail the check.

    def compile_stage(stage: torch.nn.Module) -> None:
        if isinstance(stage, Stage):
            for index, block in enumerate(stage):
                stage[index] = torch.compile(block, dynamic=False, fullgraph=True, **settings)  # type: ignore[assignment]

    return twin(objective, compile_stage)


@contextmanager
def _otherwise(consequence: str) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except Exception as error:  # The compiler and CUDA raise many kinds.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        rank = f"Rank {torch.distributed.get_rank()}: " if torch.distributed.is_initialized() else ""
        log.error("%s%s: %s", rank, consequence, reason)  # Ranks above 0 show only errors.


def _require_close(found: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor]) -> None:
    for name, mine, theirs, bound in zip(("loss", "gradient"), found, expected, (0.01, _TOLERANCE), strict=True):
        if not (error := float((mine - theirs).norm() / theirs.norm())) <= bound:
            raise ValueError(f"its {name} differs from the eager one by {error:.0%}")


@contextmanager
def _on_trial(module: torch.nn.Module) -> Iterator[None]:
    """Trial passes must not count in BatchNorm's statistics, and a head that starts at zero would hide any fault."""
    zeros = [parameter.detach() for parameter in module.parameters() if not parameter.any()]
    before = [(tensor, tensor.clone()) for tensor in (*module.buffers(), *zeros)]
    for parameter in zeros:
        parameter.uniform_(-0.01, 0.01)
    yield
    for tensor, value in before:
        tensor.copy_(value)


class Replay:
    """The objective on batches of one shape, as one CUDA graph: thousands of small kernels for the price of one launch.

    The gradients reach the parameters through autograd as usual, so accumulation, DDP, loss scaling and clipping are
    still Lightning's. Torch's `make_graphed_callables` would hand out its own buffers as `.grad`, and a second pass of
    the same step would then overwrite the first.
    """

    def __init__(self, objective: Objective, batch: Batch, loss_scale: Callable[[Tensor], Tensor]) -> None:
        if any(isinstance(module, nn.SyncBatchNorm) for module in objective.modules()):
            raise ValueError("SyncBatchNorm talks to the other ranks")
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
        for _ in range(2):  # Libraries pick their kernels and workspaces on first use.
            run()
        torch.cuda.set_sync_debug_mode("error")  # No graph can hold a wait. Fail here, where CUDA takes no harm.
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        # Only this thread's calls can spoil the capture: the loader's and NCCL's go on meanwhile.
        graph.capture_begin(capture_error_mode="thread_local")
        try:  # `torch.cuda.graph` would stay in the side stream after a failure.
            outputs = run()
        finally:
            try:
                graph.capture_end()
            except RuntimeError as error:  # Its memory is now lost, and the generator may refuse every later draw.
                raise RunError(
                    f"CUDA could not capture the step, and this process cannot go on: {str(error).splitlines()[0]}\n"
                    "Add train.compile=false, which resumes the same run in eager mode."
                ) from error
    return graph.replay, outputs
