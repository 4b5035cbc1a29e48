"""A run as a launcher sees it: checked, placed, and tied to the data that it was planned on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from pacsrnet.config.schema import Config
from pacsrnet.data.config import PATHS
from pacsrnet.errors import InputError, listed
from pacsrnet.parts import find_class
from pacsrnet.provenance import Code
from pacsrnet.training.code import run_code
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.gpu.trial import made_up_batch, seeded_objective
from pacsrnet.training.run import OtherCode, locate, trains_again
from pacsrnet.training.run_folder import RunFolder, identity, settings_hash
from pacsrnet.training.start import starting_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    label: str
    config: Config
    folder: RunFolder
    expected: str
    """The hash of its settings, data and starting weights."""
    code: Code
    """Of today's code."""
    other_code: OtherCode

    @property
    def rerun(self) -> bool:
        return trains_again(self.folder, self.code, self.other_code)

    @property
    def finished(self) -> bool:
        return self.folder.finished and not self.rerun

    @property
    def options(self) -> list[str]:
        """For its `train` command. Never --rerun, which each requeue would obey again."""
        return [f"--expect={self.expected}", *["--reuse"] * (self.other_code == "reuse")]

    def prepare(self) -> None:
        if self.rerun:
            log.info("The earlier run of %s is now in %s.", self.label, self.folder.set_aside())
        elif not self.folder.running:
            self.folder.accept(self.code)


def check_parts(config: Config) -> None:
    """Import every class that the run names, open its starting weights, and try its loss on a tiny batch."""
    for key, part in config.parts().items():
        find_class(key, part, object)
    starting_weights(config)
    with seeded_objective(config) as objective, torch.no_grad():
        objective(made_up_batch(2))


def plan_run(config: Config, run_dir: Path | None, other_code: OtherCode) -> Run:
    """Check a run's configuration, data and code, as its start would."""
    check_parts(config)
    data = ShadowData(config)
    folder, settings = locate(config, data, run_dir)
    code = run_code(config)
    run = Run(f"{config.name}, seed {config.seed}", config, folder, settings_hash(settings), code, other_code)
    check_code([run])
    return run


def check_code(runs: Sequence[Run]) -> None:
    """Refuse what other code made, unless the user has chosen what to do with it."""
    refusals = []
    for run in runs:
        try:
            trains_again(run.folder, run.code, run.other_code)
        except InputError as error:
            refusals.append((run, error))
    if refusals:
        (_, first), *others = refusals
        more = f"\nThe same holds for:{listed([str(run.folder.path) for run, _ in others])}" if others else ""
        raise InputError(f"Nothing was started. {first}{more}")
    if busy := [str(run.folder.path) for run in runs if run.rerun and run.folder.running]:
        raise InputError(f"These runs are training now. Stop them before --rerun:{listed(busy)}")


def check_expected(config: Config, expected: str) -> None:
    """What a launched run asks first, since it may have waited for days."""
    if settings_hash(identity(config, ShadowData(config).fingerprint)) != expected:
        files = filter(None, map(config.flat().get, (*PATHS, "train.init_from")))
        raise InputError(
            f"{' or '.join(files) or 'The data'} has changed since this run was planned, so it was not started. "
            "Put back what was there, or give the command again with another --run-dir."
        )
