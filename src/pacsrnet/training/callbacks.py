"""What happens between steps: logging, checkpoints, the best weights, and stopping."""

import math
import sys
from contextlib import suppress
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from tqdm import tqdm

from pacsrnet.config.schema import TrainConfig, flatten
from pacsrnet.data.sample import Split
from pacsrnet.errors import InputError, RunError
from pacsrnet.files import write_json
from pacsrnet.models.weights import Weights, load_weights
from pacsrnet.reporting.figures import preview
from pacsrnet.training.module import ShadowRemoval
from pacsrnet.training.run_folder import RunFolder
from pacsrnet.training.stopping import Stopped, StopRequest
from pacsrnet.training.tracking import Tracker

_CHECK_EVERY = 5
"""Steps between checks on GPUs or several ranks. A check is the only place where the host waits for the device."""


def validation_interval(train: TrainConfig) -> int:
    return math.ceil(train.max_steps / train.validations)


def validates_at(step: int, train: TrainConfig) -> bool:
    return step > 0 and (step % validation_interval(train) == 0 or step == train.max_steps)


class Journal(Callback):
    """Rank 0's record of a run: the progress bar, the history, W&B, and the best weights on validation data."""

    def __init__(self, folder: RunFolder, tracker: Tracker, step: int, shown: Split, origin: dict[str, Any]) -> None:
        self.folder, self.tracker, self.shown, self.origin = folder, tracker, shown, origin
        self.step, self.history = step, folder.history(until=step)
        self.best = -math.inf
        with suppress(InputError):  # None yet, or damaged: the next validation takes its place.
            self.best = load_weights(folder.best_file).origin["validation_psnr"]
        self._bar: tqdm[Any] | None = None
        self._status: dict[str, str] = {}

    def on_train_start(self, trainer: Trainer, _: LightningModule) -> None:
        interval = 0.5 if sys.stderr.isatty() else 30
        self._bar = tqdm(
            total=trainer.max_steps,
            initial=self.step,
            desc="Training",
            unit="step",
            mininterval=interval,
            maxinterval=interval,
            smoothing=0.05,
            disable=not trainer.is_global_zero,
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, step: int) -> None:
        if self._bar is not None:
            self._bar.set_postfix(self._status, refresh=False)
            self._bar.update(step - self.step)
        self.step = step

    def log_losses(self, values: dict[str, float]) -> None:
        self.history["train"].append({"step": self.step, **values})
        self.tracker.log(self.step, {f"train/{name}": value for name, value in values.items()})
        self._status["loss"] = f"{values['total']:.3f}"

    def save(self) -> None:
        write_json(self.folder.history_file, self.history)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, ShadowRemoval)
        if not trainer.is_global_zero:
            return
        psnr, rows = module.validation_psnr, flatten(module.validation_rows)
        values = {"psnr": psnr} | {key.replace(".all.", "."): value for key, value in rows if value is not None}
        weights = Weights(module.average, module.usage, self.origin | {"step": self.step, "validation_psnr": psnr})
        if psnr > self.best:
            weights.save(self.folder.best_file)
            self.best = psnr
        self.history["validation"].append({"step": self.step, **values})
        self.save()
        self.tracker.log(self.step, {f"val/{name}": value for name, value in values.items()})
        if self.tracker.run:
            self.tracker.picture(self.step, "val/pictures", preview(weights, self.shown))
        self._status["val"] = f"{psnr:.2f} dB"


class Keeper(Callback):
    """Saves checkpoints, and stops all ranks at one step when any gets a signal or a non-finite loss."""

    def __init__(self, train: TrainConfig, journal: Journal, request: StopRequest) -> None:
        self.train, self.journal, self.request, self.folder = train, journal, request, journal.folder
        self.saved = journal.step
        self._losses: list[Tensor] = []
        self._sums, self._passes = torch.zeros(()), 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.request.listen()  # Lightning has just put in its own SIGTERM handler, which does not save.

    on_validation_start = on_train_start

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        terms = {name: value for name, value in outputs.items() if name != "loss"}
        self._losses.append(torch.stack(list(terms.values())))
        step, train = trainer.global_step, self.train
        if step == self.journal.step:
            return  # Gradients are still accumulating.
        self.journal.advance(step)
        saves = step % train.checkpoint_every == 0 or validates_at(step, train)
        logs = step % train.log_every == 0 or step == train.max_steps
        checks_are_free = trainer.world_size == 1 and module.device.type == "cpu"
        if not (saves or logs or checks_are_free or step % _CHECK_EVERY == 0):
            return

        sums = trainer.strategy.reduce(torch.stack(self._losses).sum(dim=0), reduce_op="sum").cpu()
        self._sums, self._passes = self._sums + sums, self._passes + len(self._losses) * trainer.world_size
        self._losses.clear()
        stop = self._agreed_signal(trainer)
        if not sums.isfinite().all() or ((saves or stop) and not _finite(module)):
            kept = f"The checkpoint of step {self.saved} is kept." if self.saved else "No checkpoint had been saved."
            raise RunError(f"The loss is not finite by step {step}. {kept} Try a lower train.learning_rate.")
        if logs:
            means = dict(zip(terms, (self._sums / self._passes).tolist(), strict=True))
            self.journal.log_losses(means | {"learning_rate": trainer.optimizers[0].param_groups[0]["lr"]})
            self._sums, self._passes = torch.zeros(()), 0
        if saves or stop:
            self._save(trainer, step)
        if stop:
            raise Stopped(stop, step)
        trainer.should_stop = step == train.max_steps  # Makes Lightning validate the last step too.

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if stop := self._agreed_signal(trainer):  # A checkpoint precedes every validation.
            raise Stopped(stop, self.saved)

    def _agreed_signal(self, trainer: Trainer) -> int:
        mine = torch.tensor(self.request.signal, device=trainer.strategy.root_device)
        return int(trainer.strategy.reduce(mine, reduce_op="max"))

    def _save(self, trainer: Trainer, step: int) -> None:
        if trainer.is_global_zero:
            self.journal.save()
        trainer.save_checkpoint(self.folder.checkpoint(step), weights_only=False)
        if trainer.is_global_zero:
            for old in set(self.folder.saved_steps()) - {step, self.saved}:
                self.folder.checkpoint(old).unlink()
        self.saved = step


def _finite(module: LightningModule) -> bool:
    return bool(torch.stack([parameter.detach().sum() for parameter in module.parameters()]).isfinite().all())
