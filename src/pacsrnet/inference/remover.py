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
from pacsrnet.inference.finish.patch import Patch, finish, is_slight, kept_edge, mixed, restored
from pacsrnet.inference.finish.relight import relight
from pacsrnet.inference.locate.locator import Finding, Locator
from pacsrnet.inference.locate.segmenter import NAME, Ask, Segmenter, core_of
from pacsrnet.inference.locate.selection import Selection, edited, select
from pacsrnet.inference.network import Network
from pacsrnet.inference.result import Notice, NoticeKind, Result
from pacsrnet.inference.settings import Settings
from pacsrnet.models.folding import folded
from pacsrnet.models.weights import Weights, load_weights
from pacsrnet.pictures.decoding import PhotoSource, file_behind, mask_of, read_photo
from pacsrnet.pictures.photo import Photo
from pacsrnet.pictures.regions import Place, place_of
from pacsrnet.prompts.kinds import KINDS, Dot, Keep, MaskPrompt, Prompt, ShadowDot, ShadowMask, Stroke, SubjectMask

_DOUBTFUL = 0.5
"""A result of less confidence gets a notice."""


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

    patch: Patch | None = None
    subject: tuple[Place, np.ndarray] | None = None
    notices: Sequence[NoticeKind] = ()
    confidence: float = 1


class _Canvas(NamedTuple):
    """The photo as the steps so far have left it."""

    pixels: np.ndarray
    mask: np.ndarray
    subject: np.ndarray
    kept: np.ndarray


class Session:
    """One photo. The segmenter reads it once, however many prompts follow."""

    def __init__(self, remover: ShadowRemover, photo: Photo) -> None:
        self.remover, self.photo, self._network = remover, photo, remover.network.exposed_for(photo.pixels)
        self._ask: Ask | None = None
        self._steps: list[tuple[Sequence[Hashable], _Step]] = []
        self._selections: dict[Hashable, Selection] = {}

    def prepare(self) -> None:
        """Load the segmenter and let it read the photo, which the first dot or line would otherwise wait for."""
        if self.remover.segmenter and not self._ask:
            self._ask = self.remover.segmenter.read(self.photo.pixels)

    def select(self, prompt: Prompt | Sequence[Prompt]) -> np.ndarray:
        """HxW booleans: the subjects, before their shadows are looked for. `predict` does not repeat this work."""
        prompts = list(prompt) if isinstance(prompt, Sequence) else [prompt]
        self.remover.check(prompts, 1)
        subject = np.zeros(self.photo.pixels.shape[:2], bool)
        for members in self._groups(prompts):
            group = [self._checked(prompts[at], []) for at in members if prompts[at].on in ("subject", "selection")]
            if group and (selected := self._selected(group)) is not None and not _is_again(group, selected, subject):
                subject |= selected
        return subject

    def predict(self, prompt: Prompt | Sequence[Prompt], strength: float = 1.0) -> Result:
        """As `ShadowRemover.predict`. Leading prompts that earlier calls had are not run again."""
        prompts, original = list(prompt) if isinstance(prompt, Sequence) else [prompt], self.photo.pixels
        self.remover.check(prompts, strength)
        notices: list[Notice] = []
        checked = [self._checked(each, notices) for each in prompts]

        # One after another, each prompt sees the picture without the earlier shadows, so overlaps go too.
        masks = (np.zeros(original.shape[:2], kind) for kind in (np.float32, bool, bool))
        pixels, mask, subject, kept = canvas = _Canvas(original.copy(), *masks)
        found, confidence = False, 1.0
        for index, members in enumerate(self._groups(prompts)):
            group = [checked[at] for at in members]
            key = [_key(each) for each in group]
            if index >= len(self._steps) or self._steps[index][0] != key:
                self._steps[index:] = [(key, self._step(group, canvas))]
            step = self._steps[index][1]
            if step.patch:
                pixels[step.patch.place], mask[step.patch.place] = step.patch.pixels, step.patch.mask
                found |= not isinstance(group[0], Keep)
            if step.subject:  # It comes back from what earlier steps did to it.
                place, selected = step.subject
                subject[place] |= selected
                changed = selected & (mask[place] > 0)
                pixels[place][changed], mask[place][changed] = original[place][changed], 0
            if isinstance(group[0], Keep):
                kept |= np.asarray(group[0].mask)
            confidence = min(confidence, step.confidence)
            notices += [Notice.of(kind, prompts[at]) for kind in step.notices for at in members]
            edits = [n for n in range(len(group)) if group[n].on == "selection"]
            idle = [n for n in edits if self._selection(group[: n + 1]) is self._selection(group[:n])]
            notices += [Notice.of("no_change", prompts[members[n]]) for n in idle]
        if strength < 1:
            changed = mask > 0
            pixels[changed] = mixed(original[changed], pixels[changed], np.float32(strength))
        files = [self.photo.path, *(file_behind(each.mask) for each in prompts if isinstance(each, MaskPrompt))]
        inputs = tuple(map(real, filter(None, files)))
        return Result(pixels, mask, subject, found, confidence, tuple(notices), self.photo, inputs)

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

    def _selection(self, group: Sequence[Prompt]) -> Selection:
        """For a dot or line and its edits, in the photo as it was given. It is empty without the segmenter."""
        if not (_selects(group[0]) and self.remover.segmenter):
            return Selection()
        self.prepare()
        last = group[-1]
        assert self._ask and isinstance(last, Stroke)
        if (key := tuple(group)) not in self._selections:
            self._selections[key] = (
                edited(self._ask, self._selection(group[:-1]), last)
                if group[:-1]
                else select(self._ask, self._locator(self.photo.pixels), last)
            )
        return self._selections[key]

    def _selected(self, group: Sequence[Prompt]) -> np.ndarray | None:
        """The subject at full size, if it is given or segmented."""
        given = [np.asarray(each.mask) for each in group if isinstance(each, SubjectMask)]
        outline = self._selection(group).outline
        return outline.at_full_size() if outline else np.any(given, axis=0) if given else None

    def _locator(self, pixels: np.ndarray) -> Locator:
        return Locator(self._network, self.remover.weights.usage, self.remover.settings, pixels)

    def _step(self, group: Sequence[Prompt], canvas: _Canvas) -> _Step:
        """The pipeline: select, locate, relight and finish."""
        (pixels, mask, subjects, kept), prompt, settings = canvas, group[0], self.remover.settings
        if isinstance(prompt, Keep):
            place = place_of(area := np.asarray(prompt.mask), kept_edge(area))
            return _Step(restored(Patch(place, pixels[place], mask[place]), area, self.photo.pixels))
        (outline, first, miss), selected = self._selection(group), self._selected(group)
        if _is_again(group, selected, subjects):
            return _Step(notices=["no_change"])
        if miss and miss != "not_segmented":
            return _Step(notices=[miss], confidence=0)
        if outline:
            still = first if first and not mask[first.view.box].any() else None
            found = Finding(self._locator(pixels).cast_by(outline, outline.box, still), selected)
        else:
            found = self._locator(pixels).find(group[:1] if self.remover.segmenter else group)
        notices: list[NoticeKind] = [miss] if miss else []
        subject = None if found.subject is None else (place := place_of(found.subject), found.subject[place].copy())
        if found.shadow is None or found.shadow.mask.max() < 0.5:
            return _Step(None, subject, [*notices, found.miss], 0)
        on_relit = isinstance(prompt, ShadowDot) and mask[int(prompt.y), int(prompt.x)] > 0
        if on_relit and found.shadow.confidence < _DOUBTFUL:  # No leftover, but some shade nearby.
            return _Step(notices=["no_change"], confidence=0)

        brush = np.asarray(prompt.mask) if isinstance(prompt, ShadowMask) else None
        if brush is not None and subjects[brush].mean() > 0.5:  # It is meant for shadow that was taken for a subject.
            subjects = subjects & ~brush
        spared = subjects if selected is None else subjects | (core_of(selected) if outline else selected)
        coarse_size = settings.coarse_size if self.remover.weights.usage.zoom else 0
        if (relit := relight(self._network, pixels, found.shadow, spared, coarse_size)) is None:
            return _Step(None, subject, [*notices, found.miss], 0)
        patch = finish(relit, pixels, spared, self.photo.grey, settings, rough=outline is not None)
        if is_slight(patch := restored(patch, kept, pixels) if brush is None else patch, pixels):
            return _Step(None, subject, [*notices, "no_change"], 0)
        if outline and selected is not None:  # The matte has settled its rim.
            selected[patch.place] &= patch.mask == 0
            subject = place, selected[place].copy()
        confidence = min(found.shadow.confidence, outline.stability if outline else 1)
        notices += ["doubtful"] if confidence < _DOUBTFUL else []
        patch = patch._replace(mask=np.maximum(patch.mask, mask[patch.place]))
        return _Step(patch, subject, notices, confidence)


def _is_again(group: Sequence[Prompt], selected: np.ndarray | None, subjects: np.ndarray) -> bool:
    """Whether a subject was selected before. Its shadow is gone, so the network would settle for a neighbour's."""
    if len(group) == 1 and isinstance(dot := group[0], Dot) and subjects[int(dot.y), int(dot.x)]:
        return True
    return selected is not None and bool(np.count_nonzero(selected & subjects) > 0.8 * np.count_nonzero(selected))


def _selects(prompt: Prompt) -> bool:
    """Whether it is a dot or a line on a subject."""
    return isinstance(prompt, Stroke) and prompt.on == "subject"


def _key(prompt: Prompt) -> Hashable:
    """Equal for checked prompts that mean the same."""
    return (prompt.kind, np.packbits(np.asarray(prompt.mask)).tobytes()) if isinstance(prompt, MaskPrompt) else prompt
