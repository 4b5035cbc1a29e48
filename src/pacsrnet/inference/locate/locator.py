"""From a prompt to its subject and its shadow, by several looks of the network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.inference.locate.extent import apart_from_shade, completed, darker_part, firmness, is_loose
from pacsrnet.inference.locate.segmenter import Outline
from pacsrnet.inference.network import Maps, Network
from pacsrnet.inference.result import NoticeKind
from pacsrnet.inference.settings import Settings
from pacsrnet.models.weights import Usage
from pacsrnet.pictures.regions import distance_to, is_background, pieces_under, pieces_with, ramp, shadow_area
from pacsrnet.pictures.view import Box, View, frame, whole
from pacsrnet.prompts.kinds import AllShadows, Prompt, ShadowDot, ShadowMask, Stroke, SubjectMask

_GUESS = 160 / 60
"""The whole photo is searched for a subject at this multiple of the trained subject size, as in training."""
_AROUND_BOTH = 0.35
"""The margin of the closer looks around a subject and its shadow, in subject sizes."""
_FIRM = 0.8
"""A shadow this firm after two looks gets no more, unless its subject was given exactly."""
_VAGUE = 0.12
"""A shadow that no number of looks makes this firm is more likely some dark thing, so a click leaves it."""
_SHADOW_AREAS = (72**2, 54**2)
"""A larger shadow under a dot is also looked at from where it covers these numbers of pixels."""
_BRUSH_VIEW = 192
"""A loose stroke is searched in a view of this number squared of pixels."""
_LEAST_VIEW = 96
"""A tiny shadow is relit with ground around it up to this many pixels across, and enlarged to at least as many."""


class Look(NamedTuple):
    view: View
    maps: Maps


class Shadow(NamedTuple):
    view: View
    mask: np.ndarray
    """Its probability, at the view's resolution."""
    guides: Sequence[Prompt] = ()
    """What guides the removal module, in the view's coordinates, if not the mask itself."""
    confidence: float = 1


class Finding(NamedTuple):
    shadow: Shadow | None = None
    """In the view in which to relight it."""
    subject: np.ndarray | None = None
    """Booleans at the photo's size: what the prompts selected."""
    miss: NoticeKind = "no_shadow"
    """What to say if nothing is relit."""


@dataclass(frozen=True, eq=False)
class Locator:
    network: Network
    usage: Usage
    settings: Settings
    pixels: np.ndarray

    def find(self, prompts: Sequence[Prompt]) -> Finding:
        """For checked prompts. Only weights that do not zoom take more than one."""
        prompt = prompts[0]
        if isinstance(prompt, ShadowMask):
            return Finding(self._brushed(prompt), miss="no_lit_ground")
        if not self.usage.zoom:
            return self._at_once(prompts)
        if isinstance(prompt, SubjectMask):
            return Finding(self.cast_by(prompt, Box.around(subject := np.asarray(prompt.mask))), subject)
        if isinstance(prompt, Stroke):
            return self._unsegmented(prompt) if prompt.on == "subject" else Finding(self._under(prompt))
        return Finding(self._everywhere())

    def _brushed(self, prompt: ShadowMask) -> Shadow | None:
        """The mask as it is, unless much of it is as light as the ground outside. Then it is the shadow inside it."""
        mask = np.asarray(prompt.mask)
        view = self._close_view(Box.around(mask)) if self.usage.zoom else self._whole()
        picture, cover = view.picture(self.pixels), view.mask(mask)
        cover /= max(float(cover.max()), 1e-6)  # A mask thinner than the view's pixels still counts.
        exact = Shadow(view, cover, [prompt.moved(view)])
        if not (self.usage.zoom and AllShadows.kind in self.usage.prompts and is_loose(picture, cover)):
            return exact
        wide = frame((box := Box.around(mask)).grown(0.3 * box.side), self.pixels.shape, 2, _BRUSH_VIEW)
        stroke, shade = wide.mask(mask), self._both_ways(wide, [AllShadows()]).shadow
        if (shade * stroke).sum() < 0.1 * stroke.sum():  # Faint shadows are seen only when pointed at.
            shade = self.look(wide, [], ShadowDot.exact(stroke >= stroke.max())).maps.shadow
        if firmness(shade * stroke) < _VAGUE:  # The brush must work where the network fails.
            shade = darker_part(wide.picture(self.pixels), stroke)
        if not 0.05 < (shade * stroke).sum() / stroke.sum() < 0.8:
            return exact
        return self._close(wide, ramp(shade, 0.15, 0.7) * stroke, 1) or exact

    def _at_once(self, prompts: Sequence[Prompt]) -> Finding:
        """For weights that do not zoom: the whole photo at their working size."""
        view = self._whole()
        maps, strokes = self._both_ways(view, prompts), [each for each in prompts if isinstance(each, Stroke)]
        given = [np.asarray(each.mask) for each in prompts if isinstance(each, SubjectMask)]
        guessed = [self._guess(maps, view, each)[1] for each in strokes if each.on == "subject"]
        shadow = Shadow(view, maps.shadow, [each.moved(view) for each in prompts], firmness(maps.shadow))
        return Finding(shadow, np.any(given + guessed, axis=0) if given + guessed else None)

    def _unsegmented(self, prompt: Stroke) -> Finding:
        """The network's own map of the subject tells its size."""
        view = whole(self.pixels.shape, round(_GUESS * self.usage.zoom))
        (piece, subject), points = self._guess(self._both_ways(view, [prompt]), view, prompt), prompt.anchors()
        if is_background(piece):
            return Finding(miss="on_background")
        marked = Box(*points.min(axis=0), *np.ptp(points, axis=0))
        usual = marked.square(max(1.1 * marked.side, 0.3 * max(self.pixels.shape)))
        return Finding(self.cast_by(prompt, Box.around(subject).joined(marked) if subject.any() else usual), subject)

    def _guess(self, maps: Maps, view: View, prompt: Stroke) -> tuple[np.ndarray, np.ndarray]:
        """What the network takes for the subject under a stroke: in a view of the whole photo, and at full size."""
        piece = pieces_under(maps.subject >= 0.5, prompt.moved(view).anchors())
        return piece, cv2.resize(piece * np.uint8(255), (view.width, view.height)) >= 128

    def first_look(self, prompt: Prompt | Outline, subject: Box) -> Look:
        """At the trained scale, and wide enough for the shadow."""
        side = max(subject.side, 8)
        for field in self.settings.fields:
            look = self.look(self._frame(subject.square(field * side), self.usage.zoom / side), [prompt])
            if not (look.view.open_edges(self.pixels.shape) & (look.maps.shadow >= 0.5)).any():
                break
        return look

    def cast_by(self, prompt: Prompt | Outline, subject: Box, first: Look | None = None) -> Shadow | None:
        """A closer look at the subject and what the first has found. In doubt there are more, and one at the shadow."""
        side, first = max(subject.side, 8), first or self.first_look(prompt, subject)
        hinted = pieces_with(first.maps.shadow > 0.2, first.maps.shadow >= 0.3)
        both = (subject.joined(Box.around(hinted, first.view)) if hinted.any() else subject).grown(_AROUND_BOTH * side)
        views = [self._frame(both, scale * self.usage.zoom / side) for scale in self.settings.closer]
        view, maps = _mean(looks := [first, *self._looks(views[:1], prompt)])
        if further := firmness(maps.shadow) < _FIRM or isinstance(prompt, SubjectMask):
            view, maps = _mean([*looks, *(self.look(each, [prompt]) for each in views[1:])])
        if maps.shadow.max() < 0.5:
            return None
        confidence, sure = firmness(maps.shadow), Look(view, maps)
        if further and ShadowDot.kind in self.usage.prompts:
            near = self._near(view, maps.shadow)
            maps = _mean([Look(view, maps)], near).maps
            close = self.look(near, [], ShadowDot.exact(maps.shadow >= min(0.5, maps.shadow.max()))).maps
            view, maps = near, Maps(*(2 * np.array(maps) + close) / 3)
        if max(confidence, firmness(maps.shadow)) < _VAGUE and not isinstance(prompt, SubjectMask):
            return None
        mask = completed(maps) if self.settings.complete else maps.shadow * shadow_area(maps.shadow)
        own = prompt.moved(view)
        body = np.asarray(own.mask) if isinstance(own, SubjectMask) else maps.subject >= 0.5
        if further and self.settings.complete:
            mask *= apart_from_shade(view.picture(self.pixels), mask, sure.view.carried(sure.maps.shadow, view), body)
        mask = mask * ~body
        if isinstance(prompt, Outline):  # It may lack a dark shoe or tyre, which the network knows for a part of it.
            mask *= ramp(maps.subject, 0.5, 0.25)
        return self._close(view, mask, confidence)

    def _under(self, prompt: Stroke) -> Shadow | None:
        """The shadow that a prompt points at itself. The network knows small shadows best."""
        first = self.look(self._whole(), [prompt])
        scales = [(area / max(1, int((first.maps.shadow >= 0.5).sum()))) ** 0.5 for area in _SHADOW_AREAS]
        further = [self._whole(scale) for scale in scales if scale < 1]
        view, maps = _mean([*self._looks(further or [first.view], prompt), first])
        if maps.shadow.max() < 0.5:
            return None
        near = self._near(view, maps.shadow)
        mask = (view.carried(maps.shadow, near) + self.look(near, [prompt]).maps.shadow) / 2
        if AllShadows.kind in self.usage.prompts:  # A dot makes the network see a shadow anywhere.
            mask *= distance_to(self.look(near, [AllShadows()]).maps.shadow > 0.15) < 3
        mask *= distance_to(pieces_under(mask >= 0.3, prompt.moved(near).anchors())) < 3
        return self._close(near, mask, firmness(mask))

    def _everywhere(self) -> Shadow | None:
        view, maps = _mean(self._looks([*map(self._whole, self.settings.whole_scales[::-1])], AllShadows()))
        mask = maps.shadow * shadow_area(maps.shadow, self.settings.unasked)
        return self._close(view, mask, firmness(mask))

    def look(self, view: View, prompts: Sequence[Prompt | Outline], *placed: Prompt, mirrored: bool = False) -> Look:
        """`placed` prompts are in the view's coordinates already."""
        moved = [*(each.moved(view) for each in prompts), *placed]
        return Look(view, self.network.locate(view.picture(self.pixels), moved, mirrored))

    def _looks(self, views: Sequence[View], prompt: Prompt | Outline) -> list[Look]:
        """Every other one is of the mirror image."""
        return [self.look(view, [prompt], mirrored=at % 2 == 0) for at, view in enumerate(views)]

    def _both_ways(self, view: View, prompts: Sequence[Prompt]) -> Maps:
        return _mean([self.look(view, prompts, mirrored=mirrored) for mirrored in (False, True)]).maps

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

    def _close(self, seen: View, mask: np.ndarray, confidence: float) -> Shadow | None:
        if not (area := shadow_area(mask)).any():
            return None
        view = self._close_view(Box.around(area, seen))
        return Shadow(view, seen.carried(mask, view), (), confidence)


def _mean(looks: Sequence[Look], target: View | None = None) -> Look:
    """The mean of the maps of several views, by default in the last of them."""
    to = target or looks[-1].view
    return Look(to, Maps(*np.mean([[view.carried(each, to) for each in maps] for view, maps in looks], axis=0)))
