"""The exponential moving average of the weights, which is what gets validated, saved and tested."""

from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging

from pacsrnet.training.optimizers import decay_at


class MovingAverage(WeightAveraging):
    """Averages parameters and buffers, such as BatchNorm's statistics.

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
        share = 1 - decay_at(trainer.global_step - 1, self.decay)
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
