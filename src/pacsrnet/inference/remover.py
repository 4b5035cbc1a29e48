"""`ShadowRemover`, which applies weights to a photo of any size, and its session, which takes prompts in turn."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacsrnet.devices import choose_device
from pacsrnet.errors import InputError, check_range
from pacsrnet.files import real
from pacsrnet.inference.finish.patch import Patch, finish, mixed, restored
from pacsrnet.inference.finish.relight import relight
from pacsrnet.inference.locate.locator import Locator
from pacsrnet.inference.locate.segmenter import NAME, OnBackground, Segment, Segmenter
from pacsrnet.inference.network import Network
from pacsrnet.inference.result import Notice, NoticeKind, Result
from pacsrnet.inference.settings import Settings
from pacsrnet.models.folding import folded
from pacsrnet.models.weights import Weights, load_weights
from pacsrnet.pictures.decoding import PhotoSource, file_behind, mask_of, read_photo
from pacsrnet.pictures.photo import Photo
from pacsrnet.pictures.regions import Place, place_of
from pacsrnet.prompts.kinds import KINDS, Keep, MaskPrompt, Prompt, ShadowMask, Stroke, SubjectMask


class ShadowRemover:
    """Removes the shadows that prompts point at, and leaves the rest of the photo as it is.

    >>> result = ShadowRemover.from_pretrained().predict("photo.jpg", Dot(412, 230))
    >>> result.save("out.jpg")
    """

    def __init__(self, weights: Weights, segmenter: bool | str = True, settings: Settings | None = None) -> None:
        self.weights, self.settings, self.segmenter = weights, settings or Settings(), None
        self.network = Network(folded(weights.network), next(weights.network.parameters()).device)
        if segmenter and weights.usage.zoom and "subject" in weights.usage.prompts:
            self.segmenter = Segmenter(NAME if segmenter is True else segmenter, self.network.device)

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
        return Session(self, read_photo(image))

    def predict(self, image: PhotoSource, prompt: Prompt | Sequence[Prompt], strength: float = 1.0) -> Result:
        """Remove the prompted shadows.

        Args:
            image: A path, bytes, a file, a PIL image, or an HxWx3 RGB array of uint8, uint16 or floats in [0, 1].
            prompt: One prompt, or a list of any kinds, which apply in order.
                Points are (x, y) in the picture as a viewer shows it.
            strength: From 0 to 1. Below 1, the shadow is softened instead.
        """
        return self.open(image).predict(prompt, strength)

    def check(self, prompts: Sequence[Prompt], strength: float) -> None:
        """Refuse what would fail on any photo."""
        if not all(isinstance(each, Prompt) for each in prompts):
            raise InputError(f"A prompt is one of: {', '.join(each.__name__ for each in KINDS.values())}.")
        taken = [KINDS[name] for name in KINDS if name in (*self.weights.usage.prompts, ShadowMask.kind, Keep.kind)]
        flags = ", ".join(each.flag for each in taken if each is not Keep)
        if not prompts:
            raise InputError(f"Say which shadow should go, with one of: {flags}.")
        for at, each in enumerate(prompts):
            if each.on == "selection":
                if not (self.segmenter and any(map(_selects, prompts[:at]))):
                    raise InputError(f"{each.flag} needs a dot or line before it, and the segmenter.")
            elif not isinstance(each, tuple(taken)):
                untrained = f"These weights were not trained on the '{each.kind}' prompt ({each.flag})."
                raise InputError(f"{untrained} They take {flags}.")
        check_range("The strength", strength, 0, 1)


class _Step(NamedTuple):
    """What one pass of the pipeline did."""

    key: Sequence[Hashable]
    patch: Patch | None
    subject: tuple[Place, np.ndarray] | None = None
    notices: Sequence[NoticeKind] = ()


class Session:
    """One photo. The segmenter reads it once, however many prompts follow."""

    def __init__(self, remover: ShadowRemover, photo: Photo) -> None:
        self.remover, self.photo, self._network = remover, photo, remover.network.exposed_for(photo.pixels)
        self._segment: Segment | None = None
        self._steps: list[_Step] = []
        self._selections: dict[Hashable, np.ndarray | NoticeKind] = {}

    def prepare(self) -> None:
        """Load the segmenter and let it read the photo, which the first dot or line would otherwise wait for."""
        if self.remover.segmenter and not self._segment:
            self._segment = self.remover.segmenter.read(self.photo.pixels)

    def select(self, prompt: Prompt | Sequence[Prompt]) -> np.ndarray:
        """HxW booleans: the subjects, before their shadows are looked for. `predict` does not repeat this work."""
        prompts = list(prompt) if isinstance(prompt, Sequence) else [prompt]
        self.remover.check(prompts, 1)
        subject = np.zeros(self.photo.pixels.shape[:2], bool)
        for members in self._groups(prompts):
            if prompts[members[0]].on == "subject":
                selected = self._selection([self._checked(prompts[at], []) for at in members])
                subject |= selected if isinstance(selected, np.ndarray) else False
        return subject

    def _selection(self, group: Sequence[Prompt]) -> np.ndarray | NoticeKind | None:
        if isinstance(group[0], SubjectMask):
            return np.asarray(group[0].mask)
        if not (_selects(group[0]) and self.remover.segmenter):
            return None
        self.prepare()
        assert self._segment
        first, *edits = strokes = tuple(each for each in group if isinstance(each, Stroke))
        if strokes not in self._selections:
            try:
                mask = self._segment(first.anchors(), edits)
                self._selections[strokes] = "not_segmented" if mask is None else mask
            except OnBackground:
                self._selections[strokes] = "on_background"
        return self._selections[strokes]

    def predict(self, prompt: Prompt | Sequence[Prompt], strength: float = 1.0) -> Result:
        """As `ShadowRemover.predict`. Leading prompts that earlier calls had are not run again."""
        prompts, original = list(prompt) if isinstance(prompt, Sequence) else [prompt], self.photo.pixels
        self.remover.check(prompts, strength)
        notices: list[Notice] = []
        checked = [self._checked(each, notices) for each in prompts]

        # One after another, each prompt sees the picture without the earlier shadows, so overlaps go too.
        pixels, mask, found = original.copy(), np.zeros(original.shape[:2], np.float32), False
        subject = np.zeros(mask.shape, bool)
        for index, members in enumerate(self._groups(prompts)):
            group = [checked[at] for at in members]
            key = [_key(each) for each in group]
            if index >= len(self._steps) or self._steps[index].key != key:
                self._steps[index:] = [self._step(key, group, pixels, mask)]
            _, patch, selected, kinds = self._steps[index]
            if patch:
                pixels[patch.place], mask[patch.place] = patch.pixels, patch.mask
                found |= not isinstance(group[0], Keep)
            if selected:
                subject[selected[0]] |= selected[1]
            notices += [Notice.of(kind, prompts[at]) for kind in kinds for at in members]
        if strength < 1:
            changed = mask > 0
            pixels[changed] = mixed(original[changed], pixels[changed], np.float32(strength))
        files = [self.photo.path, *(file_behind(each.mask) for each in prompts if isinstance(each, MaskPrompt))]
        inputs = tuple(map(real, filter(None, files)))
        return Result(pixels, mask, subject, found, float(found), tuple(notices), self.photo, inputs)

    def _checked(self, prompt: Prompt, notices: list[Notice]) -> Prompt:
        """The prompt in plain numbers or booleans. A mask that was not read the usual way joins `notices`."""
        if not isinstance(prompt, MaskPrompt):
            return prompt.checked(*self.photo.pixels.shape[:2]) if isinstance(prompt, Stroke) else prompt
        name = f"The mask {file_behind(prompt.mask) or ''}".strip()
        mask, part = mask_of(self.photo, prompt.mask, name, prompt.marks, shadow=prompt.on == "shadow")
        if part:
            notices.append(Notice.of("mask_inverted", prompt, mask=name, part=part))
        return replace(prompt, mask=mask, marks=None)

    def _groups(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """The prompts of each pass. Weights that learned to take several subjects at once get neighbours together."""
        usage = self.remover.weights.usage
        together = "several" in usage.prompts and not usage.zoom
        groups: list[list[int]] = []
        for at, prompt in enumerate(prompts):
            if prompt.on == "selection":
                next(group for group in reversed(groups) if _selects(prompts[group[0]])).append(at)
            elif together and at and prompt.on == prompts[at - 1].on == "subject":
                groups[-1].append(at)
            else:
                groups.append([at])
        return groups

    def _step(self, key: Sequence[Hashable], group: Sequence[Prompt], pixels: np.ndarray, mask: np.ndarray) -> _Step:
        """The pipeline: locate, relight and finish. `pixels` and `mask` are as the earlier steps left them."""
        usage, settings = self.remover.weights.usage, self.remover.settings
        if isinstance(group[0], Keep):
            return _Step(key, restored(pixels, mask, self.photo.pixels, np.asarray(group[0].mask)))
        selected = self._selection(group)
        if isinstance(selected, str) and selected == "on_background":
            return _Step(key, None, None, [selected])
        given = selected if isinstance(selected, np.ndarray) else None
        found = Locator(self._network, usage, settings, pixels, given).find(group)
        found = found._replace(doubts=(selected,)) if isinstance(selected, str) else found
        subject = None if found.subject is None else (place := place_of(found.subject), found.subject[place].copy())
        relit = relight(self._network, pixels, found, settings.coarse_size if usage.zoom else 0)
        if relit is None:
            return _Step(key, None, subject, [*found.doubts, found.miss])
        patch = finish(relit, pixels, found.spared, self.photo.grey, settings)
        return _Step(key, patch._replace(mask=np.maximum(patch.mask, mask[patch.place])), subject, found.doubts)


def _selects(prompt: Prompt) -> bool:
    """Whether it is a dot or a line on a subject."""
    return isinstance(prompt, Stroke) and prompt.on == "subject"


def _key(prompt: Prompt) -> Hashable:
    """Equal for checked prompts that mean the same."""
    return (prompt.kind, np.packbits(np.asarray(prompt.mask)).tobytes()) if isinstance(prompt, MaskPrompt) else prompt
