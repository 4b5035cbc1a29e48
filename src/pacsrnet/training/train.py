"""One attempt at a run, from its start or a checkpoint to its report."""

import logging
import math
import os
import signal
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import cv2
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.memory import is_oom_error

from pacsrnet.config.load import config_yaml
from pacsrnet.config.schema import Config
from pacsrnet.errors import InputError, RunError
from pacsrnet.evaluation.methods import NetworkAlone
from pacsrnet.evaluation.metrics import Added
from pacsrnet.evaluation.scoring import score_weights
from pacsrnet.files import write_text
from pacsrnet.formats import score_files
from pacsrnet.models.weights import load_weights
from pacsrnet.parts import build, flatten
from pacsrnet.provenance import code_version
from pacsrnet.reporting.report import write_run_report
from pacsrnet.reporting.tables import score_tables, summary_text
from pacsrnet.runs.identity import Identity, settings_hash
from pacsrnet.runs.lock import locked
from pacsrnet.runs.run import Choice, Run
from pacsrnet.runs.stopping import Stopped, StopRequest
from pacsrnet.training import callbacks
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.gpu.acceleration import keep_compile_cache
from pacsrnet.training.hardware import Hardware, global_rank, under_srun, under_torchrun
from pacsrnet.training.internals import RunCheckpointIO, never_poll_sigterm
from pacsrnet.training.loggers import FailSafeWandbLogger, HistoryLogger, file_loggers, tracking
from pacsrnet.training.module import ShadowRemoval

log = logging.getLogger(__name__)
_HARMLESS = (
    ".*does not have many workers",
    "The `srun` command is available",
    "Grad strides do not match",  # Of 1x1 kernels, where both layouts are the same memory.
    "`broadcast_buffers` is deprecated",  # Its replacement is newer than some versions of torch that we take.
    "The number of training batches",  # A run shorter than train.log_every still logs its last step.
    r"Found \d+ module\(s\) in eval mode",  # The extra losses.
    ".*LeafSpec",
)


def train(config: Config, run_dir: Path | None = None, choice: Choice = "refuse", expected: str | None = None) -> Run:
    """Train, or resume, or find the run finished. Every rank calls this.

    `expected` is the hash of the settings and data that a launcher planned, perhaps days ago.
    """
    for library in ("pytorch", "fabric"):
        logging.getLogger(f"lightning.{library}").setLevel(logging.ERROR)
    for message in _HARMLESS:
        warnings.filterwarnings("ignore", message)
    cv2.setNumThreads(0)  # Its thread pool only competes with torch's.
    hardware, module, data = Hardware.plan(config), ShadowRemoval(config), ShadowData(config, one_epoch=True)
    identity, leads = Identity.of(config, data.data), global_rank() == 0
    if expected not in (None, settings_hash(identity.settings)):
        files = " or ".join(filter(None, map(config.flat().get, (*config.paths(), "train.init_from"))))
        raise InputError(
            f"{files or 'The data'} has changed since this run was planned, so it was not started. "
            "Put back what was there, or give the command again with another --run-dir."
        )
    run = Run.planned(identity, run_dir, choice)
    if run.done:
        log.info("This run is finished%s: %s", ", and reused from other code" * bool(run.changed_files()), run.path)
        if leads:
            run.prepare()
        return run

    request, step = StopRequest(), 0 if run.trains_again else run.resume_step()
    attempt = Attempt(run, module, data, hardware, request, Added(config.metrics), run.trained)
    with request.listening():
        if not leads:
            attempt.fit(step)
            return run
        with locked(run.path):
            run.prepare()
            attempt.lead(step)
    return run


@dataclass
class Attempt:
    """One process's work on a run, from a step until it ends or is stopped."""

    run: Run
    module: ShadowRemoval
    data: ShadowData
    hardware: Hardware
    request: StopRequest
    added: Added
    only_scores: bool
    """The run is finished, but for a new test set or metric."""
    wandb: FailSafeWandbLogger = field(default_factory=FailSafeWandbLogger)

    def lead(self, step: int) -> None:
        """Rank 0 also keeps the record, logs to W&B, and scores."""
        run, config, data = self.run, self.run.config, self.data.data
        if not self.only_scores:
            run.start(data.description, str(self.hardware), step)
            self._banner(step)
        described = asdict(config) | {"data_name": data.description, "data_fingerprint": data.fingerprint}
        names = {"id": run.record()["wandb_id"], "name": f"{config.name}-seed{config.seed}", "config": described}
        with tracking(run.path, config.wandb, job_type=config.name[:60], **names) as self.wandb:
            try:
                self.fit(step)
                self._finish()
            except Exception as error:
                if self.only_scores:
                    raise
                with suppress(OSError):  # The disk may be the cause.
                    run.update(status="stopped" if isinstance(error, Stopped) else "failed", error=str(error)[:500])
                raise

    def fit(self, step: int) -> None:
        train, run = self.run.config.train, self.run
        if self.only_scores:
            return
        if train.compile or self.hardware.accelerator == "cuda":
            keep_compile_cache(run.path / "compile-cache")
        history = HistoryLogger(run, step)
        history.write()
        checkpoint = callbacks.RollingCheckpoint(run, history, train.checkpoint_every, step)
        origin = {"data": self.data.data.description, **code_version(), "files": run.identity.code}
        best = callbacks.BestWeights(run, origin)
        ours = [callbacks.FiniteLoss(run), callbacks.StopOnSignal(self.request, checkpoint), checkpoint, best]
        ours += [callbacks.ValidateLastStep(), callbacks.ValidationPictures(self.wandb, self.data.data.validation[0])]
        loggers = [*file_loggers(train, run), history, *([self.wandb] if self.wandb.run else [])]
        trainer = self._trainer(ours, loggers)

        options: dict[str, Any] = {"datamodule": self.data, "ckpt_path": run.checkpoint(step) if step else None}
        validated = step in history.rows["validation"] and best.best > -math.inf
        validated &= not isinstance(train.schedule, dict)  # It may be waiting for the score.
        try:
            if callbacks.validates_at(step, train) and not validated:
                trainer.validate(self.module, verbose=False, **options)
            if step < train.max_steps:
                trainer.fit(self.module, **options)
        except BaseException as error:
            if trainer.is_global_zero and (launcher := trainer.strategy.launcher) and not isinstance(error, Stopped):
                launcher.kill(signal.SIGKILL)  # The other ranks would wait for this one.
            if isinstance(error, MemoryError) or is_oom_error(error):
                samples = train.batch_size // self.hardware.ranks // trainer.accumulate_grad_batches
                raise RunError(
                    f"Out of memory with {samples} samples per pass. Lower train.device_batch_size, or set "
                    "train.activation_checkpointing=true. With either, the run resumes on the same samples."
                ) from error
            raise
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def _trainer(self, ours: list[Callback], loggers: list[Logger]) -> Trainer:
        train, hardware, several = self.run.config.train, self.hardware, self.hardware.ranks > 1
        own = [build(f"train.callbacks.{name}", part, Callback) for name, part in train.callbacks.items()]
        bar = [] if any(isinstance(each, ProgressBar) for each in own) else [callbacks.StepBar(train.max_steps)]
        has_buffers = len(self.module.state_dict()) > len(list(self.module.parameters()))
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
            val_check_interval=callbacks.validation_interval(train) * hardware.accumulation,
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            callbacks=[*([callbacks.FitPasses()] if hardware.on_trial else []), *own, *ours, *bar],
            logger=loggers,
            log_every_n_steps=train.log_every,
            default_root_dir=self.run.path,
            enable_model_summary=False,
            inference_mode=False,
        )
        never_poll_sigterm(trainer)
        return trainer

    def _finish(self) -> None:
        """Score the best weights on the test sets, which nothing has looked at until now."""
        run, config, tests = self.run, self.run.config, {"": self.data.data.test} | self.data.data.tests

        def stop_if_asked() -> None:
            if self.request.signal:
                raise Stopped(self.request.signal, config.train.max_steps)

        if not (self.only_scores or run.best_file.is_file()):
            raise RunError("No validation gave a finite PSNR, so there are no weights. Lower train.learning_rate.")
        weights = load_weights(run.weights_file if self.only_scores else run.best_file, config.outside_modules())
        if not self.only_scores:
            for name, parameter in weights.network.named_parameters() if config.train.drop_guidance else ():
                if name.startswith("removal.guidance.") and name.endswith("weight"):
                    torch.nn.init.zeros_(parameter)
            weights.save(run.weights_file)
        weights.network.to(self.hardware.accelerator)
        method, files = NetworkAlone(weights), score_files(run.path, tests)
        run.update(tests=list(filter(None, files)))
        for name, test in tests.items():
            scores = score_weights(config.name, method, test, between_samples=stop_if_asked, added=self.added)
            scores.test, scores.training_data, scores.reused = name, run.identity.data, bool(run.record().get("reused"))
            scores.save(files[name])
            section = f"test-{name}" if name else "test"
            self.wandb.table(f"{section}/table", score_tables({config.name: {0: scores}})[0].records())
            self.wandb.summarise(dict(flatten(scores.rows, f"{section}/")))
            log.info("\n%s", summary_text(scores))
        write_run_report(run.path, tests, trust=config.outside_modules())
        write_text(run.path / "config.yaml", config_yaml(config))
        run.update(status="finished", scoring=run.identity.scoring)
        log.info("Weights: %s\nReport:  %s", run.weights_file, run.path / "report.html")

    def _banner(self, step: int) -> None:
        config, data, size = self.run.config, self.data.data, sum(map(torch.numel, self.module.network.parameters()))
        log.info("Run      %s, recipe %s, seed %d, in %s", config.name, config.recipe, config.seed, self.run.path)
        log.info("Data     %s", "\n         ".join([data.description, *data.notes]))
        log.info("Network  %.2f M parameters; prompts: %s", size / 1e6, ", ".join(self.data.usage.prompts) or "a mask")
        log.info("Devices  %s", self.hardware)
        if self.module.loaded:
            log.info("Start    loaded %s from %s", " and ".join(self.module.loaded), config.train.init_from)
        if step:
            log.info("Resuming at step %d of %d.", step, config.train.max_steps)
        if config.recipe in ("paper", "release") and self.hardware.accelerator == "cpu":
            log.warning("This recipe is for GPUs, and in full takes days on a CPU. `--recipe quick` takes minutes.")


def _environment(hardware: Hardware) -> Any:
    if under_torchrun():
        return TorchElasticEnvironment()
    if not under_srun():
        return LightningEnvironment()
    # The step's layout has been checked. Lightning would read the job's, which need not say it.
    os.environ |= {"SLURM_NTASKS_PER_NODE": str(hardware.devices), "SLURM_NNODES": str(hardware.nodes)}
    return SLURMEnvironment(auto_requeue=False)  # Its requeue hangs when ranks get the signal at different steps.
