"""The code and settings of one launch, frozen in a folder so that no later edit reaches its runs."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pacsrnet.config.load import config_yaml
from pacsrnet.files import read_text, unique_name, write_text
from pacsrnet.provenance import FROZEN_COMMIT, PACKAGE, code_version, is_installed, source_files
from pacsrnet.runs.run import Run


def users_code(modules: Collection[str]) -> set[Path]:
    """The top-level modules and packages that these modules are made of, except what pip has installed."""
    files = {name: path for name, path in source_files(modules).items() if not is_installed(path)}
    return {[path, *path.parents][name.count("/")] for name, path in files.items()} - {PACKAGE}


def _copy_code(place: Path, source: Path) -> None:
    """Copy Python files. What lies beside them in a package may be large, and is linked."""
    for file in list(place.rglob("*")) if place.is_dir() else [place]:
        if file.is_file() and "__pycache__" not in file.parts:
            copy = source / file.relative_to(place.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".py":
                shutil.copy(file, copy)
            else:
                copy.symlink_to(file)


@dataclass(frozen=True)
class Launch:
    path: Path
    working_directory: Path
    """Where the command was given, so that relative paths mean what they meant there."""
    setup: Path | None
    """A shell file that a batch script sources first."""

    @classmethod
    def under(cls, folder: Path, setup: Path | None = None) -> "Launch":
        return cls(folder.resolve() / "jobs" / unique_name(), Path.cwd(), setup)

    @property
    def source(self) -> Path:
        """What goes first on the runs' PYTHONPATH."""
        return self.path / "source"

    def config_file(self, run: Run) -> Path:
        return self.path / "configs" / f"{run.path.parent.name}-{run.path.name}.yaml"

    def freeze(self, runs: Sequence[Run], more_modules: Collection[str] = ()) -> None:
        modules = {module for run in runs for module in run.config.outside_modules()}
        for place in users_code({*modules, *more_modules}):
            _copy_code(place, self.source)
        needs_weights = any(run.config.train.init_from == "shipped" for run in runs)
        left_out = shutil.ignore_patterns("__pycache__", *([] if needs_weights else ["*.safetensors"]))
        shutil.copytree(PACKAGE, self.source / PACKAGE.name, ignore=left_out)
        write_text(self.source / PACKAGE.name / FROZEN_COMMIT, code_version()["commit"] or "")
        for run in runs:
            write_text(self.config_file(run), config_yaml(run.config))
        if self.setup:
            write_text(self.path / "setup.sh", "\n".join(read_text(self.setup).splitlines()) + "\n")
