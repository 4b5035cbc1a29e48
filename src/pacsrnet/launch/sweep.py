"""The ablation grid: which runs it has, and where each lives."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pacsrnet.config.load import ABLATIONS, PRESETS, config_yaml, load_config, yaml_files
from pacsrnet.config.schema import RUN_FORMAT, Config
from pacsrnet.errors import InputError, unknown
from pacsrnet.files import write_json, write_text
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.run import locate, starting_network
from pacsrnet.training.run_folder import RunFolder, identity, run_id, settings_hash


@dataclass(frozen=True)
class Run:
    config: Config
    folder: RunFolder

    @property
    def label(self) -> str:
        return f"{self.config.name}-seed{self.config.seed}"

    @property
    def config_name(self) -> str:
        return f"{self.label.replace('/', '_')}.yaml"

    def freeze(self, place: Path) -> Path:
        """Write the resolved configuration, which no later edit of a YAML file reaches."""
        path = place / self.config_name
        write_text(path, config_yaml(self.config))
        return path


def plan_run(config: Config, run_dir: Path | None) -> Run:
    """Check a run's configuration and data, as its start would."""
    starting_network(config)
    return Run(config, locate(config, ShadowData(config), run_dir)[0])


@dataclass(frozen=True)
class Sweep:
    folder: Path
    runs: list[Run]
    """Seed by seed, the base first, so that a table can be made early."""
    invalid: dict[str, str]
    """Variants whose configuration or data was refused, and why."""

    def save(self, path: Path) -> None:
        """Write what `comparison` needs. Paths are relative to the file, so the folder can move."""
        up = Path(*[".."] * len(path.parent.relative_to(self.folder).parts))
        runs = [
            {
                "variant": run.config.name,
                "seed": run.config.seed,
                "folder": str(run.folder.path.relative_to(self.folder)),
            }
            for run in self.runs
        ]
        wandb = asdict(self.runs[0].config.wandb)
        write_json(
            path, {"format": RUN_FORMAT, "folder": str(up), "runs": runs, "invalid": self.invalid, "wandb": wandb}
        )


def plan_sweep(
    base: str,
    only: Sequence[str] | None,
    seeds: int,
    recipe: str | None,
    data: Path | None,
    overrides: Sequence[str],
    run_dir: Path | None,
) -> Sweep:
    """All variants get the same seeds, and so the same samples in the same order."""
    first = load_config(base, recipe, data, overrides)
    files = yaml_files(Path(ABLATIONS) if Path(ABLATIONS).is_dir() else PRESETS / ABLATIONS)
    for name in set(only or ()) - {first.name, *files}:
        raise unknown("ablation", name, files)
    starting_network(first)
    fingerprints = {repr(first.data): ShadowData(first).fingerprint}
    sweep_id = f"{first.recipe}-{settings_hash(identity(first, fingerprints[repr(first.data)]))}"
    folder = run_dir or Path("runs") / "ablate" / sweep_id

    variants, invalid = [first], {}
    for name, path in files.items():
        if name == first.name or (only and name not in only):
            continue
        try:
            config = load_config(str(path), recipe, data, [*overrides, f"name={name}"], base=base)
            starting_network(config)
            if repr(config.data) not in fingerprints:
                fingerprints[repr(config.data)] = ShadowData(config).fingerprint
            variants.append(config)
        except InputError as error:
            invalid[name] = str(error)

    runs = []
    for seed in range(first.seed, first.seed + seeds):
        for variant in variants:
            config = replace(
                variant, seed=seed, wandb=replace(first.wandb, group=first.wandb.group or f"ablate-{sweep_id}")
            )
            place = (
                folder
                / config.name.replace("/", "_")
                / run_id(config, identity(config, fingerprints[repr(config.data)]))
            )
            runs.append(Run(config, RunFolder(place)))
    return Sweep(folder, runs, invalid)
