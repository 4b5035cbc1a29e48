"""Every setting, with its type and default. `docs/configuration.md` explains them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from operator import attrgetter
from typing import Any

from pacsrnet.data.config import PATHS, DataConfig
from pacsrnet.errors import InputError, check_range, unknown
from pacsrnet.formats import RUN
from pacsrnet.models.config import OUR_PARTS, ModelConfig
from pacsrnet.parts import TARGET, Part, find_class, flatten, is_within, module_of, setting, takes_config
from pacsrnet.prompts.kinds import SUBJECT_KINDS


@dataclass
class LossConfig:
    removal_weight: float = 3.0
    removal: str = setting("charbonnier", among=("charbonnier", "rmse"))
    edge_weight: float = 0.0
    cast_weight: float = 0.0
    dice_weight: float = 0.0
    collateral_weight: float = 0.0
    auxiliary_weight: float = 0.0
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class TrainConfig:
    max_steps: int = setting(1000, least=1)
    batch_size: int = setting(8, least=1)
    optimizer: Any = setting("adamw", among=("adamw", "muon"))  # noqa: RUF009
    learning_rate: float = 2e-4
    weight_decay: float = 0.0
    warmup: float = setting(0.02, most=1)
    schedule: Any = setting("cosine", among=("cosine", "trapezoid", "constant"))  # noqa: RUF009
    gradient_clip: float = 1.0
    average_decay: float = setting(0.999, most=1)
    drop_guidance: bool = False
    validations: int = setting(10, least=1)
    init_from: str | None = setting(None, free=True)
    precision: str = setting("auto", among=("auto", "32-true", "bf16-mixed", "16-mixed"))
    checkpoint_every: int = setting(500, least=1, free=True)
    accelerator: str = setting("auto", among=("auto", "cpu", "cuda"), free=True)
    devices: int | None = setting(None, least=1, free=True)
    nodes: int = setting(1, least=1, free=True)
    device_batch_size: int | None = setting(None, least=1, free=True)
    workers: int | None = setting(None, free=True)
    compile: bool | None = setting(None, free=True)
    activation_checkpointing: bool = setting(False, free=True)
    log_every: int = setting(20, least=1, free=True)
    tensorboard: bool = setting(False, free=True)
    callbacks: dict[str, Any] = field(default_factory=dict)
    loggers: dict[str, Any] = field(default_factory=dict)


@dataclass
class WandbConfig:
    mode: str = setting("auto", among=("auto", "offline", "disabled"))
    project: str = "pacsrnet"
    entity: str | None = None
    group: str | None = None


@dataclass
class Config:
    format: int = setting(RUN, free=True)
    name: str = setting("", free=True)
    recipe: str = setting("", free=True)
    seed: int = setting(0, most=2**32 - 1)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    metrics: dict[str, Any] = field(default_factory=dict)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted key."""
        return dict(flatten(asdict(self)))

    def paths(self) -> list[str]:
        """The keys that name data."""
        folders = [f"data.extra.{name}.path" for name, part in self.data.extra.items() if TARGET not in part]
        return [*PATHS, *folders, *(f"data.tests.{name}" for name in self.data.tests)]

    def result_settings(self) -> dict[str, Any]:
        """The settings that affect results. Files count by their content, which the run's identity adds."""
        free = ("wandb", "train.loggers", "metrics", *self.paths())
        settings = {f"data.prompts.{kind}": 0.0 for kind in SUBJECT_KINDS} | self.flat()  # Left out is not the default.
        return {key: value for key, value in settings.items() if key not in _FREE and not is_within(key, free)}

    def effective_settings(self) -> dict[str, Any]:
        """`result_settings`, without those that cannot act because the part that reads them is not built."""
        model, data, idle = self.model, self.data, list[str]()
        ours = {name: getattr(model, name)[TARGET] == target for name, target in OUR_PARTS.items()}
        reads_config = {name: ours[name] or takes_config(f"model.{name}", getattr(model, name)) for name in ours}
        reads_config["locator"] &= model.locates
        if not model.locates:
            idle += ["model.locator", "model.guidance", "model.hard_mask"]
            idle += ["model.prompt_aware"] * (not model.removal_takes)
            idle += ["loss.dice_weight", "loss.collateral_weight", "loss.auxiliary_weight"]
        if not reads_config["locator"]:
            idle += ["model.prompt_block", "model.prompt_widths", "model.prompt_depths", "model.prompt_distances"]
        if not (reads_config["locator"] and model.guidance):
            idle += ["model.encoder_guidance"]
        if not (reads_config["locator"] and reads_config["prompt_block"]):
            idle += ["model.sfi", "model.sfi_control"]
        if model.sfi:
            idle += ["model.sfi_control"]
        if not (reads_config["removal"] and reads_config["removal_block"]):
            idle += ["model.sparse_attention", "model.expansion", "model.heads"]
        if not reads_config["removal"]:
            idle += ["model.removal_block", "model.removal_widths", "model.removal_depths", "model.window"]
            idle += ["model.light_ratio", "model.mending", "model.log_gain"]
            idle += [] if "features" in model.removal_takes else ["model.guidance"]
            idle += [] if reads_config["locator"] else ["model.stride", "model.log_light"]
        if not ours["removal"] or "model.guidance" in idle or not model.guidance:
            idle += ["train.drop_guidance"]
        if isinstance(own := self.train.optimizer, dict):  # Its own arguments win.
            idle += ["train.learning_rate"] * ("lr" in own) + ["train.weight_decay"] * ("weight_decay" in own)
        if isinstance(self.train.schedule, dict):
            idle += ["train.warmup"]
        if hasattr(find_class("model.removal", model.removal, object), "objective"):
            idle += ["loss.removal", "loss.removal_weight", "loss.edge_weight", "loss.cast_weight"]
        if not data.path:
            idle += ["data.scenes.share"]
        elif not data.scenes.share:
            idle += ["data.scenes.repeats", "data.scenes.held_out"]
        return {key: value for key, value in self.result_settings().items() if not is_within(key, idle)}

    def parts(self) -> dict[str, Part]:
        """Everything that is chosen by `_target_`, by its key."""
        named = {f"{key}.{name}": part for key in NAMED for name, part in attrgetter(key)(self).items()}
        single = {key: part for key in _SINGLE if isinstance(part := attrgetter(key)(self), dict)}
        return single | {key: part for key, part in named.items() if not {key, f"{key}.path"} & set(self.paths())}

    def outside_modules(self) -> list[str]:
        """The modules, other than ours, that the parts come from."""
        modules = set(map(module_of, self.parts().values()))
        return sorted(module for module in modules if not is_within(module, ["pacsrnet"]))

    def check(self) -> None:
        self.model.check()
        self.data.check()
        for key, part in self.parts().items():
            module_of(part if isinstance(part, dict) else {TARGET: None}, key)
        for name, term in self.loss.extra.items():
            if name in _LOGGED or not name.isidentifier():
                raise InputError(f"loss.extra.{name} needs a plain word as its name, other than {', '.join(_LOGGED)}.")
            if type(term.get("weight")) not in (int, float):
                raise InputError(f"loss.extra.{name} needs a number as its `weight`.")
        for name in {*self.metrics, *self.data.tests}:
            if not re.fullmatch(r"[\w+-]{1,40}", str(name)) or name in ("psnr", "ssim", "lab_mae"):
                raise InputError(f"A metric or test set needs a plain word as its name, not '{name}' or one of ours.")
        if re.search(r"[/\\#?%:]", self.wandb.project) or not 0 < len(self.wandb.project) <= 128:
            raise InputError(
                f"wandb.project={self.wandb.project} must have up to 128 characters, and none of / \\ # ? % or :. "
                "A team goes in wandb.entity, as in wandb.entity=lab wandb.project=shadows."
            )
        for key, value in self.flat().items():
            rule = _RULES.get(key, {})
            if rule.get("among") and value not in rule["among"]:
                raise unknown(f"value for {key}:", value, rule["among"])
            if type(value) in (int, float) and not is_within(key, PART_KEYS):
                check_range(key, value, *rule.get("range", ()))


NAMED = ("loss.extra", "train.callbacks", "train.loggers", "data.extra", "data.transforms", "data.tests", "metrics")
"""Each holds any number of parts or folders, under names of the user's choice."""
_SINGLE = (*(f"model.{name}" for name in OUR_PARTS), "train.optimizer", "train.schedule")
PART_KEYS = (*_SINGLE, *NAMED)
"""Below these, the keys are a class's arguments, which the schema does not know."""
_TERMS = ("removal", "prediction", "auxiliary", "total")
_LOGGED = (*_TERMS, "learning_rate", "gradient_norm", "samples_per_second", "step")


def _rules(section: Any, prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """What `setting` says of each key."""
    for each in fields(section):
        yield prefix + each.name, each.metadata
        yield from _rules(each.type, f"{prefix}{each.name}.") if is_dataclass(each.type) else ()


_RULES = dict(_rules(Config))
_FREE = {key for key, rule in _RULES.items() if rule.get("free")}
