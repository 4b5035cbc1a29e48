"""What makes one run the same as another: its settings, its data and the code that can affect it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pacsrnet.config.schema import Config
from pacsrnet.data.config import DataConfig
from pacsrnet.data.scenes.world import PHOTOGRAPHIC
from pacsrnet.data.training_data import TrainingData
from pacsrnet.files import digest, file_digest
from pacsrnet.models.weights import weights_file
from pacsrnet.parts import find_class, is_within, module_of
from pacsrnet.provenance import Code, hashed, source_files

_SHOWING = ("reporting", "inference", "training.loggers")
"""These only show a run's results."""
_CHOSEN = ("models.prompt_aware", "models.removal", "models.sfi", "models.dsla")
"""These count only in a run that builds them."""


@dataclass(frozen=True)
class Identity:
    config: Config
    data: str
    """The data's fingerprint."""
    start: str | None
    """The digest of the starting weights."""
    code: Code
    crops: bool = True
    scoring: Sequence[str] = ()
    """A digest of each further test set and added metric. They change the scores, but not the weights."""

    @classmethod
    def of(cls, config: Config, data: TrainingData) -> "Identity":
        start = config.train.init_from and file_digest(weights_file(config.train.init_from))
        code, scoring = hashed(_files(config)), [digest([name, test.fingerprint]) for name, test in data.tests.items()]
        scoring += [digest([name, p, hashed(source_files([module_of(p)]))]) for name, p in config.metrics.items()]
        return cls(config, data.fingerprint, start, code, data.crops, scoring)

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that must be equal for one run to continue another."""
        idle = {} if self.crops else {"data.crop": DataConfig.crop}
        return self.config.result_settings() | idle | {"data": self.data, "train.init_from": self.start}

    @property
    def folder_name(self) -> str:
        return f"{self.config.recipe}-seed{self.config.seed}-{settings_hash(self.settings)}"


def settings_hash(settings: dict[str, Any]) -> str:
    """Of what differs from the defaults, so that a setting added later leaves earlier runs' names alone."""
    defaults = Config().result_settings()
    return digest([{key: value for key, value in settings.items() if value != defaults.get(key)}])[:8]


def _files(config: Config) -> dict[str, Path]:
    """What `train` imports and this run can reach, and all that its parts import."""
    for key, part in config.parts().items():
        find_class(key, part, object)
    settings, unused = config.effective_settings(), [*_SHOWING, *_CHOSEN]
    chosen = [module_of(part) for key, part in config.parts().items() if any(is_within(s, [key]) for s in settings)]
    if not (config.data.path or config.data.extra):
        unused.append("data.folders")
    if config.data.scenes.world != PHOTOGRAPHIC.name and not config.data.camera_rate:
        folder_alone = config.data.path and not config.data.scenes.share
        unused.append("data.scenes" if folder_alone else "data.scenes.photographic")
    return source_files(["pacsrnet.training.train"], [f"pacsrnet.{name}" for name in unused]) | source_files(chosen)
