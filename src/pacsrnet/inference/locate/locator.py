"""From a prompt to its subject and its shadow, by several looks of the network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.inference.locate.extent import settled
from pacsrnet.inference.locate.segmenter import OnBackground, is_background
from pacsrnet.inference.network import Maps, Network
from pacsrnet.inference.result import NoticeKind
from pacsrnet.inference.settings import Settings
from pacsrnet.models.weights import Usage
from pacsrnet.pictures.regions import pieces_under, pieces_with, shadow_area
from pacsrnet.pictures.view import Box, View, frame, whole
from pacsrnet.prompts.kinds import AllShadows, Prompt, ShadowDot, ShadowMask, Stroke, SubjectMask

_GUESS = 160 / 60
"""The whole photo is searched for a subject at this multiple of the trained subject size, as in training."""
_AROUND_BOTH = 0.35
"""The margin of the closer looks around a subject and its shadow, in subject sizes."""
_DOUBT = (1.5, 3.0), (0.1, 0.5)
"""From what probability a pixel beside a rough mask is spared as subject, by the photo's pixels across each of the
view's. A bleached shoe is worse than a sliver of shadow beside it, until that sliver is wide enough to be a smudge."""
_SHADOW_AREAS = (72**2, 54**2)
"""A larger shadow under a dot is also looked at from where it covers these numbers of pixels."""
_LEAST_VIEW = 96
"""A tiny shadow is relit with ground around it up to this many pixels across, and enlarged to at least as many."""


class Shadow(NamedTuple):
    view: View
    mask: np.ndarray
    """Its probability, at the view's resolution."""
    guides: Sequence[Prompt] = ()
    """What guides the removal module, in the view's coordinates, if not the mask itself."""


class Finding(NamedTuple):
    shadow: Shadow | None = None
    """In the view in which to relight it."""
    subject: np.ndarray | None = None
    """Booleans at the photo's size: what the prompts selected."""
    spared: np.ndarray | None = None
    """As much of it as is known well enough to stay bit for bit."""
    miss: NoticeKind = "no_shadow"
    """What to say if nothing is relit."""
    doubts: tuple[NoticeKind, ...] = ()
    """What to say in any case."""


@dataclass(frozen=True, eq=False)
class Locator:
    network: Network
    usage: Usage
    settings: Settings
    pixels: np.ndarray
    selected: np.ndarray | None = None

    def find(self, prompts: Sequence[Prompt]) -> Finding:
        """For checked prompts. Only weights that do not zoom take more than one."""
        prompt = prompts[0]
        if isinstance(prompt, ShadowMask):
            mask = np.asarray(prompt.mask)
            view = self._close_view(Box.around(mask)) if self.usage.zoom else self._whole()
            cover = view.mask(mask)
            cover /= max(float(cover.max()), 1e-6)  # A mask thinner than the view's pixels still counts.
            return Finding(Shadow(view, cover, [prompt.moved(view)]), miss="no_lit_ground")
        if not self.usage.zoom:
            return self._at_once(prompts)
        if isinstance(prompt, SubjectMask):
            subject = np.asarray(prompt.mask)
            return Finding(self._close(self._cast_by(prompt, Box.around(subject))), subject, subject)
        if isinstance(prompt, Stroke) and prompt.on == "subject":
            try:
                return self._segmented(self.selected) if self.selected is not None else self._unsegmented(prompt)
            except OnBackground:
                return Finding(miss="on_background")
        return Finding(self._close(self._everywhere() if isinstance(prompt, AllShadows) else self._under(prompt)))

    def _at_once(self, prompts: Sequence[Prompt]) -> Finding:
        """For weights that do not zoom: the whole photo at their working size."""
        view = self._whole()
        maps, strokes = self._both_ways(view, prompts), [each for each in prompts if isinstance(each, Stroke)]
        given = [np.asarray(each.mask) for each in prompts if isinstance(each, SubjectMask)]
        guessed = [self._guess(maps, view, each)[1] for each in strokes if each.on == "subject"]
        subject, spared = (np.any(masks, axis=0) if masks else None for masks in (given + guessed, given))
        return Finding(Shadow(view, maps.shadow, [each.moved(view) for each in prompts]), subject, spared)

    def _segmented(self, subject: np.ndarray) -> Finding:
        shadow = self._cast_by(SubjectMask(subject), Box.around(subject), rough=True)
        if self._is_shadow_itself(subject, shadow):
            return Finding(miss="on_shadow")
        return Finding(self._close(shadow), subject, subject)

    def _unsegmented(self, prompt: Stroke) -> Finding:
        """The network's own map of the subject tells its size."""
        view = whole(self.pixels.shape, round(_GUESS * self.usage.zoom))
        (piece, subject), points = self._guess(self._both_ways(view, [prompt]), view, prompt), prompt.anchors()
        if is_background(piece):
            raise OnBackground
        marked = Box(*points.min(axis=0), *np.ptp(points, axis=0))
        usual = marked.square(max(1.1 * marked.side, 0.3 * max(self.pixels.shape)))
        shadow = self._cast_by(prompt, Box.around(subject).joined(marked) if subject.any() else usual)
        return Finding(self._close(shadow), subject)

    def _guess(self, maps: Maps, view: View, prompt: Stroke) -> tuple[np.ndarray, np.ndarray]:
        """What the network takes for the subject under a stroke: in a view of the whole photo, and at full size."""
        piece = pieces_under(maps.subject >= 0.5, prompt.moved(view).anchors())
        return piece, cv2.resize(piece * np.uint8(255), (view.width, view.height)) >= 128

    def _cast_by(self, prompt: Prompt, subject: Box, rough: bool = False) -> Shadow | None:
        """A first look, wide enough for the shadow, then closer ones at the subject and what the first has found.

        A `rough` subject mask may lack dark shoes or tyres, so whatever may be the subject is spared as well.
        """
        side, zoom = max(subject.side, 8), self.usage.zoom
        for field in self.settings.fields:
            view = self._frame(subject.square(field * side), zoom / side)
            first = self._look(view, [prompt])
            if not (view.open_edges(self.pixels.shape) & (first.shadow >= 0.5)).any():
                break
        hinted = pieces_with(first.shadow > 0.2, first.shadow >= 0.3)
        both = (subject.joined(Box.around(hinted, view)) if hinted.any() else subject).grown(_AROUND_BOTH * side)
        views = [self._frame(both, scale * zoom / side) for scale in self.settings.closer]
        view, maps = _mean([(view, first), *self._looks(views, prompt)])
        if maps.shadow.max() < 0.5:
            return None
        if isinstance(prompt, SubjectMask):
            spared = view.mask(np.asarray(prompt.mask))
            if rough:
                spared = np.maximum(spared, maps.subject >= np.interp(view.width / view.columns, *_DOUBT))
            maps = maps._replace(subject=spared)
        return self._completed(view, maps)

    def _completed(self, view: View, seen: Maps) -> Shadow:
        """One more look, close to the shadow and with a dot on it, settles how far it goes."""
        if not self.settings.complete or ShadowDot.kind not in self.usage.prompts:
            return Shadow(view, seen.shadow * shadow_area(seen.shadow) * (seen.subject < 0.5))
        near = self._near(view, seen.shadow)
        far, picture = Maps(*(view.carried(each, near) for each in seen)), near.picture(self.pixels)
        close = self.network.locate(picture, [ShadowDot.exact(far.shadow >= min(0.5, far.shadow.max()))])
        return Shadow(near, settled(picture, far, close, near.open_edges(self.pixels.shape)))

    def _under(self, prompt: Prompt) -> Shadow | None:
        """The shadow that a prompt points at itself. The network knows small shadows best."""
        view = self._whole()
        first = self._look(view, [prompt])
        scales = [(area / max(1, int((first.shadow >= 0.5).sum()))) ** 0.5 for area in _SHADOW_AREAS]
        further = [self._whole(scale) for scale in scales if scale < 1]
        view, maps = _mean([*self._looks(further or [view], prompt), (view, first)])
        if maps.shadow.max() < 0.5:
            return None
        near = self._near(view, maps.shadow)
        return Shadow(near, (view.carried(maps.shadow, near) + self._look(near, [prompt]).shadow) / 2)

    def _everywhere(self) -> Shadow:
        view, maps = _mean(self._looks([*map(self._whole, self.settings.whole_scales[::-1])], AllShadows()))
        return Shadow(view, maps.shadow * shadow_area(maps.shadow, self.settings.unasked))

    def _is_shadow_itself(self, selected: np.ndarray, its_shadow: Shadow | None) -> bool:
        """Whether a selection looks like a shadow, and more so than what was taken for its shadow.

        A dark subject against the light may look like one too, but then its shadow does so all the more.
        """
        if AllShadows.kind not in self.usage.prompts:
            return False
        box = Box.around(selected)
        view = self._frame(box.square(3 * box.side), self.usage.zoom / box.side)
        shade = self._look(view, [AllShadows()]).shadow
        covers = [view.mask(selected), *([its_shadow.view.carried(its_shadow.mask, view)] if its_shadow else [])]
        own, *other = (float(np.average(shade, weights=cover + 1e-9)) for cover in covers)
        return own > max([0.5, *other])

    def _look(self, view: View, prompts: Sequence[Prompt], mirrored: bool = False) -> Maps:
        return self.network.locate(view.picture(self.pixels), [each.moved(view) for each in prompts], mirrored)

    def _looks(self, views: Sequence[View], prompt: Prompt) -> list[tuple[View, Maps]]:
        """Every other one is of the mirror image."""
        return [(view, self._look(view, [prompt], at % 2 == 0)) for at, view in enumerate(views)]

    def _both_ways(self, view: View, prompts: Sequence[Prompt]) -> Maps:
        return Maps(*np.mean([self._look(view, prompts, mirrored) for mirrored in (False, True)], axis=0))

    def _frame(self, box: Box, scale: float) -> View:
        return frame(box, self.pixels.shape, scale, self.usage.size)

    def _whole(self, scale: float = 1) -> View:
        return whole(self.pixels.shape, round(scale * self.usage.size))

    def _near(self, view: View, mask: np.ndarray) -> View:
        """A view of a shadow, with room for what the first looks may have missed of it."""
        box = Box.around(shadow_area(mask) & (mask >= 0.2), view)
        box = box.grown(max(0.6 * box.side, 16 * view.width / view.columns))
        return self._frame(box, max(3, view.columns / view.width))

    def _close_view(self, shadow: Box) -> View:
        """The shadow with some lit ground around it, from which the network reads the light."""
        margin, shape = max(self.settings.margin * shadow.side, (_LEAST_VIEW - shadow.side) / 2), self.pixels.shape
        return frame(shadow.grown(margin), shape, max(1.0, _LEAST_VIEW / max(shape[:2])), self.settings.close_size)

    def _close(self, shadow: Shadow | None) -> Shadow | None:
        if shadow is None or not (area := shadow_area(shadow.mask)).any():
            return None
        view = self._close_view(Box.around(area, shadow.view))
        return Shadow(view, shadow.view.carried(shadow.mask, view))


def _mean(looks: Sequence[tuple[View, Maps]]) -> tuple[View, Maps]:
    """The mean of the maps of several views, in the last of them."""
    target = looks[-1][0]
    return target, Maps(*np.mean([[view.carried(each, target) for each in maps] for view, maps in looks], axis=0))
