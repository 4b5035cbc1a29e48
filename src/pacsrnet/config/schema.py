"""Every setting, with its type and default. `docs/configuration.md` explains them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from pacsrnet.data.config import PATHS, DataConfig
from pacsrnet.errors import check_range, unknown
from pacsrnet.models.config import ModelConfig

RUN_FORMAT = 1
"""The version of a run folder: its configuration, record and checkpoints."""


@dataclass
class LossConfig:
    removal_weight: float = 3.0
    removal: str = "charbonnier"
    edge_weight: float = 0.0
    dice_weight: float = 0.0
    collateral_weight: float = 0.0
    auxiliary_weight: float = 0.0


@dataclass
class TrainConfig:
    max_steps: int = 1000
    batch_size: int = 8
    optimizer: str = "adamw"
    learning_rate: float = 2e-4
    weight_decay: float = 0.0
    warmup: float = 0.02
    gradient_clip: float = 1.0
    average_decay: float = 0.999
    validations: int = 10
    init_from: str | None = None
    precision: str = "auto"
    checkpoint_every: int = 500
    accelerator: str = "auto"
    devices: int | None = None
    nodes: int = 1
    device_batch_size: int | None = None
    workers: int | None = None
    compile: bool = False
    activation_checkpointing: bool = False
    log_every: int = 20


@dataclass
class WandbConfig:
    mode: str = "auto"
    project: str = "pacsrnet"
    entity: str | None = None
    group: str | None = None


@dataclass
class Config:
    format: int = RUN_FORMAT
    name: str = ""
    recipe: str = ""
    seed: int = 0
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted key."""
        return dict(flatten(asdict(self)))

    def result_settings(self) -> dict[str, Any]:
        """The settings that affect results. Files count by their content, which the run's identity adds."""
        return {key: value for key, value in self.flat().items() if key not in _FREE and not key.startswith("wandb.")}

    def check(self) -> None:
        self.model.check()
        self.data.check()
        settings = self.flat()
        for key, choices in _CHOICES.items():
            if settings[key] not in choices:
                raise unknown(f"value for {key}:", settings[key], choices)
        for key, value in settings.items():
            if type(value) in (int, float):
                check_range(key, value, *_RANGES.get(key, ()))


_FREE = {"format", "name", "recipe", *PATHS, "train.init_from"} | {
    f"train.{key}"
    for key in (
        *("checkpoint_every", "accelerator", "devices", "nodes", "device_batch_size", "workers"),
        *("compile", "activation_checkpointing", "log_every"),
    )
}
_CHOICES = {
    "loss.removal": ("charbonnier", "rmse"),
    "train.optimizer": ("adamw", "muon"),
    "train.precision": ("auto", "32-true", "bf16-mixed", "16-mixed"),
    "train.accelerator": ("auto", "cpu", "cuda"),
    "wandb.mode": ("auto", "offline", "disabled"),
}
_COUNTS = (
    *("max_steps", "batch_size", "validations", "checkpoint_every", "devices", "nodes", "device_batch_size"),
    "log_every",
)
_RANGES: dict[str, tuple[float, float]] = {
    **{f"train.{key}": (1, math.inf) for key in _COUNTS},
    **dict.fromkeys(("train.warmup", "train.average_decay"), (0, 1)),
    "seed": (0, 2**32 - 1),
}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
