"""Means over the pictures of all ranks. Only training imports this, since torchmetrics takes seconds to load."""

import torch
from torch import Tensor
from torchmetrics import Metric


class PooledMeans(Metric):
    """Weighted means, column by column. A column without any weight is NaN, where `MeanMetric` would give 0."""

    full_state_update = False
    total: Tensor
    weight: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.add_state("total", torch.zeros(columns, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("weight", torch.zeros(columns, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, values: Tensor, weights: Tensor) -> None:
        """Both are pictures x columns. A rank may have no pictures."""
        self.total += (values * weights).sum(dim=0)
        self.weight += weights.sum(dim=0)

    def compute(self) -> Tensor:
        return self.total / self.weight
