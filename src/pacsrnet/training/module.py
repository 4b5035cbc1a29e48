"""The LightningModule around both of the paper's modules."""

import copy
import math
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from pacsrnet.config.schema import RUN_FORMAT, Config
from pacsrnet.data.sample import Sample
from pacsrnet.data.stream import Batch
from pacsrnet.evaluation.evaluator import Evaluator
from pacsrnet.evaluation.methods import NetworkAlone, questions
from pacsrnet.models.folding import with_fast_forms
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Usage, Weights
from pacsrnet.prompts.kinds import SHADOW_KINDS, SUBJECT_KINDS
from pacsrnet.training.objective import Objective, extra_losses
from pacsrnet.training.optimizers import make_optimizer


class ShadowRemoval(LightningModule):
    """Trains `network`. Validation and the saved weights use `average`, its exponential moving average."""

    def __init__(self, config: Config, usage: Usage, start: PACSRNet | None = None) -> None:
        super().__init__()
        self.config, self.usage = config, usage
        torch.manual_seed(config.seed)
        self.network = PACSRNet(config.model)
        if start is not None:
            self.network.load_state_dict(start.state_dict())
        self.average = copy.deepcopy(self.network).requires_grad_(False).eval()
        if config.train.activation_checkpointing:
            self.network.recompute_activations()
        self.objective = [Objective(with_fast_forms(self.network), config.loss, extra_losses(config.loss))]
        self.validation_rows: dict[str, dict[str, Any]] = {}

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        batch = batch._replace(image=batch.image / 255, target=batch.target / 255, given_mask=batch.given_mask.float())
        torch.manual_seed(self.config.seed + self.global_step)
        terms = self.objective[0](batch)
        return {"loss": terms["total"]} | {name: value.detach() for name, value in terms.items()}

    def configure_optimizers(self) -> Any:
        train = self.config.train
        # A fused optimiser undoes float16's loss scale itself, too late for gradient clipping.
        optimizer = make_optimizer(self.network, train, fused=self.trainer.precision != "16-mixed")
        warmup = max(1, round(train.warmup * train.max_steps))

        def warmup_then_cosine(step: int) -> float:
            if step < warmup:
                return (step + 1) / warmup
            return 0.01 + 0.495 * (1 + math.cos(math.pi * (step - warmup) / max(1, train.max_steps - warmup)))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warmup_then_cosine)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *_: Any, **__: Any) -> None:
        if self.config.train.gradient_clip:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.config.train.gradient_clip, foreach=True)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        decay = min(self.config.train.average_decay, step / (step + 20))  # Early weights are soon forgotten.
        with torch.no_grad():
            torch._foreach_lerp_(list(self.average.parameters()), list(self.network.parameters()), 1 - decay)
            for mean, buffer in zip(self.average.buffers(), self.network.buffers(), strict=True):
                mean.copy_(buffer)

    def on_validation_start(self) -> None:
        self._evaluator = Evaluator(brief=True, device=self.device)
        self._evaluator.share(["true_mask", *SUBJECT_KINDS, *SHADOW_KINDS])

    def validation_step(self, samples: list[Sample]) -> None:
        method = NetworkAlone(Weights(self.average, self.usage))
        for sample in samples:
            for answer in method.answer(list(questions(sample, self.usage.prompts))):
                self._evaluator.add(answer)

    def on_validation_epoch_end(self) -> None:
        rows = self._evaluator.summary()
        self.validation_rows = {name: row for name, row in rows.items() if row["all"]["psnr"] is not None}

    @property
    def validation_psnr(self) -> float:
        """What picks the best checkpoint: the mean over prompt kinds, or without any the true-mask row's."""
        rows = self.validation_rows
        scores = [row["all"]["psnr"] for name, row in rows.items() if name != "true_mask" or len(rows) == 1]
        return sum(scores) / len(scores)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format"] = RUN_FORMAT

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restate Lightning's batch counts from the step, since the passes per step may have changed."""
        loop, step = checkpoint["loops"]["fit_loop"], checkpoint["global_step"]
        for name, count in (
            ("batch_progress", step * self.trainer.accumulate_grad_batches),
            ("val_loop.batch_progress", 0),
        ):
            counts = dict.fromkeys(("ready", "started", "processed", "completed"), count)
            loop[f"epoch_loop.{name}"] = {"total": counts, "current": dict(counts), "is_last_batch": False}
