"""Inpaint4Shadow (Li et al., ICCV 2023): fuses the features of the picture with those of the picture with a hole."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import check_size


class Inpaint4Shadow(nn.Module):
    size_multiple = 4

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        check_size("model.removal.width", width, 1, 256)
        wide = 4 * width
        self.shadow_encoder, self.hole_encoder = _encoder(width), _encoder(width)
        self.gate = nn.Conv2d(2 * wide, 2 * wide, 3, padding=1)
        self.fuse = nn.Conv2d(2 * wide, wide, 3, padding=1)
        self.middle = nn.ModuleList(_with_relus(*(nn.Conv2d(wide, wide, 3, padding=1) for _ in "12")) for _ in range(8))
        self.decoder = _with_relus(*(nn.ConvTranspose2d(2 * n, n, 4, 2, padding=1) for n in (2 * width, width)))
        self.head = nn.Conv2d(width, 3, 7, padding=3)
        for layer in self.modules():
            if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d)) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        shadow, hole = (
            torch.cat([picture, mask], dim=1).contiguous(memory_format=torch.channels_last)
            for picture in (image, image * (1 - mask))
        )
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
