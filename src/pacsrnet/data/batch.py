"""What a training step is given."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """B examples of one size."""

    image: Tensor
    """B x 3 x H x W, float32 in [0, 1]."""
    target: Tensor
    prompt: Tensor
    """B x 8 x H x W float32, as `prompts.encode` draws it."""
    shadow: Tensor
    """B x 1 x H x W booleans: the prompted shadow."""
    all_shadows: Tensor
    """B x 1 x H x W booleans: every shadow, the prompted one included."""
    subjects: Tensor
    """B x 1 x H x W booleans: the prompted subjects."""
    knows_all_shadows: Tensor
    """B booleans: whether the data marks every shadow."""
    knows_subjects: Tensor
    """B booleans: whether the prompt points at subjects."""
    given_mask: Tensor
    """B x 1 x H x W, float32 in [0, 1]: the prompted shadow as a user would mark it."""
    use_true_mask: Tensor
    """B booleans: whether the removal module gets `given_mask` in place of the predicted mask."""
    relit: Tensor
    """B booleans: whether the removal module learns from the example."""
    seed: Tensor
    """B integers, which choose the examples' shuffles in the removal module."""
