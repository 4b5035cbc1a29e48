"""The weights that a run starts from."""

from dataclasses import replace

from pacsrnet.config.schema import Config
from pacsrnet.errors import InputError
from pacsrnet.models.weights import Weights, load_weights


def starting_weights(config: Config) -> Weights | None:
    """What `train.init_from` names, if it is the configured network. It may import what the run does."""
    if not config.train.init_from:
        return None
    weights = load_weights(config.train.init_from, trust=config.outside_modules())
    theirs, ours = (each.effective_settings() for each in (replace(config, model=weights.network.config), config))
    differing = [f"{key}={theirs[key]}".replace(" ", "") for key in theirs if ours.get(key) != theirs[key]]
    if differing:
        recipe = "--recipe release" if config.train.init_from == "shipped" else "its recipe"
        raise InputError(f"train.init_from has another shape. Use {recipe}, or add: {' '.join(differing)}")
    return weights
