"""Taking out what is left of a shadow at the network's resolution: a colour cast, a faint shadow, and an outline.

Ground mostly goes on across a shadow's edge, so each is read off the colours on the two sides of that edge, in Lab.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pacsrnet.inference.edits import place_of
from pacsrnet.inference.regions import blurred, local_mean, ramp
from pacsrnet.inference.relight import Relit
from pacsrnet.pictures.masks import distance_to

_BORDER, _SIDE = 3, 9
"""The border reaches this many pixels either way from the shadow's edge, and its two sides this many."""
_ALONG = 4.0
"""The sides' colours are averaged over about this many pixels."""
_SLACK = np.array([1.5, 0.5, 0.5], np.float32)
"""Ground varies by itself, in lightness above all, so shared steps this small stay."""
_PLAIN = 1.5
"""Ground is plain where its lightness strays by less than this from its mean."""
_MOST_OUTLINE = 3.0
"""A stronger line along the edge is taken for a real one, and loses no more than this."""


@dataclass(frozen=True, eq=False)
class Border:
    away: np.ndarray
    """Each pixel's distance from the shadow's edge, negative inside."""
    inside: np.ndarray
    outside: np.ndarray
    usable: np.ndarray
    """Where both sides are in sight, and the subject is not."""

    @classmethod
    def of(cls, shade: np.ndarray, subject: np.ndarray) -> "Border":
        inward, outward, free = distance_to(~shade), distance_to(shade), distance_to(subject) > 2
        thin = cv2.dilate(inward, np.ones((7, 7), np.uint8)) / 2
        inside = free & (inward > np.minimum(_BORDER, thin)) & (inward < _SIDE)
        outside = free & (outward > _BORDER) & (outward < _SIDE)
        usable = free & (blurred(inside, _ALONG) > 0.02) & (blurred(outside, _ALONG) > 0.02)
        return cls(np.where(shade, 0.5 - inward, outward - 0.5), inside, outside, usable)

    def line(self, offset: int) -> np.ndarray:
        return self.usable & (self.away >= offset) & (self.away < offset + 1)

    def sides(self, lab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return local_mean(lab, self.inside, _ALONG), local_mean(lab, self.outside, _ALONG)


def evened(relit: Relit) -> Relit:
    shade = blurred(relit.amount, 1) >= 0.5
    if not shade.any() or shade.all():
        return relit
    place = place_of(shade, _SIDE + 1)
    border = Border.of(shade[place], relit.subject[place] > 0)
    if border.line(-1).sum() < 20:
        return relit
    lab = _lab(relit.after[place])
    inside, outside = border.sides(lab)
    cast = _cast(outside - inside, border)
    cast += _faint_shadow(relit.before[place], relit.after[place], cast, border)
    even = lab + cast * blurred(relit.amount[place], 0.7)[..., None] - _outline(lab, inside, outside, border)
    after = relit.after.copy()
    after[place] += cv2.cvtColor(even, cv2.COLOR_Lab2RGB) - cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)
    return replace(relit, after=after.clip(0, 1))


def _cast(step: np.ndarray, border: Border) -> np.ndarray:
    """The step that most of the edge shares. Steps far from that one are real changes of ground, and do not count."""
    edge = border.line(-1)
    shared = np.median(step[edge], axis=0)
    agrees = _near_zero(step - shared, 5 + 0.5 * float(np.linalg.norm(shared)), edge)
    cast = local_mean(step, agrees, 4 * _ALONG) * ramp(agrees.sum() / edge.sum(), 0.15, 0.35)
    return cast - cast.clip(-_SLACK, _SLACK)


def _faint_shadow(before: np.ndarray, after: np.ndarray, cast: np.ndarray, border: Border) -> np.ndarray:
    """On plain ground, a step that goes the shadow's way but is weaker is a part of it that was left."""
    without_marks = cv2.medianBlur((after * 255).round().astype(np.uint8), 7)
    lab = _lab(without_marks / np.float32(255))
    inside, outside = border.sides(lab)
    strays = np.abs(lab - np.where(border.away[..., None] < 0, inside, outside))
    noise = local_mean(strays, border.inside | border.outside, _ALONG)
    dark, lit = border.sides(_lab(before))
    most, step = 0.6 * (lit - dark), outside - inside - cast
    left = step.clip(np.minimum(0, most), np.maximum(0, most))
    # The deeper the shadow, the less of the ground the network could see, and the less its answer is trusted.
    slack = noise / 2 + 2 * ramp(lit[..., :1] / (dark[..., :1] + 1), 4, 2.5)
    left -= left.clip(-slack, slack)
    left *= (most[..., :1] > 0) * ramp(noise[..., :1], 2 * _PLAIN, _PLAIN)
    return local_mean(left, _near_zero(step, 15, border.line(-1)), 1.5 * _ALONG)


def _outline(lab: np.ndarray, inside: np.ndarray, outside: np.ndarray, border: Border) -> np.ndarray:
    """How far each line along the edge strays, on average, beyond the colours on its two sides."""
    outline, least, most = np.zeros_like(lab), np.minimum(inside, outside), np.maximum(inside, outside)
    for line in map(border.line, range(-_BORDER, _BORDER)):
        colour = local_mean(lab, line, 1.5 * _ALONG)[line]
        outline[line] = (colour - colour.clip(least[line], most[line])).clip(-_MOST_OUTLINE, _MOST_OUTLINE)
    return outline


def _near_zero(colours: np.ndarray, tolerance: float, where: np.ndarray) -> np.ndarray:
    """Weights that fall from 1 as a difference of colour grows past the tolerance."""
    weights = np.zeros(where.shape, np.float32)
    weights[where] = np.exp(-np.square(colours[where] / tolerance).sum(axis=1))
    return weights


def _lab(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2Lab)
