"""Running the network on a photo: once on the whole of it, or zoomed to the subject and then to its shadow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from pacsrnet.inference.framing import Box, carried, frame, is_cut_off, whole
from pacsrnet.inference.lift import Correction, shadow_area
from pacsrnet.models.weights import Weights
from pacsrnet.prompts.encode import OFFSET_X, encode
from pacsrnet.prompts.kinds import AllShadows, Dot, Line, Prompt, ShadowDot, ShadowMask, SubjectMask
from pacsrnet.prompts.masks import distance_to
from pacsrnet.prompts.view import View

_FIELDS = (3.0, 5.0, 8.0)
"""Sides of the view around a subject, in subject sizes. The next is tried while the shadow reaches the edge."""
_SCALES = (1.25, 1.0, 0.8)
"""A zoomed mask is the mean over these multiples of the trained scale."""
_WHOLE_SCALES = (1.0, 0.75, 0.56)
"""The mask of all shadows is the mean over these multiples of the working size."""
_SHADOW_AREAS = (72**2, 54**2)
"""A larger shadow under a dot is also looked at from where it covers these numbers of pixels."""
_UNASKED = 0.7
"""How sure the network must be, somewhere in a shadow that nothing points at."""
_GAP = 0.12
"""The widest gap within one shadow, in subject sizes."""
_CLOSER = 2.5
"""The second pass magnifies the first by at most this."""


def _subject_box(prompt: Dot | Line | SubjectMask, longer_side: int) -> Box:
    """Where the subject is. A line tells roughly its size; for a dot, a usual size has to do."""
    if isinstance(prompt, SubjectMask):
        return Box.around(np.asarray(prompt.mask))
    if isinstance(prompt, Dot):
        return Box(prompt.x, prompt.y, 0, 0).square(0.4 * longer_side)
    stroke = Box(*np.min(prompt.points, axis=0), *np.ptp(prompt.points, axis=0))
    return stroke.square(max(1.1 * stroke.side, 0.15 * longer_side))


def without_strays(mask: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """A shadow that starts at its subject is one chain of pieces, so those far from it are other subjects'."""
    side, kept = Box.around(subject).side, subject
    if not (mask[distance_to(subject) <= _GAP / 2 * side] >= 0.5).any():  # The subject may be in the air.
        return mask
    _, pieces = cv2.connectedComponents((mask > 0.3).view(np.uint8))
    while (near := pieces[(distance_to(kept) <= _GAP * side) & (pieces > 0) & ~kept]).size:
        kept = kept | np.isin(pieces, near)
    return mask * (kept | (pieces == 0))


@dataclass(frozen=True, eq=False)
class Passes:
    weights: Weights
    pixels: np.ndarray

    def correct(self, prompts: Sequence[Prompt]) -> Correction | None:
        """The correction for checked prompts, or None if they have no shadow."""
        usage, first = self.weights.usage, prompts[0]
        if isinstance(first, ShadowMask):
            given = np.asarray(first.mask)
            view = self._close_to(Box.around(given), whole(given.shape, usage.size))
            cover = view.mask(given)
            cover /= min(1.0, 2 * max(float(cover.max()), 1e-6))  # A mask thinner than the view's pixels still counts.
            return self._remove(view, [first.moved(view)], cover)

        view = whole(self.pixels.shape, usage.size)
        if not usage.zoom:
            return self._remove(view, [prompt.moved(view) for prompt in prompts])
        if isinstance(first, Dot | Line | SubjectMask):
            view, mask = self._zoom(first)
        elif isinstance(first, ShadowDot):
            mask = self._under(first, view)
        else:
            mask = self._agreed([whole(self.pixels.shape, round(s * usage.size)) for s in _WHOLE_SCALES], first)
        area = shadow_area(mask, _UNASKED if isinstance(first, AllShadows) else 0.5)
        if not area.any():
            return None
        close = self._close_to(Box.around(area, view), view)
        mask = carried(mask * area, view, close)
        if "rough_shadow" in usage.prompts and close.columns / close.width > 1.2 * view.columns / view.width:
            mask = (mask + self._refined(close, mask)) / 2
        if not isinstance(first, SubjectMask):
            return self._remove(close, [ShadowMask(mask >= 0.5)], mask)
        subject = close.mask(np.asarray(first.mask))  # It stays as it is, though dark shoes look like shadow.
        mask = mask * (1 - subject)
        if (found := self._remove(close, [ShadowMask(mask >= 0.5)], mask)) is None:
            return None
        return replace(found, after=found.after + (found.before - found.after) * subject[..., None])

    def _close_to(self, shadow: Box, first: View) -> View:
        """For weights trained across scales, a view of the shadow with some lit ground around it."""
        if not self.weights.usage.zoom:
            return first
        scale = first.columns / first.width
        margin = max(0.6 * shadow.side, 32 / scale)
        closer = min(_CLOSER * scale, max(1.0, scale))
        return frame(shadow.grown(margin, margin), self.pixels.shape, closer, self.weights.usage.size)

    def _zoom(self, prompt: Dot | Line | SubjectMask) -> tuple[View, np.ndarray]:
        usage, shape = self.weights.usage, self.pixels.shape
        subject = _subject_box(prompt, max(shape))
        side = max(subject.side, 8)
        for field in _FIELDS:
            box = subject.square(field * side)
            views = [frame(box, shape, scale * usage.zoom / side, round(scale * usage.size)) for scale in _SCALES]
            mask = self._agreed(views, prompt)
            if isinstance(prompt, SubjectMask):
                mask = without_strays(mask, views[0].mask(np.asarray(prompt.mask)) > 0.3)
            if not is_cut_off(mask >= 0.5, views[0], shape):
                break
        return views[0], mask

    def _under(self, dot: ShadowDot, view: View) -> np.ndarray:
        mask = self._find(view, dot.moved(view))
        scales = [(area / max(1, int((mask >= 0.5).sum()))) ** 0.5 for area in _SHADOW_AREAS]
        further = [whole(self.pixels.shape, round(scale * self.weights.usage.size)) for scale in scales if scale < 1]
        return np.mean([mask, *(carried(self._find(v, dot.moved(v)), v, view) for v in further)], axis=0)

    def _agreed(self, views: Sequence[View], prompt: Prompt) -> np.ndarray:
        """The mean of the masks found in several views, at the first one's resolution."""
        return np.mean([carried(self._find(view, prompt.moved(view)), view, views[0]) for view in views], axis=0)

    def _refined(self, view: View, mask: np.ndarray) -> np.ndarray:
        """Let the network redraw the border of a mask from further away. It may move it only a little."""
        rough = mask >= 0.5
        return self._find(view, ShadowMask(rough)) * np.clip(3 - distance_to(rough) / 4, 0, 1)

    def _inputs(self, view: View, prompts: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
        """A batch of the view and its mirror image, for prompts in the view's coordinates."""
        device = next(self.weights.network.parameters()).device
        image = torch.from_numpy(view.picture(self.pixels)).permute(2, 0, 1)
        planes = _with_mirror(torch.from_numpy(encode(prompts, view.rows, view.columns)))
        planes[1, OFFSET_X] *= -1
        return _with_mirror(image).to(device), planes.to(device)

    @torch.inference_mode()
    def _find(self, view: View, prompt: Prompt) -> np.ndarray:
        return _merged(self.weights.network.find(*self._inputs(view, [prompt]))[:, None])[..., 0]

    @torch.inference_mode()
    def _remove(self, view: View, prompts: Sequence[Prompt], mask: np.ndarray | None = None) -> Correction | None:
        images, planes = self._inputs(view, prompts)
        given = None if mask is None else _with_mirror(torch.from_numpy(mask)[None]).to(images)
        output = self.weights.network(images, planes, given)
        used = _merged(output.mask)[..., 0]
        return Correction(view, _merged(images), _merged(output.image.clamp(0, 1)), used) if used.max() >= 0.5 else None


def _with_mirror(maps: Tensor) -> Tensor:
    return torch.stack([maps, maps.flip(2)])


def _merged(pair: Tensor) -> np.ndarray:
    """The mean of the answers for a view and its mirror image, as H x W x C."""
    return ((pair[0] + pair[1].flip(2)) / 2).permute(1, 2, 0).contiguous().cpu().numpy()
