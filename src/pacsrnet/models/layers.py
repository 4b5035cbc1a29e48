"""Layers that the networks share. Feature maps are B x C x H x W, stored channels-last."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

T = TypeVar("T")


class Named:
    """Builds parts whose initial weights depend on one random draw and their own name, not on what else is built."""

    def __init__(self) -> None:
        self.seed = int(torch.randint(2**31, (), device="cpu"))

    def __call__(self, name: str, make: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(zlib.crc32(name.encode(), self.seed))
            return make(*args, **kwargs)


class Convolution(nn.Conv2d):
    """`nn.Conv2d`. On one thread, torch gives oneDNN a 1x1 kernel only if it is dilated, which changes nothing else."""

    def forward(self, features: Tensor) -> Tensor:
        large = features.is_cpu and features.numel() > 2**15 and not torch.compiler.is_compiling()
        if not large or self.kernel_size != (1, 1) or self.bias is None or self.padding_mode != "zeros":
            return super().forward(features)
        return F.conv2d(features, self.weight, self.bias, self.stride, self.padding, (2, 2), self.groups)


def linear(inputs: int, outputs: int) -> nn.Conv2d:
    """A per-pixel linear layer. On CPUs, oneDNN's 1x1 convolution is about twice as fast as `nn.Linear`."""
    return Convolution(inputs, outputs, 1)


def conv3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def stem(inputs: int, outputs: int, stride: int) -> nn.Conv2d:
    """Embeds each stride x stride patch, with a margin of one pixel."""
    return nn.Conv2d(inputs, outputs, stride + 2, stride, padding=1)


def initialise(network: nn.Module, draw: Callable[[str, Tensor], object]) -> None:
    """Start each convolution and linear layer again: `draw` fills the weight, given the layer's name. Biases are 0."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            draw(name, layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def channels_last(*maps: Tensor) -> Tensor:
    """The maps' channels side by side, stored as our layers run fastest."""
    return (torch.cat(maps, dim=1) if len(maps) > 1 else maps[0]).contiguous(memory_format=torch.channels_last)


def padded(maps: Tensor, multiple: int, mode: str = "replicate") -> Tensor:
    margins = (0, -maps.shape[3] % multiple, 0, -maps.shape[2] % multiple)
    return F.pad(maps, margins, mode) if any(margins) else maps


def cropped(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if maps.shape[2:] == size else maps[:, :, : size[0], : size[1]]


def resized(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[2:], mode="bilinear")


def log_light(image: Tensor) -> Tensor:
    """The picture in log space, where a shadow is a constant step whatever it falls on."""
    return torch.log(image + 0.03)


def picture_features(image: Tensor, with_log: bool) -> Tensor:
    """The centred picture, and `with_log` three more channels: its log relative to the picture's mean."""
    if not with_log:
        return 2 * image - 1
    light = log_light(image)
    return torch.cat([2 * image - 1, 2 * (light - light.mean(dim=(2, 3), keepdim=True))], dim=1)


def _own_precision(maps: Tensor) -> AbstractContextManager[object]:
    """A GPU's autocast would copy the maps to float32, and with them every residual sum that follows."""
    return nullcontext() if maps.is_cpu or maps.is_meta else torch.autocast(maps.device.type, enabled=False)


class PixelNorm(nn.LayerNorm):
    """Layer normalisation of each pixel's channels. It depends on neither the batch nor the picture's size."""

    def forward(self, features: Tensor) -> Tensor:
        with _own_precision(features):  # The kernel sums in float32 whatever it reads and writes.
            affine = self.weight.to(features.dtype), self.bias.to(features.dtype)
            pixels = F.layer_norm(features.permute(0, 2, 3, 1), self.normalized_shape, *affine, self.eps)
        return pixels.permute(0, 3, 1, 2)


class Stage(nn.ModuleList):
    """Blocks in a row. With `recompute` set, their activations are recomputed in the backward pass, not kept."""

    recompute = False

    def forward(self, features: Tensor, *context: object, each: Sequence[object] = ()) -> Tensor:
        """Every block gets `context`. `each` is empty, or holds one more argument for each block."""
        for index, block in enumerate(self):
            inputs = (features, *context, *each[index : index + 1])
            recomputes = self.recompute and torch.is_grad_enabled()
            features = checkpoint(block, *inputs, use_reentrant=False) if recomputes else block(*inputs)
        return features


class UNet(nn.Module):
    """An encoder-decoder with skip connections. `block(width, scale=)` makes one; the coarsest stage stands once."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], block: Callable[..., nn.Module]) -> None:
        super().__init__()
        named, steps = Named(), list(enumerate(pairwise(widths)))

        def stage(half: str, scale: int) -> Stage:
            return Stage(named(f"{half} {scale} {n}", block, widths[scale], scale=scale) for n in range(depths[scale]))

        self.encoder = nn.ModuleList(stage("encoder", scale) for scale in range(len(widths)))
        self.decoder = nn.ModuleList(stage("decoder", scale) for scale in range(len(widths) - 1))
        self.down = nn.ModuleList(named(f"down {n}", conv3, fine, coarse, stride=2) for n, (fine, coarse) in steps)
        self.up = nn.ModuleList(named(f"up {n}", linear, coarse, fine) for n, (fine, coarse) in steps)
        self.merge = nn.ModuleList(named(f"merge {n}", conv3, fine, fine) for n, (fine, _) in steps)

    def forward(
        self, features: Tensor, guidance: Sequence[Tensor] = (), extras: Sequence[Sequence[object]] = ()
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the encoder's and the decoder's features at each scale, from the finest.

        `guidance` is added at each encoder scale. `extras` has an entry for each stage, the encoder's first.
        """
        extras = extras or [()] * (len(self.encoder) + len(self.decoder))
        skips = []
        for scale, stage in enumerate(self.encoder):
            if scale:
                features = self.down[scale - 1](features)
            if guidance:
                features = features + guidance[scale]
            features = stage(features, each=extras[scale])
            skips.append(features)

        decoded = [features]
        for scale in reversed(range(len(self.decoder))):
            features = self.up[scale](features)
            with _own_precision(features):
                joined = skips[scale] + F.interpolate(features, scale_factor=2.0)
            features = joined + self.merge[scale](F.silu(joined))
            features = self.decoder[scale](features, each=extras[len(self.encoder) + scale])
            decoded.insert(0, features)
        return skips, decoded
