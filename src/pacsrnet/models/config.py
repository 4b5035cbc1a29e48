"""The network's shape. Weights files carry it, so a new field needs a default that keeps old weights the same."""

from dataclasses import dataclass, field
from typing import Any

from pacsrnet.errors import InputError
from pacsrnet.parts import TARGET, Part, module_of

OUR_PARTS = {
    "removal": "pacsrnet.models.removal.RemovalModule",
    "prompt_block": "pacsrnet.models.sfi.SFIBlock",
    "removal_block": "pacsrnet.models.dsla.DSLABlock",
}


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
    removal: dict[str, Any] = field(default_factory=lambda: {TARGET: OUR_PARTS["removal"]})
    prompt_block: dict[str, Any] = field(default_factory=lambda: {TARGET: OUR_PARTS["prompt_block"]})
    removal_block: dict[str, Any] = field(default_factory=lambda: {TARGET: OUR_PARTS["removal_block"]})

    @property
    def size_multiple(self) -> int:
        """Our two modules take pictures whose sides this divides."""
        return self.stride * 2 ** (len(self.heads) - 1)

    def parts(self) -> dict[str, Part]:
        return {f"model.{name}": getattr(self, name) for name in OUR_PARTS}

    def check(self) -> None:
        for key, part in self.parts().items():
            module_of(part, key)
        names = ("prompt_widths", "prompt_depths", "removal_widths", "removal_depths", "heads")
        for name in names:
            values = getattr(self, name)
            if len(values) != len(self.heads) or len(values) < 2:
                raise InputError(f"model.{', model.'.join(names)} need one entry per scale, and two scales or more.")
            if min(values) < (0 if name.endswith("depths") else 1):
                raise InputError(f"model.{name} has a value that is too small: {values}.")
        for name in ("stride", "window", "expansion"):
            if getattr(self, name) < 1:
                raise InputError(f"model.{name} must be at least 1.")
        if any(width % heads for width, heads in zip(self.removal_widths, self.heads, strict=True)):
            raise InputError("Each of model.removal_widths must be a multiple of its entry in model.heads.")
