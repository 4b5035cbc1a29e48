"""From an experiment, a recipe, data and `key=value` overrides to one checked configuration."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pacsrnet.config.schema import RUN_FORMAT, Config, flatten
from pacsrnet.errors import InputError, check_format, unknown
from pacsrnet.files import files_in, read_text

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parents[1]
"""Holds the built-in `experiments/` and `ablations/`: inside an installed wheel, or at the top of a checkout."""
EXPERIMENTS, RECIPES, ABLATIONS = "experiments", "experiments/recipes", "ablations"
_YAML = (".yaml", ".yml")
_PATHS = ("data.path", "data.scenes.textures", "train.init_from")
_TEXTS = (*_PATHS, "name", "wandb.project", "wandb.entity", "wandb.group")


def named_files(*folders: str) -> dict[str, Path]:
    """The YAML files by name. Those in the working directory's folders take the place of built-in ones."""
    places = [root / folder for root in (PRESETS, Path.cwd()) for folder in folders]
    return {name: path for place in places for name, path in yaml_files(place).items()}


def yaml_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in files_in(folder, _YAML)} if folder.is_dir() else {}


def find(what: str, name: str, beside: Path = Path()) -> Path:
    """The file that a name or a path means."""
    known = named_files(RECIPES) if what == "recipe" else named_files(EXPERIMENTS, ABLATIONS)
    if Path(name).suffix.lower() not in _YAML and name in known:
        return known[name]
    for path in (beside / name, Path(name), beside / f"{name}.yaml"):
        if path.is_file():
            return path
    raise unknown(what, name, known)


def _layers(what: str, path: Path, seen: tuple[Path, ...] = ()) -> list[tuple[str, dict[str, Any]]]:
    """A file's settings after those of its `base:`, each with the file's name."""
    if path.resolve() in seen:
        raise InputError(f"{path} is its own base, through {seen[-1]}.")
    try:
        content = OmegaConf.to_container(OmegaConf.create(read_text(path)))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not content or not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` settings.")
    settings = {str(key): value for key, value in content.items()}
    check_format(str(path), settings.get("format", RUN_FORMAT), RUN_FORMAT)
    base = settings.pop("base", None)
    below = _layers(what, find(what, str(base), path.parent), (*seen, path.resolve())) if base else []
    return [*below, (str(path), settings)]


def _literal(text: str) -> str:
    """Escape OmegaConf's `${...}`, so that users' text stays text."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _apply(config: DictConfig, origin: str, settings: Mapping[str, Any]) -> None:
    keys = Config().flat()
    for key, value in flatten(settings):
        if key not in keys and not key.startswith("data.prompts."):
            if value is None and any(known.startswith(f"{key}.") for known in keys):
                continue  # A section whose lines are all commented out.
            raise InputError(f"{origin}: {unknown('key', key, keys)}")
        try:
            OmegaConf.update(config, key, _literal(value) if isinstance(value, str) else value, merge=False)
        except (OmegaConfBaseException, ValueError) as error:
            raise InputError(f"{origin}: bad value for {key}: {str(error).splitlines()[0]}") from error


def _override(text: str) -> dict[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"Cannot read '{text}'. Settings are written key=value, as in train.max_steps=500.")
    try:
        return {key: value if key in _TEXTS and value != "null" else yaml.safe_load(value)}
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read the value in '{text}'.") from error


def load_config(
    experiment: str,
    recipe: str | None = None,
    data: Path | None = None,
    overrides: Sequence[str] = (),
    base: str | None = None,
) -> Config:
    """Later layers win: the recipe, `base` (another experiment), the experiment, `data`, the overrides."""
    path = find("experiment", experiment)
    layers = _layers("experiment", path)
    named = {"name": layers[-1][1].get("name") or path.stem}
    if base:
        below = _layers("experiment", find("experiment", base))
        layers = below + [layer for layer in layers if layer[0] not in dict(below)]
    layers += [(str(path), named), ("--data", {"data.path": str(data)} if data else {})]
    layers += [("Command line", _override(text)) for text in overrides]

    given = {key: value for _, settings in layers for key, value in flatten(settings)}
    if recipe or "format" not in given:  # A run's config.yaml has a format version, and needs no recipe.
        recipe_path = find("recipe", recipe or given.get("recipe") or ("paper" if given.get("data.path") else "quick"))
        layers = [*_layers("recipe", recipe_path), *layers, (str(recipe_path), {"recipe": recipe_path.stem})]
    merged = OmegaConf.structured(Config)
    for origin, settings in layers:
        _apply(merged, origin, settings)
    config = OmegaConf.to_object(merged)
    assert isinstance(config, Config)
    config.check()
    config.data.path, config.data.scenes.textures, config.train.init_from = (
        value and str(Path(value).expanduser().resolve())
        for value in (config.data.path, config.data.scenes.textures, config.train.init_from)
    )
    return config


def config_yaml(config: Config) -> str:
    """The resolved configuration, as a file that `load_config` reads back unchanged."""
    return yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
