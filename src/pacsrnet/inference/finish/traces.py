"""Mending the network's answer at its own resolution: a colour cast, an outline and faded lines."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from pacsrnet.inference.finish.relight import FLOOR, Relit
from pacsrnet.pictures.regions import blurred, distance_to, local_mean, place_of, ramp

_BORDER, _SIDE = 3, 9
"""The border reaches this many pixels either way from the shadow's edge, and its two sides this many."""
_ALONG = 4.0
"""The sides' colours are averaged over about this many pixels."""
_SLACK = np.array([1.5, 0.5, 0.5], np.float32)
"""Ground varies by itself, in lightness above all, so shared steps this small stay."""
_MOST_OUTLINE = 3.0
"""A stronger line along the edge is taken for a real one, and loses no more than this."""

_WIDER_THAN_A_LINE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
_CONTRAST = 0.1, 0.2
"""How much darker than its surroundings, in log light, a line must be to count at all and in full."""
_STANDS_OUT = 3.0, 5.0
"""The same, in multiples of how much the ground around it varies."""
_LEAST_LENGTH = 16
_MOST_DEEPER = 1.8

_lab = partial(cv2.cvtColor, code=cv2.COLOR_RGB2Lab)


class Border:
    """The two sides of a shadow's edge. It is `usable` where both are in sight, and the subject is not."""

    def __init__(self, shade: np.ndarray, subject: np.ndarray) -> None:
        inward, outward, free = distance_to(~shade), distance_to(shade), distance_to(subject) > 2
        thin = cv2.dilate(inward, np.ones((7, 7), np.uint8)) / 2
        self.inside = free & (inward > np.minimum(_BORDER, thin)) & (inward < _SIDE)
        self.outside = free & (outward > _BORDER) & (outward < _SIDE)
        self.usable = free & (blurred(self.inside, _ALONG) > 0.02) & (blurred(self.outside, _ALONG) > 0.02)
        self.away = np.where(shade, 0.5 - inward, outward - 0.5)  # From the edge, and negative inside.

    def line(self, offset: int) -> np.ndarray:
        return self.usable & (self.away >= offset) & (self.away < offset + 1)

    def sides(self, lab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return local_mean(lab, self.inside, _ALONG), local_mean(lab, self.outside, _ALONG)


def evened(relit: Relit) -> Relit:
    """Ground mostly goes on across a shadow's edge, so each trace is read off the colours on its two sides, in Lab."""
    shade = blurred(relit.amount, 1) >= 0.5
    if not shade.any() or shade.all():
        return relit
    place = place_of(shade, _SIDE + 1)
    border = Border(shade[place], relit.subject[place] > 0)
    if border.line(-1).sum() < 20:
        return relit
    lab = _lab(relit.after[place])
    inside, outside = border.sides(lab)
    cast = _cast(outside - inside, border)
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


def with_lines(relit: Relit) -> Relit:
    """A dark line, such as a joint or a crack, gets the gain of the ground beside it, and lit lines' depth.

    A thin shadow is no such line, as the ground beside it is lit. At the photo's own size, the network does better.
    """
    if relit.view.width < 1.2 * relit.view.columns:
        return relit
    light = np.log(relit.before.mean(axis=2) + FLOOR)
    darkness = cv2.morphologyEx(light, cv2.MORPH_BLACKHAT, _WIDER_THAN_A_LINE)
    beside = cv2.morphologyEx(relit.gain, cv2.MORPH_OPEN, _WIDER_THAN_A_LINE)
    usual = local_mean(np.sqrt(darkness.clip(0)), relit.amount, 6) ** 2 + 0.01
    line = ramp(darkness, *_CONTRAST) * ramp(darkness / usual, *_STANDS_OUT)
    line *= cv2.dilate(relit.subject, _WIDER_THAN_A_LINE) == 0
    in_light = darkness[(line > 0.9) & (relit.support > 0) & (relit.amount == 0)]
    ground = cv2.morphologyEx(np.log(relit.after.mean(axis=2) + FLOOR), cv2.MORPH_CLOSE, _WIDER_THAN_A_LINE)
    lifted = np.minimum(beside.mean(axis=2), ground - light - darkness)
    line *= ramp(lifted, 0.15 + 0.25 * relit.depth, 0.2 + 0.45 * relit.depth)
    line *= ramp(np.exp(light + darkness), 0.1, 0.16)  # In a nearly black shadow, it may be noise.
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats((line > 0.3).view(np.uint8))
    is_long = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) >= _LEAST_LENGTH
    line *= np.isin(pieces, 1 + np.flatnonzero(is_long[1:]))
    in_shade = darkness[line > 0.9]
    if min(in_light.size, in_shade.size) >= 20:  # A camera's tone curve flattens what is dark.
        deeper = np.clip(np.percentile(in_light, 75) / np.percentile(in_shade, 75), 1, _MOST_DEEPER)
        beside = beside - (deeper - 1) * darkness[..., None]
    gain = relit.gain + line[..., None] * (beside - relit.gain)
    return replace(relit, after=((relit.before + FLOOR) * np.exp(gain) - FLOOR).astype(np.float32).clip(0, 1))
