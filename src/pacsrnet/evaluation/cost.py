"""A network's size and work, as papers' tables give them."""

from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from pacsrnet.evaluation import protocol
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.prompts.encode import CHANNELS


class Cost(NamedTuple):
    parameters: int
    macs: int | None
    """Multiply-accumulates of convolutions, linear layers and attention. None if the network refuses the size."""


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return sdpa_flop_count(query, key, value)


_UNCOUNTED = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}


@torch.no_grad()
def cost(network: PACSRNet, side: int = protocol.SIZE) -> Cost:
    """Of one picture with a given mask, from a real pass in evaluation mode: every step of a sampler counts."""
    parameters, device = sum(p.numel() for p in network.parameters()), next(network.parameters()).device
    image, prompt, mask = (torch.full((1, depth, side, side), 0.5, device=device) for depth in (3, CHANNELS, 1))
    training, fused = network.training, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # The counter cannot see into it.
    try:
        with FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
            network.eval()(image, prompt, mask)
    except (RuntimeError, ValueError, AssertionError):
        return Cost(parameters, None)
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        network.train(training)
    return Cost(parameters, counter.get_total_flops() // 2)
