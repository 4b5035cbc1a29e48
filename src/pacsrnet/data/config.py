"""What a run trains on. Runs record it, so a new field needs a default that keeps old runs the same."""

from dataclasses import dataclass, field
from typing import Any

from pacsrnet.data.scenes.world import PHOTOGRAPHIC, WORLDS
from pacsrnet.errors import InputError, unknown
from pacsrnet.parts import TARGET, setting
from pacsrnet.prompts.kinds import TRAINABLE_KINDS

PATHS = ("data.path", "data.scenes.textures", "data.scenes.cutouts", "data.scenes.backdrops")
"""The keys that name files. A run counts their content, not their place."""
MIXES = ("data.prompts", "data.scenes.mix")
"""The keys that hold frequencies by name. A new mix replaces the old one whole."""


@dataclass
class ScenesConfig:
    share: float = setting(0.0, most=1)
    world: str = setting("plain", among=tuple(WORLDS))
    mix: dict[str, float] = field(default_factory=dict)
    repeats: int = setting(4, least=1)
    textures: str | None = None
    cutouts: str | None = None
    backdrops: str | None = None
    held_out: int = setting(200, least=1)


@dataclass
class DataConfig:
    path: str | None = None
    size: int = setting(256, least=32, most=2048)
    working_size: int | None = setting(None, least=32, most=2048)
    zoom: int = setting(0, most=2048)
    prompts: dict[str, float] = field(default_factory=lambda: {"dot": 1.0, "line": 1.0, "subject": 1.0})
    true_mask_rate: float = setting(0.1, most=1)
    shadow_free_rate: float = setting(0.0, most=1)
    removal_rate: float = setting(1.0, most=1)
    mask_error_rate: float = setting(0.0, most=1)
    brush_rate: float = setting(0.0, most=1)
    background_rate: float = setting(0.0, most=1)
    camera_rate: float = setting(0.0, most=1)
    validation_samples: int | None = setting(None, least=1)
    crop: str = setting("resized", among=("resized", "native"))
    flips: bool = True
    colour: bool = True
    skip_unpaired: bool = setting(False, free=True)
    scenes: ScenesConfig = field(default_factory=ScenesConfig)
    transforms: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    tests: dict[str, str] = field(default_factory=dict)

    @property
    def main_share(self) -> float:
        """What the others leave for the folder, or without one for the scenes."""
        return 1 - sum(part["share"] for part in self.extra.values()) - (self.scenes.share if self.path else 0)

    def check(self) -> None:
        for name, part in self.extra.items():
            if not isinstance(part, dict) or (TARGET not in part and (len(part) > 2 or not part.get("path"))):
                raise InputError(f"data.extra.{name} needs a `share`, and either a `path` or a `{TARGET}`.")
            if type(part.get("share")) not in (int, float) or not 0 <= part["share"] <= 1:
                raise InputError(f"data.extra.{name} needs a `share` of the samples, from 0 to 1.")
        if self.main_share < -1e-9:
            raise InputError("The shares in data.extra, with data.scenes.share, add up to more than 1.")
        for kind in self.prompts.keys() - set(TRAINABLE_KINDS):
            raise unknown("prompt kind in data.prompts:", kind, TRAINABLE_KINDS)
        for name, none in (("cutouts", "null"), ("backdrops", "null"), ("mix", "{}")):
            key = f"data.scenes.{name}"
            if getattr(self.scenes, name) and self.scenes.world != PHOTOGRAPHIC.name:
                raise InputError(f"{key} needs data.scenes.world=photographic. Set that, or {key}={none}.")
        if self.scenes.mix:
            from pacsrnet.data.scenes.photographic.motifs import MOTIFS  # Its materials need this file.

            for name in self.scenes.mix.keys() - MOTIFS.keys():
                raise unknown("kind of scene in data.scenes.mix:", name, MOTIFS)
            if not any(self.scenes.mix.values()):
                raise InputError("data.scenes.mix needs a kind with a frequency above 0.")
