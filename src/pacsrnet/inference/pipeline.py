"""What one prompt does to a photo: select its subject, locate the shadow, relight it and finish."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.inference.edits import Patch, Restore, Selection
from pacsrnet.inference.finish import finish
from pacsrnet.inference.framing import Box, carried, whole
from pacsrnet.inference.locate import Locator, Shadow
from pacsrnet.inference.network import CoarseToFine, Mirrored, Network
from pacsrnet.inference.regions import pieces_under, shadow_area
from pacsrnet.inference.relight import close_view, relight
from pacsrnet.inference.settings import Settings
from pacsrnet.inference.subjects import OnBackground, is_background
from pacsrnet.models.weights import Usage
from pacsrnet.pictures.view import View
from pacsrnet.prompts.base import Prompt
from pacsrnet.prompts.kinds import AllShadows, ShadowMask, SubjectMask

_GUESS = 160 / 60
"""The whole photo is searched for a subject at this multiple of the trained subject size, as in training."""

Segment = Callable[[np.ndarray], np.ndarray | None]
"""From points on a subject (N x 2, as x and y) to its mask, as `Segmenter.subject`."""


@dataclass(frozen=True, eq=False)
class Step:
    edit: Patch | Restore | None
    """None where no shadow was found."""
    subject: Selection | None = None
    notices: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Pipeline:
    network: Network
    usage: Usage
    settings: Settings
    pixels: np.ndarray
    grey: bool
    segment: Segment | None

    @property
    def _locator(self) -> Locator:
        return Locator(self.network, self.usage, self.settings, self.pixels)

    def run(self, prompts: Sequence[Prompt]) -> Step:
        """For checked prompts. Only weights that do not zoom take more than one."""
        prompt = prompts[0]
        if isinstance(prompt, ShadowMask):
            unlit = f"Nothing was changed for {prompt.described()}, which leaves no lit ground beside it to go by."
            return Step(patch) if (patch := self._given(prompt)) else Step(None, None, [unlit])
        if not self.usage.zoom:
            return self._at_once(prompts)
        if prompt.on == "subject":
            return self._of_subject(prompt)
        shadow = self._locator.everywhere() if isinstance(prompt, AllShadows) else self._locator.under(prompt)
        return _step(self._removed(shadow), prompts)

    def _given(self, prompt: ShadowMask) -> Patch | None:
        mask, shape = np.asarray(prompt.mask), self.pixels.shape
        view = close_view(Box.around(mask), shape, self.settings) if self.usage.zoom else whole(shape, self.usage.size)
        cover = view.mask(mask)
        cover /= max(float(cover.max()), 1e-6)  # A mask thinner than the view's pixels still counts.
        return self._patch(view, cover, [prompt.moved(view)], None)

    def _at_once(self, prompts: Sequence[Prompt]) -> Step:
        view, maps = self._locator.at_once(prompts)
        selected = [self._selected(prompt, view, maps.subject) for prompt in prompts if prompt.on == "subject"]
        subject = np.any(selected, axis=0) if selected else None
        given = [np.asarray(prompt.mask) for prompt in prompts if isinstance(prompt, SubjectMask)]
        patch = None
        if maps.shadow.max() >= 0.5:
            guides = [prompt.moved(view) for prompt in prompts]
            patch = self._patch(view, maps.shadow, guides, np.any(given, axis=0) if given else None)
        return _step(patch, prompts, subject)

    def _selected(self, prompt: Prompt, view: View, guess: np.ndarray) -> np.ndarray:
        """A subject's mask: the one given, or the network's guess under the prompt's points."""
        if isinstance(prompt, SubjectMask):
            return np.asarray(prompt.mask)
        piece = pieces_under(guess >= 0.5, prompt.moved(view).points_on())
        subject = np.zeros(self.pixels.shape[:2], bool)
        subject[view.box] = cv2.resize(piece.view(np.uint8) * np.uint8(255), (view.width, view.height)) >= 128
        return subject

    def _of_subject(self, prompt: Prompt) -> Step:
        if isinstance(prompt, SubjectMask):
            subject = np.asarray(prompt.mask)
            shadow = self._locator.of_subject(prompt, Box.around(subject))
            return _step(self._removed(shadow, subject), [prompt], subject)
        try:
            if self.segment is None:
                return self._unsegmented(prompt)
            if (selected := self.segment(prompt.points_on())) is None:
                notice = f"The segmenter found no subject for {prompt.described()}, so a rougher guess was used."
                return self._unsegmented(prompt, [notice])
        except OnBackground:
            return _misplaced(prompt, "ground, sky or a wall")
        shadow = self._locator.of_subject(SubjectMask(selected), Box.around(selected), rough=True)
        if self._locator.is_shadow_itself(selected, shadow):
            return _misplaced(prompt, "a shadow")
        return _step(self._removed(shadow, selected), [prompt], selected)

    def _unsegmented(self, prompt: Prompt, notices: Sequence[str] = ()) -> Step:
        """The network's own map of the subject tells its size. Raises `OnBackground`."""
        view = whole(self.pixels.shape, round(_GUESS * self.usage.zoom))
        guess, points = self._locator.look(view, [prompt], Mirrored(self.network)).subject, prompt.points_on()
        if is_background(pieces_under(guess >= 0.5, prompt.moved(view).points_on())):
            raise OnBackground
        subject, marked = self._selected(prompt, view, guess), Box(*points.min(axis=0), *np.ptp(points, axis=0))
        usual = marked.square(max(1.1 * marked.side, 0.3 * max(self.pixels.shape)))
        shadow = self._locator.of_subject(prompt, Box.around(subject).joined(marked) if subject.any() else usual)
        return _step(self._removed(shadow), [prompt], subject, notices)

    def _removed(self, shadow: Shadow | None, subject: np.ndarray | None = None) -> Patch | None:
        if shadow is None or not (area := shadow_area(shadow.mask)).any():
            return None
        view = close_view(Box.around(area, shadow.view), self.pixels.shape, self.settings)
        mask = carried(shadow.mask, shadow.view, view)
        return self._patch(view, mask, [ShadowMask(mask >= 0.5)], subject) if mask.max() >= 0.5 else None

    def _patch(
        self, view: View, mask: np.ndarray, guides: Sequence[Prompt], subject: np.ndarray | None
    ) -> Patch | None:
        coarse = self.settings.coarse_size if self.usage.zoom else 0
        network = CoarseToFine(self.network, coarse) if coarse else self.network
        cover = np.zeros_like(mask) if subject is None else view.mask(subject)
        relit = relight(network, self.pixels, view, mask, guides, cover)
        return None if relit is None else finish(relit, self.pixels, subject, self.grey, self.settings)


def _misplaced(prompt: Prompt, where: str) -> Step:
    advice = "Point at the subject that casts the shadow, or use a shadow dot."
    return Step(None, None, [f"Nothing was changed for {prompt.described()}, which seems to be on {where}. {advice}"])


def _step(
    patch: Patch | None, prompts: Sequence[Prompt], subject: np.ndarray | None = None, notices: Sequence[str] = ()
) -> Step:
    missed = [f"No shadow was found for {prompt.described()}." for prompt in prompts if patch is None]
    return Step(patch, None if subject is None else Selection.of(subject), [*notices, *missed])
