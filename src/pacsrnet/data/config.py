"""What a run trains on. Runs record it, so a new field needs a default that keeps old runs the same."""

from dataclasses import dataclass, field

from pacsrnet.data.scenes.world import PHOTOGRAPHIC, WORLDS
from pacsrnet.errors import InputError, check_range, unknown
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

PATHS = ("data.path", "data.scenes.textures", "data.scenes.cutouts", "data.scenes.backdrops")
"""The keys that name files. A run counts their content, not their place."""


@dataclass
class ScenesConfig:
    share: float = 0.0
    world: str = "plain"
    repeats: int = 4
    textures: str | None = None
    cutouts: str | None = None
    backdrops: str | None = None
    held_out: int = 200


@dataclass
class DataConfig:
    path: str | None = None
    size: int = 256
    working_size: int | None = None
    zoom: int = 0
    prompts: dict[str, float] = field(default_factory=lambda: {"dot": 1.0, "line": 1.0, "subject": 1.0})
    true_mask_rate: float = 0.1
    shadow_free_rate: float = 0.0
    removal_rate: float = 1.0
    mask_error_rate: float = 0.0
    brush_rate: float = 0.0
    background_rate: float = 0.0
    camera_rate: float = 0.0
    validation_samples: int | None = None
    scenes: ScenesConfig = field(default_factory=ScenesConfig)

    def check(self) -> None:
        if self.scenes.world not in WORLDS:
            raise unknown("value for data.scenes.world:", self.scenes.world, WORLDS)
        for kind in self.prompts.keys() - set(TRAINABLE_KINDS):
            raise unknown("prompt kind in data.prompts:", kind, TRAINABLE_KINDS)
        for kind, frequency in self.prompts.items():
            check_range(f"data.prompts.{kind}", frequency)
        for name in (name for name in vars(self) if name.endswith("_rate")):
            check_range(f"data.{name}", getattr(self, name), 0, 1)
        for name in ("cutouts", "backdrops"):
            if getattr(self.scenes, name) and self.scenes.world != PHOTOGRAPHIC.name:
                raise InputError(f"data.scenes.{name} needs data.scenes.world=photographic. Set that, or make it null.")
        for name in ("size", "working_size"):
            check_range(f"data.{name}", getattr(self, name), 32, 2048)
        for name in ("repeats", "held_out"):
            check_range(f"data.scenes.{name}", getattr(self.scenes, name), 1)
        check_range("data.scenes.share", self.scenes.share, 0, 1)
        check_range("data.validation_samples", self.validation_samples, 1)
        check_range("data.zoom", self.zoom, 0, 2048)
