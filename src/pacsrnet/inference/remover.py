"""`ShadowRemover`: weights applied to a photo of any size."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pacsrnet.errors import InputError
from pacsrnet.inference import lift
from pacsrnet.inference.checks import check_kinds, checked
from pacsrnet.inference.passes import Passes
from pacsrnet.inference.photo import Photo, PhotoSource
from pacsrnet.inference.segmenter import NAME, Segmenter
from pacsrnet.models.sfi import kept_kernels
from pacsrnet.models.weights import Weights, load_weights
from pacsrnet.prompts.kinds import SUBJECT_KINDS, Dot, Line, Prompt


@dataclass(frozen=True, eq=False)
class Result:
    image: np.ndarray
    """HxWx3 RGB at the input's size and depth, upright. Where `mask` is 0, it is the input bit for bit."""
    mask: np.ndarray
    """HxW float32 in [0, 1]: the shadow that was removed."""
    missed: tuple[Prompt, ...]
    """The prompts for which no shadow was found."""
    found: bool
    """Whether any shadow was found."""
    photo: Photo = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JPEG, PNG, WebP or TIFF, keeping the input's depth, alpha, colour profile and EXIF where it can."""
        self.photo.write(self.image, Path(path))

    def save_mask(self, path: str | os.PathLike[str]) -> None:
        levels = np.repeat((self.mask * 255).round().astype(np.uint8)[..., None], 3, axis=2)
        Photo(levels, None, True, None, self.photo.path).write(levels, Path(path))


class ShadowRemover:
    """Removes the shadows that prompts point at, and leaves the rest of the photo as it is.

    >>> result = ShadowRemover.from_pretrained().predict("photo.jpg", Dot(412, 230))
    >>> result.save("out.jpg")
    """

    def __init__(self, weights: Weights, segmenter: bool | str = True) -> None:
        self.weights, self.segmenter = weights, None
        if segmenter and weights.usage.zoom and "subject" in weights.usage.prompts:
            device = next(weights.network.parameters()).device
            self.segmenter = Segmenter(NAME if segmenter is True else segmenter, device)

    @classmethod
    def from_pretrained(
        cls, weights: str | os.PathLike[str] | None = None, *, segmenter: bool | str = True, device: str | None = None
    ) -> "ShadowRemover":
        """Load weights.

        Args:
            weights: A weights file or a run folder. By default, the shipped weights.
            segmenter: For weights that zoom to the subject, whether SAM 2.1 turns dots and lines into subject
                masks. It is downloaded at first use. A string names another SAM 2 model, or a folder with one.
            device: By default CUDA where there is one, or else the CPU.
        """
        loaded = load_weights(None if weights is None else Path(weights))
        loaded.network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return cls(loaded, segmenter)

    def open(self, image: PhotoSource) -> "Session":
        """Read a photo once, to try several prompts on it."""
        return Session(self, Photo.read(image))

    def predict(self, image: PhotoSource, prompt: Prompt | Sequence[Prompt], strength: float = 1.0) -> Result:
        """Remove the prompted shadows.

        Args:
            image: A picture file, a PIL image, or an HxWx3 RGB array of uint8, uint16 or floats in [0, 1].
            prompt: One prompt or a list. Points are (x, y) in the picture as a viewer shows it.
            strength: From 0 to 1. Below 1, the shadow is softened instead.
        """
        return self.open(image).predict(prompt, strength)


def check_strength(strength: float) -> None:
    if not 0 <= strength <= 1:
        raise InputError(f"The strength must be from 0 to 1, not {strength}.")


class Session:
    """One photo. The segmenter reads it once, however many prompts follow."""

    def __init__(self, remover: ShadowRemover, photo: Photo) -> None:
        self.remover, self.photo = remover, photo
        self._steps: list[tuple[list[Prompt], lift.Patch | None]] = []

    @cached_property
    def _embedding(self) -> Any:
        assert self.remover.segmenter is not None
        return self.remover.segmenter.embed(self.photo.pixels)

    def _segmented(self, prompt: Prompt) -> Prompt:
        if self.remover.segmenter is None or not isinstance(prompt, Dot | Line):
            return prompt
        return self.remover.segmenter.subject(self._embedding, prompt, self.photo.pixels.shape) or prompt

    def predict(self, prompt: Prompt | Sequence[Prompt], strength: float = 1.0) -> Result:
        """As `ShadowRemover.predict`. Leading dots and lines that the last call also had are not run again."""
        given = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
        if not all(isinstance(each, Prompt) for each in given):
            raise InputError("A prompt is a Dot, Line, SubjectMask, ShadowDot, ShadowMask or AllShadows.")
        prompts: list[Prompt] = given  # type: ignore[assignment]
        weights, original = self.remover.weights, self.photo.pixels
        check_kinds([each.kind for each in prompts], weights.usage)
        check_strength(strength)
        ready = [checked(each, *original.shape[:2]) for each in prompts]

        # One after another, each prompt sees the picture without the earlier shadows, so overlaps go too.
        together = "several" in weights.usage.prompts and not weights.usage.zoom
        together &= all(each.kind in SUBJECT_KINDS for each in prompts)
        groups = [ready] if together else [[each] for each in ready]
        pixels, mask = original.copy(), np.zeros(original.shape[:2], np.float32)
        for index, group in enumerate(groups):
            if index >= len(self._steps) or self._steps[index][0] != group:
                with kept_kernels(weights.network):
                    correction = Passes(weights, pixels).correct([self._segmented(each) for each in group])
                patch = None if correction is None else lift.relight(correction, pixels, self.photo.grey)
                self._steps[index:] = [(group, patch)]
            if patch := self._steps[index][1]:
                patch.paste(pixels, mask)
        lift.soften(pixels, original, strength)
        missed = tuple(p for index, p in enumerate(prompts) if self._steps[0 if together else index][1] is None)
        return Result(pixels, mask, missed, len(missed) < len(prompts), self.photo)
