"""ShadowDiffusion (Guo et al., CVPR 2023): denoises the lit picture out of noise, and refines the mask on the side."""

import math
from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsrnet.models.config import check_size
from pacsrnet.models.layers import channels_last, conv3, initialise, linear

TIMES = 1000


class ShadowDiffusion(nn.Module):
    """`steps` is the number of DDIM steps that make a picture."""

    size_multiple, test_size = 8, 256
    signal: Tensor

    def __init__(self, width: int = 64, steps: int = 5) -> None:
        super().__init__()
        check_size("model.removal.width", width, 2, 192, step=2)
        check_size("model.removal.steps", steps, 1, TIMES)
        self.steps = steps
        self.denoiser = Denoiser(width)
        # The share of a noisy picture's variance that is signal, at each time.
        self.register_buffer("signal", (1 - torch.linspace(1e-4, 0.02, TIMES)).cumprod(0), persistent=False)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        """Samples from one fixed noise, so a picture's result depends on neither its batch nor earlier calls."""
        noisy = torch.randn(image.shape[1:], generator=torch.Generator().manual_seed(0)).to(image).expand_as(image)
        times = range(0, TIMES, TIMES // self.steps)[::-1]
        for time, earlier in zip_longest(times, times[1:]):
            noise, _ = self.denoiser(image, mask, noisy, torch.full((len(image),), time, device=image.device))
            clean = (noisy - (1 - self.signal[time]).sqrt() * noise) / self.signal[time].sqrt()
            noisy = clean if earlier is None else _mixed(clean, noise, self.signal[earlier])
        return (noisy + 1) / 2

    def objective(self, image: Tensor, mask: Tensor, target: Tensor) -> dict[str, Tensor]:
        times = torch.randint(TIMES, (len(image) // 2 + 1,), device=image.device)
        times = torch.cat([times, TIMES - 1 - times])[: len(image)]  # Early and late times in pairs steady the loss.
        noise = torch.randn(target.shape, device=target.device)
        noisy = _mixed(2 * target - 1, noise, self.signal[times].view(-1, 1, 1, 1))
        predicted, features = self.denoiser(image, mask, noisy, times)
        darkened = (target - image).mean(dim=1, keepdim=True) >= 0.05
        refined = self.denoiser.mask_head(features).float()
        return {"noise": F.l1_loss(predicted, noise), "mask": F.l1_loss(refined, darkened.float()) / 6}


def _mixed(clean: Tensor, noise: Tensor, signal: Tensor) -> Tensor:
    return signal.sqrt() * clean + (1 - signal).sqrt() * noise


def _norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(math.gcd(16, width), width)


def _norm_then_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_norm(inputs), nn.SiLU(), conv3(inputs, outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        self.first, self.second = _norm_then_conv(inputs, outputs), _norm_then_conv(outputs, outputs)
        self.time = nn.Linear(time_width, outputs)
        self.skip = linear(inputs, outputs) if inputs != outputs else nn.Identity()

    def forward(self, features: Tensor, time: Tensor) -> Tensor:
        return self.skip(features) + self.second(self.first(features) + self.time(time)[:, :, None, None])


class GlobalAttention(nn.Module):
    """One head, over the whole picture."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.project = _norm(width), linear(width, width)
        self.qkv = nn.Conv2d(width, 3 * width, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(features)).flatten(2).mT[:, None].chunk(3, dim=3)
        return features + self.project(F.scaled_dot_product_attention(q, k, v).mT.reshape(features.shape))


class Denoiser(nn.Module):
    """The U-Net of SR3 (Saharia et al., 2021), with four scales. Every encoder layer has a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, widths = width, [width * 2**scale for scale in range(4)]
        self.time = nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))
        self.encoder, skips = nn.ModuleList([conv3(7, width)]), [width]
        for channels in widths:
            self.encoder.extend([Residual(skips[-1], channels, width), Residual(channels, channels, width)])
            skips += [channels] * 2
            if channels != widths[-1]:
                self.encoder.append(conv3(channels, channels, stride=2))
                skips.append(channels)
        self.middle = nn.ModuleList(Residual(channels, channels, width) for _ in range(2))
        self.attention = GlobalAttention(channels)
        self.decoder = nn.ModuleList()
        for finer in reversed(widths):
            self.decoder.extend(Residual(inputs + skips.pop(), finer, width) for inputs in (channels, finer, finer))
            channels = finer
            if channels != width:
                self.decoder.append(nn.Sequential(nn.Upsample(scale_factor=2), conv3(channels, channels)))
        self.noise_head = _norm_then_conv(width, 3)
        hidden = (layer for _ in range(3) for layer in (conv3(width, width), nn.ReLU()))
        self.mask_head = nn.Sequential(*hidden, linear(width, 1), nn.Sigmoid())
        # The size of an orthogonal matrix's entries.
        initialise(self, lambda _, weight: nn.init.normal_(weight, std=max(len(weight), weight[0].numel()) ** -0.5))

    def forward(self, image: Tensor, mask: Tensor, noisy: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        """The noise in `noisy` at these B times, and the features that `mask_head` takes."""
        half = self.width // 2
        angles = times[:, None] * torch.exp(-math.log(1e4) * (torch.arange(half, device=times.device) / half))
        time = self.time(torch.cat([angles.sin(), angles.cos()], dim=1))
        features, skips = channels_last(2 * image - 1, mask, noisy), []
        for layer in self.encoder:
            features = layer(features, time) if isinstance(layer, Residual) else layer(features)
            skips.append(features)
        features = self.middle[1](self.attention(self.middle[0](features, time)), time)
        for layer in self.decoder:
            joins = isinstance(layer, Residual)
            features = layer(torch.cat([features, skips.pop()], dim=1), time) if joins else layer(features)
        return self.noise_head(features).float(), features
