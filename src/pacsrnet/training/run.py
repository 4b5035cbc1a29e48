"""One run from start or checkpoint to report."""

import logging
import math
import signal
import time
import warnings
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import cv2
import torch

from pacsrnet.config.schema import Config, flatten
from pacsrnet.errors import InputError, RunError, listed
from pacsrnet.evaluation.methods import NetworkAlone
from pacsrnet.evaluation.scores import evaluate
from pacsrnet.models.weights import load_weights
from pacsrnet.provenance import Code, code_version
from pacsrnet.reporting.report import write_run_report
from pacsrnet.reporting.tables import plain_rows, summary_text
from pacsrnet.training import callbacks
from pacsrnet.training.cluster import global_rank
from pacsrnet.training.code import run_code
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.gpu.acceleration import keep_compile_cache
from pacsrnet.training.gpu.trial import made_up_batch, seeded_objective
from pacsrnet.training.hardware import Hardware
from pacsrnet.training.lock import locked
from pacsrnet.training.loggers import HistoryLogger, file_loggers
from pacsrnet.training.module import ShadowRemoval
from pacsrnet.training.run_folder import RunFolder, identity, run_id
from pacsrnet.training.stopping import Stopped, StopRequest
from pacsrnet.training.tracking import FailSafeWandbLogger, tracking
from pacsrnet.training.trainer import make_trainer, validates_at

log = logging.getLogger(__name__)
OtherCode = Literal["refuse", "rerun", "rerun-changed", "reuse"]
_HARMLESS = (
    ".*does not have many workers",
    "The `srun` command is available",
    "The ``compute`` method",  # Of a validation row that this data has no samples for.
    "Grad strides do not match",  # Of 1x1 kernels, where both layouts are the same memory.
    "`broadcast_buffers` is deprecated",  # Its replacement is newer than some versions of torch that we take.
    "The number of training batches",  # A run shorter than train.log_every still logs its last step.
    r"Found \d+ module\(s\) in eval mode",  # The extra losses.
    ".*LeafSpec",
)


def locate(config: Config, data: ShadowData, run_dir: Path | None) -> tuple[RunFolder, dict[str, Any]]:
    """A run's folder and identity, after checking that the folder holds no other run."""
    settings = identity(config, data.fingerprint)
    folder = RunFolder(run_dir or Path("runs") / config.name.replace("/", "_") / run_id(config, settings))
    folder.check(settings)
    return folder, settings


def trains_again(folder: RunFolder, code: Code, other_code: OtherCode) -> bool:
    """Whether the folder's run is to be set aside. One that other code made is refused unless the user has chosen."""
    changed = folder.changed_files(code)
    if changed and other_code == "refuse":
        raise InputError(
            f"{folder.path} holds a run that other code made. These files differ:{listed(changed)}\n"
            "Add --rerun-changed to set it aside and train again, or --reuse to keep it, which its tables will say. "
            "--rerun trains every run again, changed or not."
        )
    return folder.begun if other_code == "rerun" else bool(changed) and other_code == "rerun-changed"


def train(config: Config, run_dir: Path | None = None, other_code: OtherCode = "refuse") -> RunFolder:
    """Train, or resume, or find the run finished. Every rank calls this.

    `other_code` is the user's choice for a run that is there already.
    """
    _quieten()
    code = run_code(config)
    hardware, module, data = Hardware.plan(config), ShadowRemoval(config), ShadowData(config)
    folder, settings = locate(config, data, run_dir)
    changed, leads, afresh = folder.changed_files(code), global_rank() == 0, trains_again(folder, code, other_code)
    if folder.finished and not afresh:
        if leads:
            folder.accept(code)
        log.info("This run is finished%s: %s", ", and reused from other code" * bool(changed), folder.path)
        return folder

    with ExitStack() as stack:
        if leads:
            stack.enter_context(locked(folder.path))
            if afresh:
                log.info("The earlier run is now in %s.", folder.set_aside())
        request, step, wandb = StopRequest(), 0 if afresh else folder.resume_step(), FailSafeWandbLogger()
        stack.enter_context(request.listening())
        if leads:
            folder.start(config, settings, data.data.description, str(hardware), step, code)
            _banner(module, data, hardware, folder, step)
            described = asdict(config) | {"data_name": data.data.description, "data_fingerprint": data.fingerprint}
            run = {"id": folder.record()["wandb_id"], "name": f"{config.name}-seed{config.seed}", "config": described}
            wandb = stack.enter_context(tracking(folder.path, config.wandb, job_type=config.name[:60], **run))
        attempt = Attempt(module, data, hardware, folder, request, wandb, code)
        try:
            attempt.fit(step)
            if leads:
                attempt.finish()
        except Exception as error:
            if leads:
                with suppress(OSError):  # The disk may be the cause.
                    folder.update(error=str(error)[:500])
            raise
    return folder


@dataclass(frozen=True)
class Attempt:
    """One process's work on a run, from a step until it ends or is stopped."""

    module: ShadowRemoval
    data: ShadowData
    hardware: Hardware
    folder: RunFolder
    request: StopRequest
    wandb: FailSafeWandbLogger
    code: Code

    def fit(self, step: int) -> None:
        train, folder = self.module.config.train, self.folder
        if train.compile or self.hardware.accelerator == "cuda":
            keep_compile_cache(folder.compile_cache)
        history = HistoryLogger(folder, step)
        history.write()
        checkpoint = callbacks.RollingCheckpoint(folder, history, train.checkpoint_every, step)
        origin = {"data": self.data.data.description, **code_version(), "files": self.code}
        best = callbacks.BestWeights(folder, origin)
        ours = [callbacks.FiniteLoss(folder), callbacks.StopOnSignal(self.request, checkpoint), checkpoint, best]
        ours += [callbacks.ValidateLastStep(), callbacks.ValidationPictures(self.wandb, self.data.data.validation[0])]
        loggers = [*file_loggers(train, folder), history, *([self.wandb] if self.wandb.run else [])]
        trainer = make_trainer(self.module, self.hardware, folder.path, ours, loggers)

        options: dict[str, Any] = {"datamodule": self.data, "ckpt_path": folder.checkpoint(step) if step else None}
        try:
            validated = step in history.rows["validation"] and best.best > -math.inf
            if validates_at(step, train) and not validated:
                trainer.validate(self.module, verbose=False, **options)
            if step < train.max_steps:
                trainer.fit(self.module, **options)
        except Stopped:
            raise
        except BaseException as error:
            if trainer.is_global_zero and (launcher := trainer.strategy.launcher):
                launcher.kill(signal.SIGKILL)  # The other ranks would wait for this one.
            raise self._explained(error, trainer.accumulate_grad_batches) from error.__cause__
        finally:
            if bar := getattr(trainer.progress_bar_callback, "_train_progress_bar", None):
                bar.close()
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def _explained(self, error: BaseException, passes: int) -> BaseException:
        if isinstance(error, InputError):  # From a loader's worker, it comes wrapped in that worker's traceback.
            return InputError(str(error).rpartition("InputError: ")[2].strip())
        if isinstance(error, (torch.OutOfMemoryError, MemoryError)) or "can't allocate memory" in str(error):
            samples = self.module.config.train.batch_size // self.hardware.ranks // passes
            return RunError(
                f"Out of memory with {samples} samples per pass. Lower train.device_batch_size, "
                "or set train.activation_checkpointing=true. Neither changes the result, and the run resumes."
            )
        return error

    def finish(self) -> None:
        """Score the best weights on the test split, which nothing has looked at until now."""
        config, folder, test, record = self.module.config, self.folder, self.data.data.test, self.folder.record()

        def stop_if_asked() -> None:
            if self.request.signal:
                raise Stopped(self.request.signal, config.train.max_steps)

        if not folder.best_file.is_file():
            raise RunError(
                "No validation gave a finite PSNR, so there are no weights. Try a lower train.learning_rate."
            )
        weights = load_weights(folder.best_file, trust=config.outside_modules())
        weights.save(folder.weights_file)
        weights.network.to(self.hardware.accelerator)
        scores = evaluate(config.name, NetworkAlone(weights), test, between_samples=stop_if_asked)
        scores.summary.update(
            training_code=sorted({attempt["source_hash"] for attempt in record["attempts"]}),
            training_data=self.data.fingerprint,
            seed=config.seed,
            validation_psnr=weights.origin["validation_psnr"],
            reused=record.get("reused", False),
        )
        scores.save(folder.metrics_file)
        write_run_report(folder.path, test, trust=config.outside_modules())
        self.wandb.table("test/table", plain_rows(scores.summary))
        self.wandb.summarise({f"test/{key}": value for key, value in flatten(scores.summary["rows"])})
        folder.update(status="finished")
        report = folder.path / "report.html"
        log.info("\n%s\nWeights: %s\nReport:  %s", summary_text(scores.summary), folder.weights_file, report)


def _quieten() -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
    for message in _HARMLESS:
        warnings.filterwarnings("ignore", message)
    cv2.setNumThreads(0)  # Its thread pool only competes with torch's.


def _banner(module: ShadowRemoval, data: ShadowData, hardware: Hardware, folder: RunFolder, step: int) -> None:
    config, size = module.config, sum(parameter.numel() for parameter in module.network.parameters())
    log.info("Run      %s, recipe %s, seed %d, in %s", config.name, config.recipe, config.seed, folder.path)
    log.info("Data     %s", "\n         ".join([data.data.description, *data.data.notes]))
    log.info("Network  %.2f M parameters; prompts: %s", size / 1e6, ", ".join(data.usage.prompts) or "a given mask")
    log.info("Devices  %s", hardware)
    if step:
        log.info("Resuming at step %d of %d.", step, config.train.max_steps)
    if config.recipe in ("paper", "release") and hardware.accelerator == "cpu":
        with seeded_objective(config) as objective:
            began = time.perf_counter()
            objective(made_up_batch(2, 64))["total"].backward()
        pixels = (config.train.max_steps - step) * config.train.batch_size * config.data.size**2
        hours = (time.perf_counter() - began) * pixels / (2 * 64**2) / 3600
        estimate = (
            f"{hours / 24:.0f} days" if hours > 48 else f"{hours:.1f} hours" if hours > 1 else f"{hours * 60:.0f} min"
        )
        log.warning("On this CPU the run will take about %s. `--recipe quick` takes minutes.", estimate)
