"""Checking a user's prompts against the photo and the weights."""

from collections.abc import Sequence

from pacsrnet.errors import InputError
from pacsrnet.models.weights import Usage
from pacsrnet.prompts.base import Prompt
from pacsrnet.prompts.kinds import KINDS


def check_kinds(kinds: Sequence[str], usage: Usage) -> None:
    flags = {name: each.flag for name, each in KINDS.items() if name in usage.prompts or not each.learned}
    removing = ", ".join(flag for name, flag in flags.items() if KINDS[name].on != "kept")
    if not kinds:
        raise InputError(f"Say which shadow should go, with one of: {removing}.")
    for kind in kinds:
        if kind not in flags:
            raise InputError(
                f"These weights were not trained on the '{kind}' prompt ({KINDS[kind].flag}). They take {removing}."
            )


def check_strength(strength: float) -> None:
    if not 0 <= strength <= 1:
        raise InputError(f"The strength must be from 0 to 1, not {strength}.")


def as_prompts(given: Prompt | Sequence[Prompt]) -> list[Prompt]:
    prompts = list(given) if isinstance(given, Sequence) else [given]
    if not all(isinstance(each, Prompt) for each in prompts):
        raise InputError(f"A prompt is one of: {', '.join(each.__name__ for each in KINDS.values())}.")
    return prompts
