"""The pipeline's settings. docs/pipeline.md describes the stages."""

from dataclasses import dataclass

from pacsrnet.errors import InputError, check_range


@dataclass(frozen=True)
class Settings:
    """Those of locating and of the close view act only with weights that zoom."""

    fields: tuple[float, ...] = (3.0, 5.0, 8.0)
    """Sides of the first view of a subject, in subject sizes. The next is tried while the shadow reaches the edge."""
    closer: tuple[float, ...] = (2.0, 1.4, 2.8)
    """Further looks at the subject and its shadow, as multiples of the trained scale. A firm one gets the first."""
    whole_scales: tuple[float, ...] = (1.0, 0.75, 0.56)
    """Looks at the whole photo, for all shadows, as multiples of the working size."""
    unasked: float = 0.8
    """How sure the network must be, somewhere in a shadow that nothing points at."""
    complete: bool = True
    """Whether shade that touches a subject's shadow, and is partly given to that subject, joins it."""

    margin: float = 0.35
    """The lit ground around a shadow in the close view, in shadow sizes."""
    close_size: int = 256
    """The close view has at most this number squared of pixels."""
    coarse_size: int = 128
    """Its colours come mostly from a copy with this number squared of pixels. 0 turns that off."""

    keep_lines: bool = True
    """Whether dark lines in a shadow are kept from fading."""
    match_colour: bool = True
    """Whether a cast and an outline are taken out."""
    match_grain: bool = True
    """Whether the relit ground gets the grain and colour noise of the lit ground nearby."""
    borrow: bool = True
    """Whether detail is borrowed from lit ground along the border, and where the shadow had left none."""

    def __post_init__(self) -> None:
        if not self.fields or not self.whole_scales:
            raise InputError("Settings.fields and Settings.whole_scales each need at least one value.")
        for name in ("fields", "closer", "whole_scales"):
            for scale in getattr(self, name):
                check_range(f"Settings.{name}", scale, 0.1, 16)
        check_range("Settings.unasked", self.unasked, 0.5, 1)
        check_range("Settings.margin", self.margin)
        check_range("Settings.close_size", self.close_size, 32, 2048)
        check_range("Settings.coarse_size", self.coarse_size, 0, 2048)
