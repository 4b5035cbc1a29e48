"""Locate: which pixels are the shadow that a prompt means?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from pacsrnet.inference.extent import settled
from pacsrnet.inference.framing import Box, carried, frame, open_edges, whole
from pacsrnet.inference.network import Flipped, Maps, Mirrored, Network
from pacsrnet.inference.regions import pieces_with, shadow_area
from pacsrnet.inference.settings import Settings
from pacsrnet.models.weights import Usage
from pacsrnet.pictures.view import View
from pacsrnet.prompts.base import Prompt
from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import AllShadows, ShadowDot, SubjectMask

_AROUND_BOTH = 0.35
"""The margin of the closer looks around a subject and its shadow, in subject sizes."""
_DOUBT = (1.5, 3.0), (0.1, 0.5)
"""From what probability a pixel beside a rough mask is spared as subject, by the photo's pixels across each of the
view's. A bleached shoe is worse than a sliver of shadow beside it, until that sliver is wide enough to be a smudge."""
_SHADOW_AREAS = (72**2, 54**2)
"""A larger shadow under a dot is also looked at from where it covers these numbers of pixels."""


@dataclass(frozen=True, eq=False)
class Shadow:
    view: View
    mask: np.ndarray
    """Its probability, at the view's resolution."""


@dataclass(frozen=True, eq=False)
class Locator:
    network: Network
    usage: Usage
    settings: Settings
    pixels: np.ndarray

    def look(self, view: View, prompts: Sequence[Prompt], network: Network | None = None) -> Maps:
        planes = encode([prompt.moved(view) for prompt in prompts], view.rows, view.columns)
        return (network or self.network).locate(view.picture(self.pixels), planes)

    def at_once(self, prompts: Sequence[Prompt]) -> tuple[View, Maps]:
        """For weights that do not zoom: the whole photo at their working size."""
        view = whole(self.pixels.shape, self.usage.size)
        return view, self.look(view, prompts, Mirrored(self.network))

    def of_subject(self, prompt: Prompt, subject: Box, rough: bool = False) -> Shadow | None:
        """A first look, wide enough for the shadow, then closer ones at the subject and what the first has found.

        A `rough` subject mask may lack dark shoes or tyres, so whatever may be the subject is spared as well.
        """
        shape, side = self.pixels.shape, max(subject.side, 8)
        for field in self.settings.fields:
            view = frame(subject.square(field * side), shape, self.usage.zoom / side, self.usage.size)
            first = self.look(view, [prompt])
            if not (open_edges(view, shape) & (first.shadow >= 0.5)).any():
                break
        hinted = pieces_with(first.shadow > 0.2, first.shadow >= 0.3)
        both = subject.joined(Box.around(hinted, view)) if hinted.any() else subject
        both = both.grown(_AROUND_BOTH * side)
        views = [frame(both, shape, scale * self.usage.zoom / side, self.usage.size) for scale in self.settings.closer]
        view, maps = _mean([(view, first), *self._looks(views, prompt)])
        if maps.shadow.max() < 0.5:
            return None
        if isinstance(prompt, SubjectMask):
            spared = view.mask(np.asarray(prompt.mask))
            if rough:
                spared = np.maximum(spared, maps.subject >= np.interp(view.width / view.columns, *_DOUBT))
            maps = maps._replace(subject=spared)
        return self._completed(view, maps)

    def under(self, prompt: Prompt) -> Shadow | None:
        """The shadow that a prompt points at itself. The network knows small shadows best."""
        view = whole(self.pixels.shape, self.usage.size)
        first = self.look(view, [prompt])
        scales = [(area / max(1, int((first.shadow >= 0.5).sum()))) ** 0.5 for area in _SHADOW_AREAS]
        further = [whole(self.pixels.shape, round(scale * self.usage.size)) for scale in scales if scale < 1]
        view, maps = _mean([*self._looks(further or [view], prompt), (view, first)])
        if maps.shadow.max() < 0.5:
            return None
        near = self._near(view, maps.shadow)
        return Shadow(near, (carried(maps.shadow, view, near) + self.look(near, [prompt]).shadow) / 2)

    def everywhere(self) -> Shadow | None:
        views = [whole(self.pixels.shape, round(scale * self.usage.size)) for scale in self.settings.whole_scales]
        view, maps = _mean(self._looks(views[::-1], AllShadows()))
        area = shadow_area(maps.shadow, self.settings.unasked)
        return Shadow(view, maps.shadow * area) if area.any() else None

    def is_shadow_itself(self, selected: np.ndarray, its_shadow: Shadow | None) -> bool:
        """Whether a selection looks like a shadow, and more so than what was taken for its shadow.

        A dark subject against the light may look like one too, but then its shadow does so all the more.
        """
        if AllShadows.kind not in self.usage.prompts:
            return False
        box = Box.around(selected)
        view = frame(box.square(3 * box.side), self.pixels.shape, self.usage.zoom / box.side, self.usage.size)
        shade = self.look(view, [AllShadows()]).shadow
        covers = [view.mask(selected), *([carried(its_shadow.mask, its_shadow.view, view)] if its_shadow else [])]
        own, *other = (float(np.average(shade, weights=cover + 1e-9)) for cover in covers)
        return own > max([0.5, *other])

    def _looks(self, views: Sequence[View], prompt: Prompt) -> list[tuple[View, Maps]]:
        """Every other one is of the mirror image."""
        networks = cycle((Flipped(self.network), self.network))
        return [(view, self.look(view, [prompt], next(networks))) for view in views]

    def _near(self, view: View, mask: np.ndarray) -> View:
        """A view of a shadow, with room for what the first looks may have missed of it."""
        box = Box.around(shadow_area(mask) & (mask >= 0.2), view)
        box = box.grown(max(0.6 * box.side, 16 * view.width / view.columns))
        return frame(box, self.pixels.shape, max(3, view.columns / view.width), self.usage.size)

    def _completed(self, view: View, seen: Maps) -> Shadow:
        """One more look, close to the shadow and with a dot on it, settles how far it goes."""
        if not self.settings.complete or ShadowDot.kind not in self.usage.prompts:
            return Shadow(view, seen.shadow * shadow_area(seen.shadow) * (seen.subject < 0.5))
        near = self._near(view, seen.shadow)
        far = Maps(*(carried(each, view, near) for each in seen))
        dot = ShadowDot.exact(far.shadow >= min(0.5, far.shadow.max()))
        picture = near.picture(self.pixels)
        close = self.network.locate(picture, encode([dot], near.rows, near.columns))
        return Shadow(near, settled(picture, far, close, far.subject >= 0.5, open_edges(near, self.pixels.shape)))


def _mean(looks: Sequence[tuple[View, Maps]]) -> tuple[View, Maps]:
    """The mean of the maps of several views, in the last of them."""
    target = looks[-1][0]
    return target, Maps(*np.mean([[carried(each, view, target) for each in maps] for view, maps in looks], axis=0))
