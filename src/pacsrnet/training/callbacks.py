"""What `pacsrnet train` does between steps. Each callback has one job."""

import logging
import math
import sys
from contextlib import suppress
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, TQDMProgressBar
from torch import Tensor
from tqdm import tqdm

from pacsrnet.config.schema import TrainConfig
from pacsrnet.data.sample import Split
from pacsrnet.errors import InputError, RunError
from pacsrnet.models.weights import read_weights
from pacsrnet.reporting.figures import preview
from pacsrnet.runs.run import Run
from pacsrnet.runs.stopping import Stopped, StopRequest
from pacsrnet.training.gpu.trial import samples_that_fit
from pacsrnet.training.hardware import rank_batch
from pacsrnet.training.loggers import FailSafeWandbLogger, HistoryLogger
from pacsrnet.training.module import ShadowRemoval

log = logging.getLogger(__name__)
_CHECK_EVERY = 10
"""Steps between checks on GPUs or several ranks, where a check makes the host wait."""


def _may_wait(trainer: Trainer, batches_done: int) -> bool:
    free = trainer.world_size == 1 and trainer.strategy.root_device.type == "cpu"
    return batches_done % trainer.accumulate_grad_batches == 0 and (free or trainer.global_step % _CHECK_EVERY == 0)


class NotFinite(RunError):
    def __init__(self, step: int, run: Run) -> None:
        steps = run.saved_steps()
        kept = f"The checkpoint of step {steps[-1]} is kept." if steps else "No checkpoint had been saved."
        super().__init__(f"The loss is not finite by step {step}. {kept} Try a lower train.learning_rate.")


class FiniteLoss(Callback):
    """Stops all ranks when any has had a loss that is not finite."""

    def __init__(self, run: Run) -> None:
        self.run, self.losses = run, list[Tensor]()

    def on_train_batch_end(self, trainer: Trainer, _: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        self.losses.append(outputs["loss"])
        if _may_wait(trainer, index + 1):
            if not trainer.strategy.reduce(torch.stack(self.losses).sum()).isfinite():
                raise NotFinite(trainer.global_step, self.run)
            self.losses.clear()


class RollingCheckpoint(Checkpoint):
    """Saves every so many steps and before each validation, and keeps the last two."""

    def __init__(self, run: Run, history: HistoryLogger, every: int, step: int) -> None:
        self.run, self.history, self.every, self.saved = run, history, every, step

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step % self.every == 0:  # Here and not at a batch's end, when its step is not logged yet.
            self.save(trainer)

    def on_validation_start(self, trainer: Trainer, _: LightningModule) -> None:
        self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        step = trainer.global_step
        if step <= self.saved:
            return
        if not torch.stack([p.detach().sum() for p in trainer.lightning_module.parameters()]).isfinite().all():
            raise NotFinite(step, self.run)
        self.history.write()
        trainer.save_checkpoint(self.run.checkpoint(step), weights_only=False)
        for old in set(self.run.saved_steps()) - {step, self.saved} if trainer.is_global_zero else ():
            self.run.checkpoint(old).unlink()
        self.saved = step


class StopOnSignal(Callback):
    """When any rank has had a signal, all of them save at one step and stop."""

    def __init__(self, request: StopRequest, checkpoint: RollingCheckpoint) -> None:
        self.request, self.checkpoint = request, checkpoint

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.request.listen()  # Lightning has just put in its own SIGTERM handler, which does not save.

    on_validation_start = on_train_start

    def on_train_batch_start(self, trainer: Trainer, _: LightningModule, batch: Any, index: int) -> None:
        if _may_wait(trainer, index):
            self._stop_if_asked(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._stop_if_asked(trainer)

    def _stop_if_asked(self, trainer: Trainer) -> None:
        mine = torch.tensor(self.request.signal, device=trainer.strategy.root_device)
        if number := int(trainer.strategy.reduce(mine, reduce_op="max")):
            self.checkpoint.save(trainer)
            raise Stopped(number, self.checkpoint.saved)


class ValidateLastStep(Callback):
    """Lightning validates when it is asked to stop, but not when it merely reaches `max_steps`."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.should_stop |= trainer.global_step == trainer.max_steps


class BestWeights(Callback):
    """Keeps the averaged weights with the best validation PSNR, or IoU where the data has no targets."""

    def __init__(self, run: Run, origin: dict[str, Any]) -> None:
        self.file, self.origin, self.best = run.best_file, origin, -math.inf
        with suppress(InputError, OSError):  # None yet, or damaged: the next validation takes its place.
            saved = read_weights(self.file)[0]["origin"]
            self.best = saved["validation_psnr" if "validation_psnr" in saved else "validation_iou"]

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, ShadowRemoval)
        key = "psnr" if "val/psnr" in trainer.callback_metrics else "iou"
        if (score := float(trainer.callback_metrics[f"val/{key}"])) > self.best:
            self.best, weights = score, module.weights()
            weights.origin |= self.origin | {f"validation_{key}": score}
            if trainer.is_global_zero:
                weights.save(self.file)


class ValidationPictures(Callback):
    def __init__(self, wandb: FailSafeWandbLogger, samples: Split) -> None:
        self.wandb, self.samples = wandb, samples

    def on_validation_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, ShadowRemoval)
        if self.wandb.run:  # This comes before the average is swapped in.
            weights = module.weights()
            weights.network.eval()
            self.wandb.picture(module.step, "val/pictures", preview(weights, self.samples))


class StepBar(TQDMProgressBar):
    """Lightning's bar, counting steps and not passes. In a log file, it moves fifty times."""

    def __init__(self, steps: int) -> None:
        super().__init__(refresh_rate=1 if sys.stdout.isatty() else max(1, steps // 50))

    @property
    def total_train_batches(self) -> int:
        return self.trainer.max_steps

    def on_train_start(self, *_: Any) -> None:
        super().on_train_start()
        bar = self.train_progress_bar
        bar.total, bar.unit, bar.n = self.total_train_batches, "step", self.trainer.global_step
        bar.initial = bar.n

    def on_train_epoch_start(self, *_: Any, **__: Any) -> None:
        """There is one epoch, and a resumed run is in the middle of it."""

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, _: int) -> None:
        if trainer.global_step > self.train_progress_bar.n:
            super().on_train_batch_end(trainer, module, outputs, batch, trainer.global_step - 1)

    def on_exception(self, *_: Any) -> None:
        with suppress(TypeError):  # Before training starts, there is no bar.
            self.train_progress_bar.close()

    def init_validation_tqdm(self) -> Any:
        return super().init_validation_tqdm() if sys.stdout.isatty() else tqdm(disable=True)

    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(*args, **kwargs).items() if name != "v_num"}


class FitPasses(Callback):
    """Cuts each rank's batch into passes that fit every rank's GPU, once Lightning has picked the devices."""

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if stage != "fit":
            return
        config, strategy = module.config, trainer.strategy
        share, device = rank_batch(config, trainer.world_size), strategy.root_device
        fits = samples_that_fit(config, share, device, trainer.precision_plugin.forward_context)
        passes = int(strategy.reduce(torch.tensor(share // fits, device=device), reduce_op="max"))
        trainer.accumulate_grad_batches = strategy.checkpoint_io.passes = passes
        trainer.val_check_interval = validation_interval(config.train) * passes
        log.info("Passes   %d x %d samples on each GPU, by a trial of its memory", passes, share // passes)


def validation_interval(train: TrainConfig) -> int:
    return math.ceil(train.max_steps / train.validations)


def validates_at(step: int, train: TrainConfig) -> bool:
    """A fine-tuning is validated before its first step too, so that it cannot end worse than it began."""
    return (step > 0 or bool(train.init_from)) and (step % validation_interval(train) == 0 or step == train.max_steps)
