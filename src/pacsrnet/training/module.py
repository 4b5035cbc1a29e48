"""The LightningModule around both of the paper's modules."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchmetrics import CatMetric

from pacsrnet.config.load import config_from
from pacsrnet.config.schema import Config
from pacsrnet.data.batch import Batch
from pacsrnet.data.sample import UNRECORDED, Sample, Seen
from pacsrnet.evaluation.evaluator import UNPROMPTED, Evaluator
from pacsrnet.evaluation.methods import NetworkAlone
from pacsrnet.formats import RUN, read_checkpoint, upgrade_checkpoint
from pacsrnet.models.pacsrnet import Output, PACSRNet
from pacsrnet.models.weights import Usage, Weights
from pacsrnet.parts import flatten, is_within, require_trust
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.gpu.acceleration import TrainingPass
from pacsrnet.training.internals import MovingAverage, averaged, save_arguments
from pacsrnet.training.objective import Objective, Terms, extra_losses
from pacsrnet.training.optimizers import make_optimizer, make_schedule
from pacsrnet.training.start import start_from

_NOT_BUILT = ("train.callbacks", "train.loggers", "metrics")
"""Only `pacsrnet train` builds these."""


class ShadowRemoval(LightningModule):
    """Trains `network`. Validation, checkpoints and the module after a fit have the moving average of its weights.

    It logs `train/total` and each term, `val/psnr` and `test/psnr`, and the scores of each prompt, such as
    `val/dot.iou`. A mapping as `config` is a checkpoint's, and may import only the modules in `trust`.
    """

    def __init__(self, config: Config | Mapping[str, Any], trust: Sequence[str] = ()) -> None:
        super().__init__()
        starts = isinstance(config, Config) and config.train.init_from
        if not isinstance(config, Config):
            config = config_from(config, "The checkpoint")
            built = {key: part for key, part in config.parts().items() if not is_within(key, _NOT_BUILT)}
            require_trust(built, trust, "The checkpoint")
        save_arguments(self, config=asdict(config))
        self.config = config
        torch.manual_seed(config.seed)
        self.network = PACSRNet(config.model)
        start, self.loaded = start_from(config, self.network) if starts else (None, [])
        """The parts that `train.init_from` gave."""
        self.extra = extra_losses(config.loss)
        self.usage = Usage([], config.data.size)
        """What the data teaches the network. A fit or a checkpoint tells it."""
        self.trained_on: list[Seen] = (start.trained_on or [UNRECORDED]) if start else []
        self._pass: TrainingPass | None = None
        self._scoring: tuple[Evaluator, NetworkAlone] | None = None
        self._terms: list[Terms] = []
        self._norm = torch.zeros(())
        self._lap = 0, 0.0
        self._loaded_step: int | None = None
        self._validated: float | None = None
        """The last validation's score, until the schedule has had it."""
        self._removal_rate, self._epoch_steps = config.data.removal_rate, config.train.max_steps

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, trust: Sequence[str] = (), **kwargs: Any) -> Self:
        """As Lightning's. The checkpoint can run no code, and can import only the modules in `trust`."""
        if isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file():
            kwargs.setdefault("config", read_checkpoint(Path(checkpoint_path))["hyper_parameters"]["config"])
        return super().load_from_checkpoint(checkpoint_path, *args, **{"weights_only": True, **kwargs, "trust": trust})

    def forward(self, image: Tensor, prompt: Tensor | None = None, mask: Tensor | None = None) -> Output:
        """As `PACSRNet.forward`."""
        return self.network(image, prompt, mask)

    @property
    def step(self) -> int:
        """How far the weights are trained. Outside a fit, Lightning does not restore `global_step`."""
        return self.global_step if self._loaded_step is None else self._loaded_step

    def weights(self) -> Weights:
        """The averaged network, for `ShadowRemover` or to `save`."""
        config, train, side = self.config, self.config.train, self.config.data.size
        origin = {"name": config.name, "recipe": config.recipe, "seed": config.seed}
        origin["init_from"] = train.init_from and Path(train.init_from).name
        origin["budget"] = f"{train.max_steps} steps of {train.batch_size} samples at {side}x{side}"
        return Weights(averaged(self).network, self.usage, origin | {"step": self.step}, self.trained_on)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, ShadowData) and (stage == "fit" or not self.usage.prompts):
            self.usage, self._epoch_steps = data.usage, data.epoch_steps
            self._removal_rate = data.data.stream.config.removal_rate
        if stage == "fit":
            self._record(data.data.seen if isinstance(data, ShadowData) else [UNRECORDED])

    def _record(self, datasets: Sequence[Seen]) -> None:
        self.trained_on = self.trained_on + [data for data in datasets if data not in self.trained_on]

    def configure_callbacks(self) -> list[Callback]:
        theirs = [c for c in self.trainer.callbacks if isinstance(c, WeightAveraging) and type(c) is not MovingAverage]  # type: ignore[attr-defined]
        return [] if theirs else [MovingAverage(self.config.train.average_decay)]

    def configure_optimizers(self) -> Any:
        train, trainer = self.config.train, self.trainer
        # A fused optimiser undoes float16's loss scale itself, too late for gradient clipping.
        optimizer = make_optimizer(self.network, train, fused=trainer.precision != "16-mixed")
        limits = [limit for limit in (trainer.max_steps, (trainer.max_epochs or 0) * self._epoch_steps) if limit > 0]
        schedule = make_schedule(optimizer, train, min(limits, default=train.max_steps))
        never = {"monitor": "val/psnr", "frequency": sys.maxsize} if isinstance(schedule, ReduceLROnPlateau) else {}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step", **never}}

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Lightning does not step a plateau. It is stepped here, so that a resumed run can validate again first."""
        schedule, score, self._validated = self.lr_schedulers(), self._validated, None
        if isinstance(schedule, ReduceLROnPlateau) and score is not None:
            schedule.step(score if schedule.mode == "max" else -score)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """The Trainer's limit if it has one, or else the recipe's. `self.clip_gradients` refuses fused optimisers."""
        limit = self.config.train.gradient_clip if gradient_clip_val is None else gradient_clip_val
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None], foreach=True)
        if limit and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(parameters, limit)
        elif limit:
            torch.nn.utils.clip_grads_with_norm_(parameters, limit, self._norm, foreach=True)

    def on_train_start(self) -> None:
        objective = Objective(self.network, self.config.loss, self.extra, self._removal_rate)
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        self._pass = TrainingPass(objective, self.config.train, self.device, scaler)
        self._terms, self._lap, self._loaded_step = [], (self.global_step, time.perf_counter()), None

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        assert self._pass is not None
        place = self.config.seed, self.global_step, self.global_rank, batch_idx % self.trainer.accumulate_grad_batches
        terms = self._pass(batch, seed=int(np.random.SeedSequence(place).generate_state(1)[0]))
        self._terms.append({name: value.detach() for name, value in terms.items()})
        return terms["total"]

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Log means since the last time, over all ranks. Only then does the host wait for the device."""
        step, (last_step, began), trainer = self.global_step, self._lap, self.trainer
        due = trainer.should_stop or step % max(1, trainer.log_every_n_steps) == 0  # type: ignore[attr-defined]
        if not due or step == last_step or (batch_idx + 1) % trainer.accumulate_grad_batches:
            return
        names, passes, self._terms = list(self._terms[0]), self._terms, []
        means = torch.stack([terms[name].float() for terms in passes for name in names]).view(-1, len(names)).mean(0)
        values = dict(zip(names, trainer.strategy.reduce(means).tolist(), strict=True))
        self._lap = step, time.perf_counter()
        values["samples_per_second"] = (step - last_step) * self.config.train.batch_size / (self._lap[1] - began)
        values |= {"gradient_norm": float(self._norm), "learning_rate": trainer.optimizers[0].param_groups[0]["lr"]}
        for name, value in values.items():  # On the CPU, because the progress bar reads it after every batch.
            self.log(f"train/{name}", torch.tensor(value), prog_bar=name == "total")
        self.log("step", torch.tensor(float(step)))

    def on_train_end(self) -> None:
        self._pass = None

    def validation_step(self, samples: list[Sample]) -> None:
        if self._scoring is None:  # Not before the first batch: the average is swapped in as the epoch starts.
            evaluator = Evaluator(brief=not self.trainer.testing, device=self.device)
            for row in (*UNPROMPTED, *SUBJECT_KINDS, *SHADOW_KINDS):  # Every rank must pool the same rows.
                evaluator.rows[row] = evaluator.tally(masks=row not in UNPROMPTED)
            self._scoring = evaluator, NetworkAlone(Weights(self.network, self.usage))
        evaluator, method = self._scoring
        evaluator.score(method, samples)

    def test_step(self, samples: list[Sample]) -> None:
        self.validation_step(samples)

    def on_validation_epoch_end(self) -> None:
        score = self._log_scores("val")
        self._validated = None if self.trainer.sanity_checking else score
        self.log("step", float(self.step), sync_dist=True)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> float:
        """Returns what picks the best checkpoint: the prompt kinds' mean PSNR, or without targets their mean IoU."""
        assert self._scoring is not None
        (evaluator, _), self._scoring = self._scoring, None
        rows = {name: tally.summary(_pooled) for name, tally in evaluator.rows.items()}
        key = "all.psnr" if any(row["all.psnr"] is not None for row in rows.values()) else "iou"
        known = {name: row[key] for name, row in rows.items() if row.get(key) is not None}
        score = fmean(value for name, value in known.items() if name != "true_mask" or len(known) == 1)
        self.log(f"{split}/{key.removeprefix('all.')}", score, prog_bar=True, sync_dist=True)
        scores = {f"{split}/{key.replace('.all.', '.')}": value for key, value in flatten(rows) if value is not None}
        self.log_dict(scores, sync_dist=True)
        return score

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format"], checkpoint["weights"] = RUN, self.weights().header()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade_checkpoint(checkpoint)
        self._loaded_step = checkpoint["global_step"]
        if "weights" in checkpoint:
            self.usage = Usage(**checkpoint["weights"]["usage"])
        self._record(checkpoint.get("weights", {}).get("trained_on") or self.trained_on or [UNRECORDED])


def _pooled(values: Tensor, weights: Tensor) -> Tensor:
    """Each column's weighted mean over the pictures of all ranks. One without any weight is NaN."""
    sums = CatMetric(nan_strategy="disable").to(values.device).set_dtype(torch.float64)
    sums.update(torch.stack([values * weights, weights]).sum(dim=1)[None])
    total, weight = sums.compute().view(-1, 2, values.shape[1]).sum(dim=0)
    return total / weight
