"""Taking out the colour cast that is left where a shadow was."""

from dataclasses import replace

import cv2
import numpy as np

from pacsrnet.inference.regions import blurred, local_mean, ramp
from pacsrnet.inference.relight import Relit
from pacsrnet.prompts.masks import distance_to

_SLACK = 1.5
"""Lightness varies by itself, and the network judges it well, so steps this small stay."""


def without_cast(relit: Relit) -> Relit:
    """Ground mostly goes on across a shadow's border, so a step in colour that most of the border shares is a cast.

    Steps that differ from it are real changes of ground, and do not count.
    """
    shade, free = blurred(relit.amount, 1) >= 0.5, distance_to(relit.subject > 0) > 2
    inward, outward = distance_to(~shade), distance_to(shade)
    inside = free & (inward > np.minimum(2, cv2.dilate(inward, np.ones((7, 7), np.uint8)) / 2)) & (inward < 9)
    outside = free & (outward > 3) & (outward < 10)
    border = (inward == distance_to(~shade)[shade].min(initial=9)) & (blurred(inside, 4) > 0.03) & (blurred(outside, 4) > 0.03) & free
    if border.sum() < 20:
        return relit
    lab = cv2.cvtColor(relit.after, cv2.COLOR_RGB2Lab)
    soft = cv2.medianBlur(lab, 5) if MED else lab
    step = local_mean(soft, outside, 4) - local_mean(soft, inside, 4)
    shared = np.median(step[border], axis=0)
    astray = np.linalg.norm(step - shared, axis=2)
    agrees = border * np.exp(-np.square(astray / (TAU + 0.5 * np.linalg.norm(shared))))
    cast = local_mean(step, agrees, SIG) * ramp(agrees.sum() / border.sum(), 0.15, 0.35)
    cast[..., 0] -= cast[..., 0].clip(-_SLACK, _SLACK)
    change = cv2.cvtColor(lab + cast * blurred(relit.amount, 0.7)[..., None], cv2.COLOR_Lab2RGB) - cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)
    return replace(relit, after=(relit.after + change).clip(0, 1))
TAU=5;SIG=10;DEBUG=0;MED=0
