"""Which code can affect a run."""

from pathlib import Path

from pacsrnet.config.schema import Config
from pacsrnet.data.scenes.world import PHOTOGRAPHIC
from pacsrnet.parts import find_class, is_within, module_of
from pacsrnet.provenance import Code, hashed, source_files

_SHOWING = ("reporting", "inference", "training.tracking", "training.loggers")
"""These only show a run's results."""
_CHOSEN = ("models.prompt_aware", "models.removal", "models.sfi", "models.dsla")
"""These count only in a run that builds them."""


def run_files(config: Config) -> dict[str, Path]:
    """What `train` imports and this run can reach, and all that its parts import."""
    settings = config.effective_settings()
    parts = {key: part for key, part in config.parts().items() if any(is_within(name, [key]) for name in settings)}
    for key, part in parts.items():
        find_class(key, part, object)
    chosen = [*map(module_of, parts.values()), *["pacsrnet.models.prompt_aware"] * config.model.prompt_aware]
    unused = [*_SHOWING, *_CHOSEN]
    if config.data.scenes.world != PHOTOGRAPHIC.name:
        unused.append(
            "data.scenes" if config.data.path and not config.data.scenes.share else "data.scenes.photographic"
        )
    return source_files(["pacsrnet.training.run"], [f"pacsrnet.{name}" for name in unused]) | source_files(chosen)


def run_code(config: Config) -> Code:
    return hashed(run_files(config))
