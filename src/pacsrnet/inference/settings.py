"""The pipeline's settings. docs/pipeline.md says what each stage pays."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Those of locating and of the close view act only with weights that zoom."""

    fields: tuple[float, ...] = (3.0, 5.0, 8.0)
    """Sides of the first view of a subject, in subject sizes. The next is tried while the shadow reaches the edge."""
    closer: tuple[float, ...] = (1.4, 2.0, 2.8)
    """Further looks at the subject and its shadow, as multiples of the trained scale."""
    whole_scales: tuple[float, ...] = (1.0, 0.75, 0.56)
    """Looks at the whole photo, for prompts without a subject, as multiples of the working size."""
    unasked: float = 0.8
    """How sure the network must be, somewhere in a shadow that nothing points at."""
    complete: bool = True
    """Whether a shadow is followed into the dead ends of the shade that it is part of."""

    margin: float = 0.35
    """The lit ground around a shadow in the close view, in shadow sizes."""
    close_size: int = 320
    """The close view has at most this number squared of pixels."""
    coarse_size: int = 128
    """Its colours come from a copy with this number squared of pixels. 0 turns that off."""

    match_colour: bool = True
    """Whether a step in colour that most of the shadow's border shares is taken out."""
    match_grain: bool = True
    """Whether the relit ground gets the grain and colour noise of the lit ground nearby."""
    borrow: bool = True
    """Whether detail is borrowed from lit ground along the border, and where the shadow had left none."""
