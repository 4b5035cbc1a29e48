"""Inpaint4Shadow (Li et al., ICCV 2023): fuses the features of the picture with those of the picture with a hole."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import check_size
from pacsrnet.models.layers import channels_last, conv3, initialise


class Inpaint4Shadow(nn.Module):
    size_multiple, test_size = 4, 256

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        check_size("model.removal.width", width, 1, 256)
        wide = 4 * width
        self.shadow_encoder, self.hole_encoder = _encoder(width), _encoder(width)
        self.gate = conv3(2 * wide, 2 * wide)
        self.fuse = conv3(2 * wide, wide)
        self.middle = nn.ModuleList(_with_relus(conv3(wide, wide), conv3(wide, wide)) for _ in range(8))
        self.decoder = _with_relus(*(nn.ConvTranspose2d(2 * n, n, 4, 2, padding=1) for n in (2 * width, width)))
        self.head = nn.Conv2d(width, 3, 7, padding=3)
        initialise(self, lambda _, weight: nn.init.normal_(weight, std=0.02))

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        shadow, hole = channels_last(image, mask), channels_last(image * (1 - mask), mask)
        both = torch.cat([self.shadow_encoder(shadow), self.hole_encoder(hole)], dim=1)
        features = self.fuse(both * self.gate(both).sigmoid())
        for block in self.middle:
            features = features + block(features)
        return (self.head(self.decoder(features)).float().tanh() + 1) / 2

    def objective(self, image: Tensor, mask: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"l1": F.l1_loss(self(image, mask), target)}


def _with_relus(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))


def _encoder(width: int) -> nn.Sequential:
    halvings = (nn.Conv2d(n, 2 * n, 4, 2, padding=1) for n in (width, 2 * width))
    return _with_relus(nn.Conv2d(4, width, 7, padding=3), *halvings)
