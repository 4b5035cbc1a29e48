"""The Lightning Trainer of `pacsrnet train`."""

import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from pacsrnet.config.schema import TrainConfig
from pacsrnet.parts import build
from pacsrnet.training.callbacks import StepBar
from pacsrnet.training.checkpoints import RunCheckpointIO
from pacsrnet.training.cluster import under_srun, under_torchrun
from pacsrnet.training.gpu.trial import samples_that_fit
from pacsrnet.training.hardware import Hardware, rank_batch
from pacsrnet.training.module import ShadowRemoval

log = logging.getLogger(__name__)


def validation_interval(train: TrainConfig) -> int:
    return math.ceil(train.max_steps / train.validations)


def validates_at(step: int, train: TrainConfig) -> bool:
    """A fine-tuning is validated before its first step too, so that it cannot end worse than it began."""
    return (step > 0 or bool(train.init_from)) and (step % validation_interval(train) == 0 or step == train.max_steps)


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


def _environment(hardware: Hardware) -> Any:
    if under_torchrun():
        return TorchElasticEnvironment()
    if not under_srun():
        return LightningEnvironment()
    # The step's layout has been checked. Lightning would read the job's, which need not say it.
    os.environ |= {"SLURM_NTASKS_PER_NODE": str(hardware.devices), "SLURM_NNODES": str(hardware.nodes)}
    return SLURMEnvironment(auto_requeue=False)  # Its requeue hangs when ranks get the signal at different steps.


def make_trainer(
    module: ShadowRemoval, hardware: Hardware, folder: Path, callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> Trainer:
    train, several = module.config.train, hardware.ranks > 1
    own = [build(f"train.callbacks.{name}", part, Callback) for name, part in train.callbacks.items()]
    has_bar = any(isinstance(callback, ProgressBar) for callback in own)
    fitting = [FitPasses()] if hardware.on_trial else []
    has_buffers = len(module.state_dict()) > len(list(module.parameters()))
    trainer = Trainer(
        accelerator=hardware.accelerator,
        devices=hardware.devices,
        num_nodes=hardware.nodes,
        strategy=DDPStrategy(broadcast_buffers=has_buffers) if several else "auto",
        sync_batchnorm=several and hardware.accelerator == "cuda",
        plugins=[_environment(hardware), RunCheckpointIO(hardware.accumulation)],
        precision=hardware.precision,  # type: ignore[arg-type]
        accumulate_grad_batches=hardware.accumulation,
        max_steps=train.max_steps,
        val_check_interval=validation_interval(train) * hardware.accumulation,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        callbacks=[*fitting, *own, *callbacks, *([] if has_bar else [StepBar(train.max_steps)])],
        logger=loggers,
        log_every_n_steps=train.log_every,
        default_root_dir=folder,
        enable_model_summary=False,
        inference_mode=False,
    )
    # Lightning asks all ranks about SIGTERM in every step, which makes the host wait. `StopOnSignal` asks every few.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer
