"""Prompts drawn from a mask by their kind's name: exactly for evaluation, and as a hand would for training."""

import numpy as np

from pacsrnet.prompts.base import Prompt
from pacsrnet.prompts.kinds import ShadowMask, prompt_class


def exact_prompt(kind: str, mask: np.ndarray) -> Prompt:
    """The evaluation prompt of a kind. `mask` is that of what it points at: the subject or the shadow."""
    return prompt_class(kind).exact(mask)


def hand_prompt(kind: str, mask: np.ndarray, rng: np.random.Generator) -> Prompt:
    """A training prompt: a dot anywhere on the mask, a short shaky stroke, or a rough mask."""
    return (ShadowMask if kind == "rough_shadow" else prompt_class(kind)).by_hand(mask, rng)
