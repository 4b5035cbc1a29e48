"""One run from start or checkpoint to report."""

import logging
import signal
import time
import warnings
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import default_collate

from pacsrnet.config.schema import Config, flatten
from pacsrnet.errors import InputError, RunError
from pacsrnet.evaluation.methods import NetworkAlone
from pacsrnet.evaluation.scores import evaluate
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import load_weights
from pacsrnet.provenance import code_version
from pacsrnet.reporting.report import write_run_report
from pacsrnet.reporting.tables import plain_rows, summary_text
from pacsrnet.training.callbacks import Journal, Keeper, validates_at, validation_interval
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.hardware import Hardware, global_rank, under_srun
from pacsrnet.training.module import ShadowRemoval
from pacsrnet.training.run_folder import AtomicCheckpointIO, RunFolder, identity, locked, run_id
from pacsrnet.training.stopping import Stopped, StopRequest
from pacsrnet.training.tracking import Tracker, tracking

log = logging.getLogger(__name__)
_HARMLESS = (
    ".*does not have many workers",
    "The `srun` command is available",
    "The ``compute`` method",  # Of a validation row that this data has no samples for.
    "Grad strides do not match",  # Of 1x1 kernels, where both layouts are the same memory.
    "`broadcast_buffers` is deprecated",  # Its replacement is newer than some versions of torch that we take.
    ".*LeafSpec",
)


def starting_network(config: Config) -> PACSRNet | None:
    """The network that `train.init_from` names, if it has the configured shape."""
    if not config.train.init_from:
        return None
    network = load_weights(config.train.init_from, config.outside_modules()).network
    theirs, ours = asdict(network.config), asdict(config.model)
    if differing := [f"model.{key}={theirs[key]}".replace(" ", "") for key in ours if ours[key] != theirs[key]]:
        raise InputError(f"train.init_from has another shape. Use its recipe, or add: {' '.join(differing)}")
    return network


def locate(config: Config, data: ShadowData, run_dir: Path | None) -> tuple[RunFolder, dict[str, Any]]:
    """A run's folder and identity, after checking that the folder holds no other run."""
    settings = identity(config, data.fingerprint)
    folder = RunFolder(run_dir or Path("runs") / config.name.replace("/", "_") / run_id(config, settings))
    folder.check(settings)
    return folder, settings


def train(config: Config, run_dir: Path | None = None) -> RunFolder:
    """Train, or resume, or find the run finished. Every rank calls this."""
    _quieten()
    hardware, start, data = Hardware.plan(config), starting_network(config), ShadowData(config)
    folder, settings = locate(config, data, run_dir)
    if folder.finished:
        log.info("This run is finished: %s", folder.path)
        return folder

    with ExitStack() as stack:
        leads = global_rank() == 0
        if leads:
            stack.enter_context(locked(folder.path))
        request = StopRequest()
        stack.enter_context(request.listening())
        data.hardware, data.first_step = hardware, folder.resume_step()
        module, tracker = ShadowRemoval(config, data.usage, start), Tracker()
        if leads:
            folder.start(config, settings, data.description, str(hardware), data.first_step)
            _banner(module, data, folder)
            described = asdict(config) | {"data_name": data.description, "data_fingerprint": data.fingerprint}
            run = {"id": folder.record()["wandb_id"], "name": f"{config.name}-seed{config.seed}", "config": described}
            tracker = stack.enter_context(tracking(folder.path, config.wandb, job_type=config.name[:60], **run))
        origin = {
            "name": config.name,
            "recipe": config.recipe,
            "seed": config.seed,
            "data": data.description,
            **code_version(),
        }
        try:
            _fit(module, data, Journal(folder, tracker, data.first_step, data.validation[0], origin), request)
        except Exception as error:
            if leads:
                with suppress(OSError):  # The disk may be the cause.
                    folder.update(error=str(error)[:500])
            raise
        if leads:
            _finish(config, data, folder, tracker, request)
    return folder


def _quieten() -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
    for message in _HARMLESS:
        warnings.filterwarnings("ignore", message)
    cv2.setNumThreads(0)  # Its thread pool only competes with torch's.


def _banner(module: ShadowRemoval, data: ShadowData, folder: RunFolder) -> None:
    config, size = module.config, sum(parameter.numel() for parameter in module.network.parameters())
    log.info("Run      %s, recipe %s, seed %d, in %s", config.name, config.recipe, config.seed, folder.path)
    log.info("Data     %s", "\n         ".join([data.description, *data.notes]))
    log.info("Network  %.2f M parameters; prompts: %s", size / 1e6, ", ".join(data.usage.prompts) or "a given mask")
    log.info("Devices  %s", data.hardware)
    if data.first_step:
        log.info("Resuming at step %d of %d.", data.first_step, config.train.max_steps)
    if config.recipe == "paper" and data.hardware.accelerator == "cpu" and not config.train.compile:
        began = time.perf_counter()
        module.training_step(default_collate([data.stream[0]]))["loss"].backward()
        module.zero_grad()
        samples = (config.train.max_steps - data.first_step) * config.train.batch_size
        hours = (time.perf_counter() - began) * samples / 3600
        estimate = (
            f"{hours / 24:.0f} days" if hours > 48 else f"{hours:.1f} hours" if hours > 1 else f"{hours * 60:.0f} min"
        )
        log.warning("On this CPU the paper recipe will take about %s. `--recipe quick` takes minutes.", estimate)


def _trainer(config: Config, hardware: Hardware, callbacks: list[Any]) -> Trainer:
    cluster: Any = LightningEnvironment()
    if TorchElasticEnvironment.detect():
        cluster = TorchElasticEnvironment()
    elif under_srun():  # Lightning's requeue hangs when ranks get the signal at different steps, so Keeper does it.
        cluster = SLURMEnvironment(auto_requeue=False)
    elif hardware.nodes > 1:
        raise InputError("train.nodes needs a process on each node: use `pacsrnet submit`, srun or torchrun.")
    trainer = Trainer(
        accelerator=hardware.accelerator,
        devices=hardware.devices,
        num_nodes=hardware.nodes,
        strategy=DDPStrategy(broadcast_buffers=False) if hardware.ranks > 1 else "auto",
        plugins=[cluster, AtomicCheckpointIO()],
        precision=hardware.precision,  # type: ignore[arg-type]
        accumulate_grad_batches=hardware.accumulation,
        max_steps=config.train.max_steps,
        val_check_interval=validation_interval(config.train) * hardware.accumulation,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        inference_mode=False,
    )
    # Lightning asks all ranks about SIGTERM in every step, which makes the host wait. Keeper asks every few.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def _fit(module: ShadowRemoval, data: ShadowData, journal: Journal, request: StopRequest) -> None:
    train, step = module.config.train, data.first_step
    trainer = _trainer(module.config, data.hardware, [journal, Keeper(train, journal, request)])
    checkpoint = journal.folder.checkpoint(step) if step else None
    validated = step in [row["step"] for row in journal.history["validation"]] and journal.best > -float("inf")
    try:
        if validates_at(step, train) and not validated:  # The run was stopped during this step's validation.
            trainer.validate(module, datamodule=data, ckpt_path=checkpoint, verbose=False, weights_only=True)
        if step < train.max_steps:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
    except Stopped:
        raise
    except BaseException as error:
        if trainer.is_global_zero and (launcher := trainer.strategy.launcher):
            launcher.kill(signal.SIGKILL)  # The other ranks would wait for this one.
        if isinstance(error, (torch.OutOfMemoryError, MemoryError)) or "can't allocate memory" in str(error):
            raise RunError(
                f"Out of memory with {data.hardware.micro_batch} samples per pass. Lower train.device_batch_size, "
                "or set train.activation_checkpointing=true. Neither changes the result, and the run resumes."
            ) from error
        raise
    finally:
        journal.close()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _finish(config: Config, data: ShadowData, folder: RunFolder, tracker: Tracker, request: StopRequest) -> None:
    """Score the best weights on the test split, which nothing has looked at until now."""

    def stop_if_asked() -> None:
        if request.signal:
            raise Stopped(request.signal, config.train.max_steps)

    weights = load_weights(folder.best_file, config.outside_modules())
    weights.save(folder.weights_file)
    weights.network.to(data.hardware.accelerator)
    scores = evaluate(config.name, NetworkAlone(weights), data.test, between_samples=stop_if_asked)
    scores.summary["training_code"] = sorted({attempt["source_hash"] for attempt in folder.record()["attempts"]})
    scores.save(folder.metrics_file)
    write_run_report(folder.path, data.test)
    tracker.table("test/table", plain_rows(scores.summary))
    tracker.summarise({f"test/{key}": value for key, value in flatten(scores.summary["rows"])})
    folder.update(status="finished")
    log.info(
        "\n%s\nWeights: %s\nReport:  %s", summary_text(scores.summary), folder.weights_file, folder.path / "report.html"
    )
