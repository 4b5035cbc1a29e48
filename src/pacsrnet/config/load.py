"""From an experiment, a recipe, data and `key=value` overrides to one checked configuration."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pacsrnet.config.schema import NAMED, PART_KEYS, Config
from pacsrnet.data.config import MIXES, PATHS
from pacsrnet.errors import InputError, unknown
from pacsrnet.files import files_in, read_text
from pacsrnet.formats import RUN, check_format
from pacsrnet.models.baselines.convert import released
from pacsrnet.models.config import OUR_PARTS
from pacsrnet.models.weights import read_weights, weights_file
from pacsrnet.parts import TARGET, flatten, is_within

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parents[1]
"""Holds the built-in `experiments/` and `ablations/`: inside an installed wheel, or at the top of a checkout."""
EXPERIMENTS, RECIPES, ABLATIONS = "experiments", "experiments/recipes", "ablations"
_YAML = (".yaml", ".yml")
BASELINES = "experiments/baselines"
_TEXTS = ("name", "wandb.project", "wandb.entity", "wandb.group")
_PER_SCALE = ("model.heads", *(f"model.{a}_{b}" for a in ("prompt", "removal") for b in ("widths", "depths")))


class Layer(NamedTuple):
    origin: str
    """The file or option that gave the settings."""
    settings: dict[str, Any]


def named_files(*folders: str) -> dict[str, Path]:
    """The YAML files by name. Those in the working directory's folders take the place of built-in ones."""
    places = [root / folder for root in (PRESETS, Path.cwd()) for folder in folders]
    return {path.stem: path for place in places if place.is_dir() for path in files_in(place, _YAML)}


def find(what: str, name: str, beside: Path = Path()) -> Path:
    """The file that a name or a path means."""
    folders = [RECIPES] if what == "recipe" else [EXPERIMENTS, BASELINES, ABLATIONS, f"{ABLATIONS}/optional"]
    known = named_files(*folders)
    if Path(name).suffix.lower() not in _YAML and name in known:
        return known[name]
    for path in (beside / name, Path(name), beside / f"{name}.yaml"):
        if path.is_file():
            return path
    raise unknown(what, name, known)


def _layers(what: str, path: Path, seen: tuple[Path, ...] = ()) -> list[Layer]:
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
    check_format(path, {"format": RUN} | settings, RUN)
    by_recipe = settings.get("recipes", {})
    if not isinstance(by_recipe, dict) or not all(isinstance(each, dict) for each in by_recipe.values()):
        raise InputError(f"{path}: `recipes` must hold settings under each recipe's name.")
    base = settings.pop("base", None)
    below = _layers(what, find(what, str(base), path.parent), (*seen, path.resolve())) if base else []
    return [*below, Layer(str(path), settings)]


def _literal(value: Any) -> Any:
    """Escape OmegaConf's `${...}`, so that users' text stays text."""
    if isinstance(value, Mapping):
        return {key: _literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_literal(each) for each in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _assignments(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """As `flatten`, but a mix and a part with its `_target_` stay whole: they replace what was there."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in MIXES and TARGET not in value:
            yield from _assignments(value, f"{key}.")
        else:
            yield key, value


def _apply(config: DictConfig, layer: Layer) -> None:
    keys = [key for key in Config().flat() if not is_within(key, PART_KEYS)] + list(PART_KEYS)
    for key, value in _assignments(layer.settings):
        section, _, name = key.rpartition(".")
        if value is None and (key in PART_KEYS or any(known.startswith(f"{key}.") for known in keys)):
            continue  # A section whose lines are all commented out.
        if key not in keys and not is_within(key, [*MIXES, *PART_KEYS]):
            raise InputError(f"{layer.origin}: {unknown('key', key, keys)}")
        if any(leaf == "???" for _, leaf in flatten({key: value})):
            raise InputError(f"{layer.origin}: {key} is still ???. Give it a value.")
        try:
            if value is None and section in NAMED:
                OmegaConf.select(config, section).pop(name, None)
            else:
                OmegaConf.update(config, key, _literal(value), merge=False)
        except (OmegaConfBaseException, ValueError) as error:
            raise InputError(f"{layer.origin}: bad value for {key}: {str(error).splitlines()[0]}") from error


def _override(text: str) -> Layer:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"Cannot read '{text}'. Settings are written key=value, as in train.max_steps=500.")
    is_path = key in PATHS or re.fullmatch(r"train\.init_from|data\.(tests\.[^.]+|extra\.[^.]+\.path)", key)
    if is_path and not value.strip():  # As from a shell variable that is not set.
        raise InputError(f"{key}= is empty. Name a path, or write {key}=null for none.")
    if (is_path or key in _TEXTS) and value != "null":
        return Layer("Command line", {key: value})
    try:  # OmegaConf's YAML, which unlike PyYAML's knows that 1e-3 is a number.
        return Layer("Command line", {key: OmegaConf.to_container(OmegaConf.from_dotlist([f"_={value}"]))["_"]})  # type: ignore[index, call-overload]
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"Cannot read the value in '{text}'.") from error


def _with_recipe(layers: list[Layer], recipe: str | None, resize: bool = True) -> list[Layer]:
    """The recipe goes under the layers, and each file's section for that recipe over the file.

    Without `resize`, those sections leave the network as it is.
    """
    given = {key: value for layer in layers for key, value in flatten(layer.settings)}
    named = [str(name) for name in (recipe, given.get("recipe")) if name not in (None, "")]
    if "format" in given:  # A run's config.yaml has a format version, and holds every setting.
        resolved = next(layer for layer in layers if "format" in layer.settings)
        if any(Path(name).stem != resolved.settings.get("recipe") for name in named):
            raise InputError(
                f"{resolved.origin} holds every setting of its run, so another recipe would change only its name. "
                "Use key=value, or start from the experiment, as in `train full --recipe paper`."
            )
        return layers
    path = find("recipe", next(iter(named), "paper" if given.get("data.path") else "quick"))
    result = below = _layers("recipe", path)
    lineage = [Path(layer.origin).stem for layer in below]
    for origin, settings in layers:
        found = [settings.get("recipes", {}).get(name, {}) for name in lineage]
        sections = [Layer(origin, {key: each[key] for key in each if resize or key != "model"}) for each in found]
        result = [*result, Layer(origin, {key: settings[key] for key in settings if key != "recipes"}), *sections]
    return [*result, Layer(str(path), {"recipe": path.stem})]


def load_config(
    experiment: str | Path,
    recipe: str | None = None,
    data: str | Path | None = None,
    overrides: Sequence[str] = (),
    base: str | None = None,
) -> Config:
    """Later layers win: the recipe, the experiment over its bases, `data`, the overrides.

    With `base`, the experiment is an ablation: its own keys go over that experiment, in place of its own base. Those
    of another ablation that it builds on count as its own.
    """
    path = find("experiment", str(experiment))
    layers = _layers("experiment", path)
    named = {"name": layers[-1].settings.get("name") or path.stem}
    if base:
        own = [layer for layer in layers[:-1] if ABLATIONS in Path(layer.origin).parts[-3:-1]]
        layers = [*_layers("experiment", find("experiment", base)), *own, layers[-1]]
    layers += [Layer(str(path), named), Layer("--data", {"data.path": str(data)} if data else {})]
    layers += map(_override, overrides)
    config = _resolved(_with_recipe(layers, recipe))
    if config.train.init_from and config.model.removal[TARGET] != OUR_PARTS["removal"]:
        release = released(config.model, file := weights_file(config.train.init_from))
        start = (release.header() if release else read_weights(file)[0]).get("model", {}).get("removal", {})
        if start.get(TARGET) == config.model.removal[TARGET]:  # Its arguments are those that the user leaves open.
            config = _resolved(_with_recipe(layers, recipe, resize=False))
            config.model.removal = start | config.model.removal
    return config


def refuse_idle(overrides: Sequence[str], configs: Sequence[Config]) -> None:
    """Refuse a setting of the network or the loss that none of these runs would read."""
    acting = {key for config in configs for key in config.effective_settings()}
    if not acting.isdisjoint(_PER_SCALE):  # They must be equally long, so one may be given for another's sake.
        acting.update(_PER_SCALE)
    for key in (override.partition("=")[0] for override in overrides):
        is_set = any(is_within(name, [key]) for config in configs for name in config.flat())
        if is_set and is_within(key, ["model", "loss"]) and not any(is_within(name, [key]) for name in acting):
            names = ", ".join(dict.fromkeys(config.name.split()[0] for config in configs))
            raise InputError(f"{key} has no effect on {names}, which has no part that reads it. Leave it out.")


def config_from(settings: Mapping[str, Any], origin: str) -> Config:
    """The configuration that `dataclasses.asdict` made `settings` of."""
    check_format(origin, settings, RUN)
    return _resolved([Layer(origin, dict(settings))])


def _resolved(layers: Sequence[Layer]) -> Config:
    merged = OmegaConf.structured(Config)
    for layer in layers:
        _apply(merged, layer)
    merged.format = RUN
    try:
        config = cast(Config, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        raise InputError(f"Bad value for {error.full_key}: {str(error).splitlines()[0]}") from error
    config.check()
    for key, value in config.flat().items():
        if key in (*config.paths(), "train.init_from") and (key, value) != ("train.init_from", "shipped"):
            OmegaConf.update(merged, key, _literal(str(Path(str(value)).expanduser().resolve())) if value else None)
    return cast(Config, OmegaConf.to_object(merged))


def config_yaml(config: Config) -> str:
    """The resolved configuration, as a file that `load_config` reads back unchanged."""
    return yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
