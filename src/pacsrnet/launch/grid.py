"""The rows of a sweep: a base and its ablations, or experiments crossed with values of keys."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import yaml

from pacsrnet.config.load import ABLATIONS, load_config, named_files, refuse_idle
from pacsrnet.config.schema import Config, WandbConfig
from pacsrnet.errors import InputError, unknown
from pacsrnet.files import write_json
from pacsrnet.formats import SWEEP, read_sweep
from pacsrnet.runs.identity import settings_hash

TABLE_1 = ("bmnet", "inpaint4shadow", "shadowformer", "shadowdiffusion", "homoformer", "removal_only", "full")
_MOST_ROWS = 1000
PLAN_FILE = "sweep.json"
SweepKind = Literal["ablation", "methods", "grid"]


@dataclass(frozen=True)
class Variant:
    label: str
    config: Config
    folder: str
    """Holds its runs, inside the sweep's folder."""
    asked_for: bool = False
    """The user named it, so it cannot just be left out."""
    trained: bool = True
    """If not, it is a row only where an earlier command has finished its runs."""


@dataclass(frozen=True)
class Grid:
    command: str
    """ablate, sweep or baselines."""
    variants: list[Variant]
    seeds: Sequence[int]
    """Every variant gets the same ones, and so the same samples in the same order."""
    keys: Sequence[str] = ()
    """Those that have several values."""
    invalid: dict[str, str] = field(default_factory=dict)
    """Ablations whose file was refused, and why."""


def ablation_grid(
    base: str, only: Sequence[str], seeds: int, recipe: str | None, data: Path | None, overrides: Sequence[str]
) -> Grid:
    """The base, then each ablation's own keys over it. Those in `ablations/optional/` train only when named."""
    first = load_config(base, recipe, data, overrides)
    usual = named_files(ABLATIONS)
    files = usual | {name: path for name, path in named_files(f"{ABLATIONS}/optional").items() if name not in usual}
    for name in set(only) - {first.name, *files}:
        raise unknown("ablation", name, files)
    variants, invalid = [Variant(first.name, first, first.name, asked_for=True)], dict[str, str]()
    for name, path in files.items():
        if name == first.name:
            continue
        trained = name in (only or usual)
        try:
            config = load_config(str(path), recipe, data, [*overrides, f"name={name}"], base=base)
        except InputError as error:
            invalid |= {name: str(error)} if trained else {}
        else:
            variants.append(Variant(name, config, name, name in only, trained))
    refuse_idle(overrides, [variant.config for variant in variants])
    return Grid("ablate", variants, range(first.seed, first.seed + seeds), invalid=invalid)


def split_values(text: str) -> list[str]:
    """`a,b` is two values. A comma inside brackets, braces or quotes does not split."""
    if "," not in text:
        return [text]
    sequence = f"[{text}]"
    try:
        nodes = yaml.compose(sequence).value
    except yaml.YAMLError:
        return [text]
    return [
        node.value if isinstance(node, yaml.ScalarNode) else sequence[node.start_mark.index : node.end_mark.index]
        for node in nodes
    ]


def _seeds(listed: Sequence[str], count: int | None, first: int) -> Sequence[int]:
    if not listed:
        return range(first, first + (count or 1))
    if count:
        raise InputError(f"Give either seed={','.join(listed)} or --seeds, not both.")
    if not all(seed.isdecimal() and int(seed) < 2**32 for seed in listed):
        raise InputError(f"seed={','.join(listed)} must list whole numbers below 2^32.")
    return list(dict.fromkeys(map(int, listed)))


def key_grid(
    command: str,
    experiments: Sequence[str],
    seeds: int | None,
    recipe: str | None,
    data: Path | None,
    overrides: Sequence[str],
    checkpoints: Sequence[str] = (),
) -> Grid:
    """Every experiment with every combination of the values in `key=a,b,c`. Rows are labelled by what differs.

    Each of `checkpoints` is EXPERIMENT=FILE, which that experiment starts from.
    """
    starts = {name: [f"train.init_from={file}"] for name, _, file in (each.partition("=") for each in checkpoints)}
    for name in starts.keys() - experiments:
        raise unknown("experiment in --checkpoint:", name, experiments)
    fixed, axes = [], dict[str, list[str]]()
    for override in overrides:
        key, equals, text = override.partition("=")
        values = split_values(text)
        axes.pop(key, None)  # The last word on a key holds.
        if len(values) > 1:
            axes[key] = values
        else:
            fixed.append(key + equals + values[0])
    listed_seeds = axes.pop("seed", [])
    combinations = itertools.product(experiments, *([f"{key}={value}" for value in axes[key]] for key in axes))
    cells = list(itertools.islice(combinations, _MOST_ROWS + 1))
    if len(cells) > _MOST_ROWS:
        raise InputError(f"A sweep has at most {_MOST_ROWS} rows. Give fewer values.")

    configs = [load_config(name, recipe, data, [*fixed, *starts.get(name, ()), *values]) for name, *values in cells]
    refuse_idle(overrides, configs)
    names = {experiment: config.name for (experiment, *_), config in zip(cells, configs, strict=True)}
    uses = Counter(names.values())
    variants = []
    for (experiment, *settings), config in zip(cells, configs, strict=True):
        name = config.name if uses[config.name] == 1 else experiment
        label = " ".join([name, *settings] if len(names) > 1 or not settings else settings)
        variants.append(Variant(label, replace(config, name=" ".join([name, *settings])), config.name))
    return Grid(command, variants, _seeds(listed_seeds, seeds, configs[0].seed), list(axes))


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    seed: int
    folder: str
    data: str | None
    """The fingerprint of the data that it must have trained on."""
    trained: bool = True
    """If not, the table shows it only once it has finished, and does not miss it."""


@dataclass(frozen=True)
class Plan:
    """`sweep.json`: the runs that a sweep's table is made from. Paths are relative to it, so the folder can move."""

    kind: SweepKind
    runs: list[PlannedRun]
    invalid: dict[str, str]
    notes: list[str]
    wandb: WandbConfig

    def save(self, folder: Path) -> None:
        write_json(folder / PLAN_FILE, {"format": SWEEP, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        if not (file := folder / PLAN_FILE).is_file():
            raise InputError(f"{folder} is not a sweep's folder: it has no {PLAN_FILE}.")
        try:
            content = read_sweep(file, settings_hash)
            runs = [PlannedRun(**run) for run in content["runs"]]
            return cls(content["kind"], runs, content["invalid"], content["notes"], WandbConfig(**content["wandb"]))
        except (KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged ({error!r}). Delete it, and repeat the sweep's command.") from error
