"""The network's shape. Weights files carry it, so a new field needs a default that keeps old weights the same."""

from dataclasses import dataclass, field

from pacsrnet.errors import InputError


@dataclass
class ModelConfig:
    """Defaults are the paper-scale network. Each list has one entry per scale, from the finest."""

    prompt_aware: bool = True
    """False builds the removal module alone: the paper's dagger model, which needs the true mask."""
    sfi: bool = True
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

    def check(self) -> None:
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
