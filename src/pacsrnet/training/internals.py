"""Everything that leans on Lightning's private parts, and so needs a look when its version changes."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.plugins.io import TorchCheckpointIO

from pacsrnet.files import write_bytes


class MovingAverage(WeightAveraging):
    """What is validated, saved and tested: the exponential moving average of parameters and buffers.

    Lightning swaps the average in for validation and checkpoints. The update is ours, because torch's reads its own
    counter back from the GPU in every step.
    """

    def __init__(self, decay: float) -> None:
        super().__init__()
        self.decay = decay

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._device = trainer.strategy.root_device  # The module is not there yet.
        super().setup(trainer, pl_module, stage)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._latest_update_step:
            return  # Gradients are still accumulating.
        self._latest_update_step = trainer.global_step
        means, values = ([*module.parameters(), *module.buffers()] for module in (averaged(pl_module), pl_module))
        floats = [index for index, mean in enumerate(means) if mean.is_floating_point()]
        share = 1 - min(self.decay, (trainer.global_step - 1) / (trainer.global_step + 19))  # Early weights soon fade.
        torch._foreach_lerp_([means[index] for index in floats], [values[index] for index in floats], share)
        for index in set(range(len(means))).difference(floats):
            means[index].copy_(values[index])

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":  # Otherwise the checkpoint's `state_dict`, the average, is all that is needed.
            super().on_load_checkpoint(trainer, pl_module, checkpoint)


def averaged(module: LightningModule) -> Any:
    """The module's average during a fit, outside validation. After a fit, the module itself holds the average."""
    callbacks = module._trainer.callbacks if module._trainer else []  # type: ignore[attr-defined]
    found = [c._average_model for c in callbacks if isinstance(c, WeightAveraging) and c._average_model is not None]
    return found[0].module if found and not module.trainer.state.finished else module


class RunCheckpointIO(TorchCheckpointIO):
    """For a run whose steps are each `passes` of Lightning's batches."""

    def __init__(self, passes: int) -> None:
        super().__init__()
        self.passes = passes

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Lightning's own writer goes through the temporary folder, and a move between disks is not atomic."""
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_bytes(Path(path), buffer.getvalue())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Restate Lightning's counts from the step, since the passes per step may have changed."""
        checkpoint = torch.load(path, "cpu", weights_only=True)
        loop, step = checkpoint["loops"]["fit_loop"], checkpoint["global_step"]
        for name, count in (("batch_progress", step * self.passes), ("val_loop.batch_progress", 0)):
            counts = dict.fromkeys(("ready", "started", "processed", "completed"), count)
            loop[f"epoch_loop.{name}"] = {"total": counts, "current": dict(counts), "is_last_batch": False}
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step
        return checkpoint


def save_arguments(module: LightningModule, **arguments: Any) -> None:
    """As hyper-parameters that `load_from_checkpoint` passes by name."""
    module.save_hyperparameters(arguments)
    module._hparams_name = None  # type: ignore[assignment]


def never_poll_sigterm(trainer: Trainer) -> None:
    """Lightning asks all ranks in every step, which makes the host wait. `StopOnSignal` asks every few."""
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
