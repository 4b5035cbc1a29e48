"""pytorch-optimizer's Muon, at a precision that the device is fast at."""

from typing import Any

import pytorch_optimizer
import torch
from pytorch_optimizer.optimizer.utils.matrix import zero_power_via_newton_schulz_5
from torch import Tensor


class Muon(pytorch_optimizer.Muon):
    """The library always orthogonalises in bfloat16, which is twenty times slower on a CPU without AVX-512."""

    @staticmethod
    def _orthogonalize(group: Any, updates: list[Tensor]) -> list[Tensor]:
        if not updates[0].is_cpu or has_fast_bfloat16():
            return pytorch_optimizer.Muon._orthogonalize(group, updates)
        return [zero_power_via_newton_schulz_5(update.flatten(1), dtype=torch.float32) for update in updates]


def has_fast_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
