"""The network's shape. Weights files carry it, so a new field needs a default that keeps old weights the same."""

import inspect
import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from pacsrnet.errors import InputError
from pacsrnet.parts import TARGET, Part, find_class, module_of

OUR_PARTS = {
    "locator": "pacsrnet.models.prompt_aware.PromptAwareModule",
    "removal": "pacsrnet.models.removal.RemovalModule",
    "prompt_block": "pacsrnet.models.sfi.SFIBlock",
    "removal_block": "pacsrnet.models.dsla.DSLABlock",
}
LARGEST_WINDOW = 32
"""Attention's memory grows with its square: sixteen times the paper's."""
_RANGES = {"widths": (1, 4096), "depths": (0, 64), "heads": (1, 128)}


def check_size(key: str, value: object, least: int, most: int, step: int = 1) -> None:
    """Refuse a size before anything is built with it. A weights file's header may hold any type."""
    if not isinstance(value, int) or value not in range(least, most + 1, step):
        kind = "a whole number" if step == 1 else f"a multiple of {step}"
        raise InputError(f"{key} must be {kind} from {least} to {most}, not {value!r:.40}.")


@dataclass
class ModelConfig:
    """Defaults are the paper-scale network. Each list has one entry per scale, from the finest."""

    prompt_aware: bool = True
    """False builds the removal module alone: the paper's dagger model, which needs the true mask."""
    sfi: bool = True
    sfi_control: bool = False
    """Without `sfi`, keep the frequency branch's layers, and give them pixels in place of wavelet bands."""
    sparse_attention: bool = True
    guidance: bool = True
    encoder_guidance: bool = False
    """Guidance is the prompt-aware encoder's features, and not its decoder's."""
    hard_mask: bool = False
    """The removal module gets the mask cut at 0.5, through which no gradient passes."""
    log_gain: bool = True
    """The removal module predicts a gain. Without it, a residual."""
    log_light: bool = True
    """Both modules also see the picture's log."""
    prompt_distances: bool = True
    """The prompt-aware module also sees each pixel's distance and direction from the nearest mark."""
    light_ratio: bool = False
    """Tell the removal module how much brighter the picture is just outside the mask than inside."""
    mending: bool = False
    """Match the relit shadow to the ground around it, and fill in its outline."""
    stride: int = 1
    """Picture pixels per feature, along each side, at the finest scale."""
    prompt_widths: list[int] = field(default_factory=lambda: [32, 64, 96, 128, 192])
    prompt_depths: list[int] = field(default_factory=lambda: [1, 1, 2, 2, 4])
    removal_widths: list[int] = field(default_factory=lambda: [32, 64, 128, 256, 512])
    removal_depths: list[int] = field(default_factory=lambda: [2, 2, 6, 2, 2])
    heads: list[int] = field(default_factory=lambda: [1, 2, 4, 8, 16])
    window: int = 8
    expansion: int = 4
    """Hidden width of the gated feed-forward, as a multiple of the block's."""
    locator: dict[str, Any] = field(default_factory=lambda: {TARGET: OUR_PARTS["locator"]})
    removal: dict[str, Any] = field(default_factory=lambda: {TARGET: OUR_PARTS["removal"]})
    prompt_block: dict[str, Any] = field(default_factory=lambda: {TARGET: OUR_PARTS["prompt_block"]})
    removal_block: dict[str, Any] = field(default_factory=lambda: {TARGET: OUR_PARTS["removal_block"]})

    @property
    def size_multiple(self) -> int:
        """Our two modules take pictures whose sides this divides."""
        return self.stride * 2 ** (len(self.heads) - 1)

    @property
    def removal_takes(self) -> list[str]:
        """The arguments of the removal network's `forward`, after the image. This imports its class."""
        forward = getattr(find_class("model.removal", self.removal, object), "forward", lambda *_: None)
        arguments = list(inspect.signature(forward).parameters.values())
        named = [each.name for each in arguments[2:] if each.kind < each.VAR_POSITIONAL or each.name == "features"]
        return named + ["mask" for each in arguments if each.kind == each.VAR_POSITIONAL]

    @property
    def locates(self) -> bool:
        """Whether a locator is built. A mask-free network has no use for one."""
        return self.prompt_aware and bool(self.removal_takes)

    def parts(self) -> dict[str, Part]:
        return {f"model.{name}": getattr(self, name) for name in OUR_PARTS}

    def least_parameters(self) -> int:
        """The weight matrices of our two U-Nets, counted without building them. Other parts count as nothing."""
        ours = {name: getattr(self, name)[TARGET] == target for name, target in OUR_PARTS.items()}
        prompt_block = (30 if self.sfi or self.sfi_control else 13) * ours["prompt_block"]
        removal_block = (4 + 3 * self.expansion) * ours["removal_block"]

        def u_net(widths: list[int], depths: list[int], squares_per_block: int) -> int:
            stages = [*zip(widths, depths, strict=True)]
            blocks = sum(depth * squares_per_block * width**2 for width, depth in stages + stages[:-1])
            return blocks + sum(10 * fine * coarse + 9 * fine**2 for fine, coarse in pairwise(widths))

        prompt = u_net(self.prompt_widths, self.prompt_depths, prompt_block) * (self.prompt_aware and ours["locator"])
        return prompt + u_net(self.removal_widths, self.removal_depths, removal_block) * ours["removal"]

    @property
    def narrowed(self) -> bool:
        """Whether our network, or a baseline, is smaller than in its paper."""
        if self.removal[TARGET] == OUR_PARTS["removal"]:
            shape = {key: value for key, value in vars(ModelConfig()).items() if key.endswith(("widths", "depths"))}
            return self.least_parameters() < replace(self, **shape).least_parameters()
        usual = inspect.signature(find_class("model.removal", self.removal, object)).parameters
        sizes = self.removal.keys() & {"width", "couplings"} if self.baseline else ()
        return any(self.removal[key] < usual[key].default for key in sizes)

    @property
    def baseline(self) -> str:
        """The published method that the removal network reimplements, if any."""
        return self.removal[TARGET].rpartition(".")[2] * self.removal[TARGET].startswith("pacsrnet.models.baselines.")

    def check(self) -> None:
        for key, part in self.parts().items():
            module_of(part, key)
        names = ("prompt_widths", "prompt_depths", "removal_widths", "removal_depths", "heads")
        for name in names:
            values = getattr(self, name)
            if len(values) != len(self.heads) or len(values) < 2:
                raise InputError(f"model.{', model.'.join(names)} need one entry per scale, and two scales or more.")
            for value in values:
                check_size(f"Each of model.{name}", value, *_RANGES[name.rpartition("_")[2]])
        for name, most in (("stride", 16), ("window", LARGEST_WINDOW), ("expansion", 16)):
            check_size(f"model.{name}", getattr(self, name), 1, most)
        check_size("The padding multiple, from model.stride and the number of scales,", self.size_multiple, 1, 1024)
        if any(width % heads for width, heads in zip(self.removal_widths, self.heads, strict=True)):
            raise InputError("Each of model.removal_widths must be a multiple of its entry in model.heads.")
        millions = math.ceil(self.least_parameters() / 1e6)
        check_size("The network's millions of parameters, from its widths and depths,", millions, 0, 1000)
