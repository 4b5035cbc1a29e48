"""`train.init_from`: which parts of a network start from trained weights."""

from dataclasses import replace

from torch import nn

from pacsrnet.config.schema import Config
from pacsrnet.errors import InputError
from pacsrnet.models.baselines.convert import released
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.removal import RemovalModule
from pacsrnet.models.weights import Weights, load_weights, weights_file
from pacsrnet.parts import TARGET, is_within

_OF_LOCATOR = ("model.hard_mask", "model.encoder_guidance", "model.prompt_distances")
_MODULES = {"locator": "prompt_aware", "removal": "removal"}


def start_from(config: Config, network: PACSRNet) -> tuple[Weights, list[str]]:
    """Load the parts that are of one class in both networks, and name them. It may import what the run does."""
    file = weights_file(config.train.init_from)
    weights = released(config.model, file) or load_weights(file, trust=config.outside_modules())
    theirs, ours = (each.effective_settings() for each in (replace(config, model=weights.network.config), config))
    shared = [name for name in _MODULES if theirs.get(key := f"model.{name}.{TARGET}", "") == ours.get(key)]
    apart = [f"model.{name}" for name in _MODULES if name not in shared]
    apart += ["model.prompt_aware", "model.guidance", *_OF_LOCATOR * ("locator" not in shared)] if apart else []
    compared = [key for key in theirs if key in ours or is_within(key, [f"model.{name}" for name in _MODULES])]
    differing = [key for key in compared if ours.get(key) != theirs[key] and not (shared and is_within(key, apart))]
    if differing or not shared:
        recipe = "--recipe release" if config.train.init_from == "shipped" else "its recipe"
        settings = " ".join(f"{key}={theirs[key]}".replace(" ", "") for key in differing)
        raise InputError(f"train.init_from has another shape. Use {recipe}, or add: {settings}")

    for name in shared:
        source, part = (each.get_submodule(_MODULES[name]) for each in (weights.network, network))
        state = source.state_dict()
        if isinstance(part, RemovalModule) and "locator" not in shared:  # A new locator's guidance starts at nothing.
            state = {key: value for key, value in state.items() if not key.startswith("guidance.")}
            state |= {key: nn.init.zeros_(p) for key, p in part.guidance.named_parameters(prefix="guidance")}
        try:
            part.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"train.init_from does not fit model.{name}: {str(error)[:300]}") from error
    return weights, [f"model.{name}" for name in shared]
