"""BMNet (Zhu et al., CVPR 2022): one invertible network removes a shadow forwards, and casts it backwards."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import check_size
from pacsrnet.models.layers import channels_last, conv3, initialise, linear, resized

HALF = 8
"""The invertible features are two halves of this many channels."""
_PRIMARIES = [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
_D65 = [[0.95047], [1.0], [1.08883]]


class BMNet(nn.Module):
    """`frozen_colours` keeps the colour network as it is, which released weights need: see `docs/baselines.md`."""

    size_multiple = 4
    to_xyz: Tensor

    def __init__(self, couplings: int = 4, frozen_colours: bool = False) -> None:
        super().__init__()
        check_size("model.removal.couplings", couplings, 1, 64)
        self.frozen_colours = frozen_colours
        self.register_buffer("to_xyz", torch.tensor(_PRIMARIES) / torch.tensor(_D65), persistent=False)
        self.colours = ColourNetwork().requires_grad_(not frozen_colours)
        self.guides = nn.ModuleList(
            nn.Sequential(conv3(4, HALF), nn.LeakyReLU(0.2), HalfNormBlock(HALF, HALF), conv3(HALF, HALF), nn.Sigmoid())
            for _ in range(couplings)
        )
        self.couplings = nn.ModuleList(Coupling() for _ in range(couplings))
        self.stem, self.head = linear(3, 2 * HALF), linear(2 * HALF, 3)
        self.reverse_stem, self.reverse_head = linear(3, 2 * HALF), linear(2 * HALF, 3)
        # Small couplings start near the identity. Others can multiply by 1e8.
        initialise(self, lambda name, weight: nn.init.xavier_normal_(weight, gain=0.1 if ".scales." in name else 1))

    def guidance(self, colours: Tensor, mask: Tensor) -> list[Tensor]:
        """What each coupling is told of the colours and the mask. Both directions get the same."""
        condition = channels_last(colours, mask)
        return [guide(condition) for guide in self.guides]

    def remove(self, image: Tensor, guides: list[Tensor]) -> Tensor:
        halves = self.stem(channels_last(image)).chunk(2, dim=1)
        for coupling, guide in zip(self.couplings, guides, strict=True):
            halves = coupling(*halves, guide)
        return self.head(torch.cat(halves, dim=1)).float()

    def cast(self, lit: Tensor, guides: list[Tensor]) -> Tensor:
        halves = self.reverse_stem(channels_last(lit)).chunk(2, dim=1)
        for coupling, guide in zip(reversed(self.couplings), reversed(guides), strict=True):
            halves = coupling(*halves, guide, reverse=True)
        return self.reverse_head(torch.cat(halves, dim=1)).float()

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        return self.remove(image, self.guidance(self.colours(image, mask), mask))

    def objective(self, image: Tensor, mask: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The colour network learns from its own term alone, as in the first of the release's two stages."""
        colours = self.colours(image, mask)
        guides = self.guidance(colours.detach(), mask)
        result = self.remove(image, guides)
        with torch.autocast(image.device.type, enabled=False):
            lab_error = (self.lab(result.abs()) - self.lab(target)).abs().mean(dim=(0, 2, 3))
        terms = {
            "l1": F.l1_loss(result, target),
            "lab": 0.4 * (lab_error[0] / 100 + lab_error[1:].sum() / 110) / 3,
            "reverse": 0.1 * F.l1_loss(self.cast(target, guides), image),
        }
        return terms if self.frozen_colours else terms | {"colours": F.l1_loss(colours.float(), colour_map(target))}

    def lab(self, image: Tensor) -> Tensor:
        """sRGB to CIELAB. kornia's copies its constants to the GPU in each call, which no CUDA graph can hold."""
        light = torch.where(image > 0.04045, ((image.clamp_min(0.04045) + 0.055) / 1.055) ** 2.4, image / 12.92)
        xyz = torch.einsum("xc,bchw->bxhw", self.to_xyz, light)
        x, y, z = torch.where(xyz > 0.008856, xyz.clamp_min(0.008856) ** (1 / 3), 7.787 * xyz + 4 / 29).unbind(1)
        return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], dim=1)


def colour_map(image: Tensor) -> Tensor:
    """Each pixel over its own brightness, which a shadow changes little."""
    return image / (image.mean(dim=1, keepdim=True) + 1e-8)


class HalfNormBlock(nn.Module):
    """A residual block that normalises half of its channels over the picture."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second, self.skip = conv3(inputs, outputs), conv3(outputs, outputs), linear(inputs, outputs)
        self.norm = nn.InstanceNorm2d(outputs // 2, affine=True)

    def forward(self, features: Tensor) -> Tensor:
        normalised, plain = self.first(features).chunk(2, dim=1)
        hidden = F.leaky_relu(torch.cat([channels_last(self.norm(normalised)), plain], dim=1), 0.1)
        return F.leaky_relu(self.second(hidden), 0.1) + self.skip(features)


class DenseBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, pointwise: bool = False) -> None:
        super().__init__()
        self.first, self.second = HalfNormBlock(inputs, 16), HalfNormBlock(16, 16)
        self.fuse = nn.Conv2d(inputs + 32, outputs, 1, bias=False) if pointwise else conv3(inputs + 32, outputs)

    def forward(self, features: Tensor) -> Tensor:
        first = F.leaky_relu(self.first(features), 0.2)
        second = F.leaky_relu(self.second(first), 0.2)
        return F.leaky_relu(self.fuse(torch.cat([features, first, second], dim=1)), 0.2)


class ChannelContext(nn.Module):
    """Adds one gated value for the whole picture to each channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv3(width, width), nn.ReLU(), conv3(width, width), nn.AdaptiveAvgPool2d(1))
        self.gate = nn.Sequential(linear(width, width // 4), nn.ReLU(), linear(width // 4, width), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        context = self.body(features)
        return features + context * self.gate(context)


class ColourNetwork(nn.Module):
    """A small U-Net that predicts the colour map of the picture without its shadow."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([nn.Sequential(conv3(8, 8), DenseBlock(8, 8))])
        self.encoder.extend(nn.Sequential(nn.Conv2d(n // 2, n, 2, 2), DenseBlock(n, n)) for n in (16, 32))
        self.context = nn.Sequential(nn.AdaptiveAvgPool2d(1), linear(32, 32), nn.LeakyReLU(0.2), linear(32, 32))
        self.middle = DenseBlock(64, 32)
        self.decoder = nn.ModuleList(
            nn.Sequential(linear(3 * n, n), ChannelContext(n), conv3(n, n), DenseBlock(n, n)) for n in (16, 8)
        )
        self.head = conv3(8, 3)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        features, skips = channels_last(colour_map(image), image, mask, mask), []
        for stage in self.encoder:
            features = stage(features)
            skips.append(features)
        features = self.middle(torch.cat([channels_last(self.context(features).expand_as(features)), features], dim=1))
        for stage, skip in zip(self.decoder, skips[1::-1], strict=True):
            features = stage(torch.cat([skip, resized(features, skip)], dim=1))
        return self.head(features)


class Affine(nn.Module):
    """From one half and the guide, at three scales: the factor and the offset for the other half."""

    def __init__(self) -> None:
        super().__init__()
        self.factor, self.offset = conv3(HALF, HALF), conv3(HALF, HALF)
        self.down = nn.ModuleList(nn.Conv2d(HALF, HALF, 2, 2) for _ in range(2))
        self.scales = nn.ModuleList(DenseBlock(2 * HALF, 2 * HALF, pointwise=True) for _ in range(3))
        self.fuse = linear(6 * HALF, 2 * HALF)

    def forward(self, half: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
        factor, offset, pyramid = self.factor(guide), self.offset(guide), [half]
        for down in self.down:
            pyramid.append(down(pyramid[-1]))
        outputs = [
            resized(block(torch.cat([level, resized(factor, level) * level + resized(offset, level)], dim=1)), half)
            for block, level in zip(self.scales, pyramid, strict=True)
        ]
        log_factor, offset = self.fuse(torch.cat(outputs, dim=1)).float().chunk(2, dim=1)
        return torch.exp(5 * 0.636 * torch.atan(log_factor / 5)), offset  # A soft limit of about e to the ±5.


class Coupling(nn.Module):
    """Each half scales and shifts the other, which can be undone exactly."""

    def __init__(self) -> None:
        super().__init__()
        self.from_first, self.from_second = Affine(), Affine()

    def forward(self, first: Tensor, second: Tensor, guide: Tensor, reverse: bool = False) -> tuple[Tensor, Tensor]:
        if reverse:
            factor, offset = self.from_first(first, guide)
            second = (second - offset) / factor
            factor, offset = self.from_second(second, guide)
            return (first - offset) / factor, second
        factor, offset = self.from_second(second, guide)
        first = factor * first + offset
        factor, offset = self.from_first(first, guide)
        return first, factor * second + offset
