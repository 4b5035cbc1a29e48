"""The Haar wavelet transform of a feature map, and its inverse: D and I of Eqs. 2 and 4."""

import warnings
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    from pytorch_wavelets import DWTForward


@cache
def haar_basis() -> list[list[float]]:
    """The DWT of one 2x2 patch as an orthogonal matrix, bands by pixels: the library's response to four impulses."""
    with torch.device("cpu"), torch.autocast("cpu", enabled=False):
        low, (high,) = DWTForward(J=1, wave="haar", mode="zero")(torch.eye(4).view(4, 1, 2, 2))
    return torch.cat([low.view(4, 1), high.view(4, 3)], dim=1).T.tolist()


class Wavelet(nn.Module):
    """B x C x H x W to B x 4C x H/2 x W/2, in the order LL, LH, HL, HH. An odd side is padded with zeros.

    It applies pytorch-wavelets' filters as a matrix, because that library's layers fail under autocast, the compiler
    and ONNX export. Without `haar`, the four bands are the patch's four pixels as they are.
    """

    basis: Tensor

    def __init__(self, haar: bool = True) -> None:
        super().__init__()
        self.register_buffer("basis", torch.tensor(haar_basis()) if haar else torch.eye(4), persistent=False)

    def forward(self, f: Tensor) -> Tensor:
        patches = evened(f).permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
        bands = torch.einsum("kyx,bhywxc->bhwkc", self.basis.view(4, 2, 2), patches)
        return bands.flatten(3).permute(0, 3, 1, 2)

    def inverse(self, g: Tensor, size: torch.Size) -> Tensor:
        patches = torch.einsum(
            "kyx,bhwkc->bhywxc", self.basis.view(4, 2, 2), g.permute(0, 2, 3, 1).unflatten(3, (4, -1))
        )
        return cropped(patches.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2), size)


def evened(maps: Tensor) -> Tensor:
    margins = (0, maps.shape[3] % 2, 0, maps.shape[2] % 2)
    return F.pad(maps, margins) if any(margins) else maps


def cropped(maps: Tensor, size: torch.Size) -> Tensor:
    return maps if maps.shape[2:] == size else maps[:, :, : size[0], : size[1]]
