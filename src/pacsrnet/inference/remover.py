"""`ShadowRemover`: weights applied to a photo of any size."""

import os
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from pacsrnet.devices import choose_device
from pacsrnet.inference.checks import as_prompts, check_kinds, check_strength
from pacsrnet.inference.decoding import PhotoSource
from pacsrnet.inference.edits import Patch, Restore, place_of, soften
from pacsrnet.inference.framing import whole
from pacsrnet.inference.network import Brightened, Network, Plain
from pacsrnet.inference.photo import Photo, files_behind
from pacsrnet.inference.pipeline import Pipeline, Step
from pacsrnet.inference.result import Result
from pacsrnet.inference.segmenter import NAME, Segmenter
from pacsrnet.inference.settings import Settings
from pacsrnet.models.weights import Weights, load_weights
from pacsrnet.prompts.base import Prompt
from pacsrnet.prompts.kinds import Keep


class ShadowRemover:
    """Removes the shadows that prompts point at, and leaves the rest of the photo as it is.

    >>> result = ShadowRemover.from_pretrained().predict("photo.jpg", Dot(412, 230))
    >>> result.save("out.jpg")
    """

    def __init__(self, weights: Weights, segmenter: bool | str = True, settings: Settings | None = None) -> None:
        self.weights, self.settings, self.segmenter = weights, settings or Settings(), None
        self.network: Network = Plain(weights.network)
        if segmenter and weights.usage.zoom and "subject" in weights.usage.prompts:
            device = next(weights.network.parameters()).device
            self.segmenter = Segmenter(NAME if segmenter is True else segmenter, device)

    @classmethod
    def from_pretrained(
        cls,
        weights: str | os.PathLike[str] | None = None,
        *,
        segmenter: bool | str = True,
        device: str | None = None,
        trust: Sequence[str] = (),
        settings: Settings | None = None,
    ) -> "ShadowRemover":
        """Load weights.

        Args:
            weights: A weights file or a run folder. By default, the shipped weights.
            segmenter: For weights that zoom to the subject, whether SAM 2.1 turns dots and lines into subject
                masks. It is downloaded at first use. A string names another SAM 2 model, or a folder with one.
            device: By default CUDA where there is one, or else the CPU.
            trust: The modules outside pacsrnet that the weights may import, if they name a network of your own.
            settings: The pipeline's, to turn a stage off or study it.
        """
        loaded = load_weights(None if weights is None else Path(weights), trust)
        loaded.network.to(choose_device(device))
        return cls(loaded, segmenter, settings)

    def open(self, image: PhotoSource) -> "Session":
        """Read a photo once, to try several prompts on it."""
        return Session(self, Photo.read(image))

    def predict(self, image: PhotoSource, prompt: Prompt | Sequence[Prompt], strength: float = 1.0) -> Result:
        """Remove the prompted shadows.

        Args:
            image: A path, bytes, a file, a PIL image, or an HxWx3 RGB array of uint8, uint16 or floats in [0, 1].
            prompt: One prompt, or a list of any kinds, which apply in order.
                Points are (x, y) in the picture as a viewer shows it.
            strength: From 0 to 1. Below 1, the shadow is softened instead.
        """
        return self.open(image).predict(prompt, strength)


class Session:
    """One photo. The segmenter reads it once, however many prompts follow."""

    def __init__(self, remover: ShadowRemover, photo: Photo) -> None:
        self.remover, self.photo = remover, photo
        self._steps: list[tuple[Hashable, Step]] = []

    def prepare(self) -> None:
        """Load the segmenter and let it read the photo, which the first dot or line would otherwise wait for."""
        if self.remover.segmenter is not None:
            _ = self._embedding

    @cached_property
    def _embedding(self) -> Any:
        assert self.remover.segmenter is not None
        return self.remover.segmenter.embed(self.photo.pixels)

    def predict(self, prompt: Prompt | Sequence[Prompt], strength: float = 1.0) -> Result:
        """As `ShadowRemover.predict`. Leading prompts that earlier calls had are not run again."""
        prompts, original = as_prompts(prompt), self.photo.pixels
        height, width = original.shape[:2]
        check_kinds([each.kind for each in prompts], self.remover.weights.usage)
        check_strength(strength)
        notices: list[str] = []
        ready = [each.checked(height, width, lambda given: self.photo.read_mask(given, notices)) for each in prompts]

        # One after another, each prompt sees the picture without the earlier shadows, so overlaps go too.
        pixels, mask, subject = original.copy(), np.zeros((height, width), np.float32), np.zeros((height, width), bool)
        missed: list[Prompt] = []
        found = False
        for index, members in enumerate(self._groups(prompts)):
            group = [ready[member] for member in members]
            key = [each.key() for each in group]
            if index >= len(self._steps) or self._steps[index][0] != tuple(key):
                self._steps[index:] = [(tuple(key), self._step(group, pixels))]
            step = self._steps[index][1]
            if step.edit is None:
                missed += [prompts[member] for member in members]
            else:
                step.edit.apply(pixels, mask)
            if step.subject is not None:
                subject[step.subject.place] |= step.subject.inside
            notices += step.notices
            found |= isinstance(step.edit, Patch)
        if strength < 1:
            soften(pixels, original, place_of(mask > 0), strength)
        inputs = files_behind(getattr(each, "mask", None) for each in prompts)
        return Result(pixels, mask, subject, tuple(missed), found, tuple(notices), self.photo, inputs)

    def _groups(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """The prompts of each pass. Weights that learned to take several subjects at once get neighbours together."""
        usage = self.remover.weights.usage
        together = "several" in usage.prompts and not usage.zoom
        runs = groupby(range(len(prompts)), lambda at: -1 if together and prompts[at].on == "subject" else at)
        return [list(run) for _, run in runs]

    def _segment(self, points: np.ndarray) -> np.ndarray | None:
        assert self.remover.segmenter is not None
        return self.remover.segmenter.subject(self._embedding, points, self.photo.pixels.shape)

    def _step(self, group: Sequence[Prompt], pixels: np.ndarray) -> Step:
        if isinstance(group[0], Keep):
            return Step(Restore.of(np.asarray(group[0].mask), self.photo.pixels))
        remover, segment = self.remover, self._segment if self.remover.segmenter else None
        network = Brightened.if_dim(remover.network, whole(pixels.shape, 128).picture(self.photo.pixels))
        return Pipeline(network, remover.weights.usage, remover.settings, pixels, self.photo.grey, segment).run(group)
