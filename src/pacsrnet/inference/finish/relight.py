"""The network's picture of the ground without the shadow, and its lifting to the photo's own resolution."""

from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.inference.locate.locator import Shadow
from pacsrnet.inference.network import Network
from pacsrnet.pictures.regions import Place, blurred, distance_to, local_mean, ramp, shadow_area
from pacsrnet.pictures.view import View, resize
from pacsrnet.prompts.kinds import ShadowMask

FLOOR = 0.02
"""Added before taking ratios, so that black has a finite gain."""
_BRIGHTER, _LEAST_LIT = 0.01, 0.01
"""By how much ground must be brighter to count as lit, and the least share of the view that must be."""
_COARSE_SHARE = 0.8
_ALIKE = 0.02
"""Subject and ground look alike within this squared distance in RGB."""


@dataclass(eq=False)
class Relit:
    """Float32 arrays at the view's resolution."""

    view: View
    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray
    subject: np.ndarray
    """The share of each pixel that must stay as it is."""

    def __post_init__(self) -> None:
        self.gain = np.log((self.after + FLOOR) / (self.before + FLOOR))
        """The log of the factor for each pixel and colour."""
        self.lift = cv2.medianBlur(self.gain.mean(axis=2), 3)
        """The gain of all three colours, without its specks."""
        self.depth = cv2.dilate(blurred(self.lift, 1), np.ones((9, 9), np.uint8)).clip(0)
        """The greatest lift nearby: the shadow's full strength."""
        reach = max(3.0, self.mask.size**0.5 / 20)
        self.support = ramp(distance_to(shadow_area(self.mask)), reach, reach / 2)
        """1 on the shadow and its penumbra, fading to exactly 0 a few pixels further out."""
        self.amount = ramp(self.lift, 0.04, np.maximum(0.2, 0.7 * self.depth)) * self.support
        """From 0 to 1: how much of each pixel was in shadow. Unlike a brushed mask, it follows the real edge."""

    def lifted(self, place: Place, picture: np.ndarray) -> np.ndarray:
        """The relit picture of a place in the photo: its own `picture` there times a gain, so that its texture stays.

        This is guided upsampling. Across a shadow's edge, each colour's gain is linear in its log, which is known at
        any resolution, so the edge of the gain follows the photo's.
        """
        view, gain, raised = self.view, self.gain, picture + np.float32(FLOOR)
        if view.columns >= view.width or min(view.rows, view.columns) < 3:
            return raised * cv2.exp(view.enlarged(gain, place)) - FLOOR
        light = np.log(self.before + FLOOR)
        mean_light, mean_gain = cv2.blur(light, (3, 3)), cv2.blur(gain, (3, 3))
        variance = cv2.blur(light * light, (3, 3)) - mean_light**2
        slope = ((cv2.blur(light * gain, (3, 3)) - mean_light * mean_gain) / (variance + 1e-3)).clip(-1, 0)
        least, most = cv2.erode(gain, np.ones((3, 3), np.uint8)), cv2.dilate(gain, np.ones((3, 3), np.uint8))
        slack = (most - least) / 2  # Enough to undo the halo that a camera's sharpening leaves.

        guide = cv2.medianBlur(raised, 3) if view.width > 2.5 * view.columns else raised  # The edge without the grain.
        sharp = cv2.log(guide) - view.enlarged(light, place)
        sharp *= view.enlarged(slope, place)
        sharp += view.enlarged(gain, place)
        sharp = cv2.min(cv2.max(sharp, view.enlarged(least - slack, place)), view.enlarged(most + slack, place))
        return raised * cv2.exp(sharp) - FLOOR


def matte(relit: Relit, place: Place, before: np.ndarray, after: np.ndarray, subject: np.ndarray) -> None:
    """Mend `after` beside a subject, where each pixel is part subject and part ground. Only the ground's part is lit.

    The parts follow from where its colour lies between theirs, or from its distance if they look alike.
    """
    view, away = relit.view, distance_to(relit.subject > 0.5)
    width = max(3, 2.5 * view.width / view.columns)
    distance = distance_to(subject)
    band = (distance > 0) & (distance < 2 * width)
    inner, ground = distance_to(relit.subject < 0.5) > 1, (away > 2.5) & (away < 6)
    sides = (relit.before, inner), (relit.before, ground), (relit.after, ground)
    own, dark, lit = (view.enlarged(local_mean(picture, where, 1.5), place)[band] for picture, where in sides)
    pixel, guess = before[band], ramp(distance[band], 0.8 * width, 0)
    apart = own - dark
    share = (((pixel - dark) * apart).sum(axis=1) + _ALIKE * guess) / (np.square(apart).sum(axis=1) + _ALIKE)
    mixed = np.minimum(pixel + (1 - share.clip(0, 1))[:, None] * (lit - dark).clip(0), np.maximum(pixel, lit))
    after[band] += ramp(distance[band], 2 * width, width)[:, None] * (mixed - after[band])


def relight(network: Network, pixels: np.ndarray, shadow: Shadow, spared: np.ndarray, coarse_size: int) -> Relit | None:
    """None without ground brighter than its darkest part: the network would invent the light.

    With a `coarse_size`, the colours come mostly from a picture of about that number squared of pixels, where the
    network sees more of the ground at once.
    """
    view, mask, guides = shadow.view, shadow.mask, shadow.guides
    before, subject = view.picture(pixels), view.mask(spared)
    light, ground = blurred(before.max(axis=2), 1), np.maximum(mask, subject) < 0.5
    if (ground & (light > light[mask >= 0.5].min() + _BRIGHTER)).mean() < _LEAST_LIT:
        return None
    after = network.remove(before, guides or [ShadowMask(mask >= 0.5)], mask)
    if 0 < (scale := coarse_size / mask.size**0.5) <= 0.8:
        size = [max(1, round(scale * side)) for side in mask.shape[::-1]]
        small = resize(mask, *size)
        coarse = network.remove(resize(before, *size), [ShadowMask(small >= 0.5)], small, mirrored=True)
        lit = ramp(np.log((after.mean(axis=2) + FLOOR) / (before.mean(axis=2) + FLOOR)), 0.02, 0.2) * blurred(mask, 1)
        colour = local_mean(coarse - resize(after, *size), resize(lit, *size), 4)
        after = (after + _COARSE_SHARE * lit[..., None] * resize(colour, *mask.shape[::-1])).clip(0, 1)
    return Relit(view, before, after, mask, subject)
