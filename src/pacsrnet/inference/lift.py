"""Lifting the network's answer to the photo's own resolution.

It is applied as a gain per colour, so the photo's texture is brightened rather than replaced.
"""

import cv2
import numpy as np

from pacsrnet.inference.edits import Place
from pacsrnet.inference.relight import FLOOR, Relit
from pacsrnet.pictures.view import View

_AROUND = np.ones((3, 3), np.uint8)


def lifted(relit: Relit, place: Place, picture: np.ndarray) -> np.ndarray:
    """The relit picture (float32 in [0, 1]) of a place in the view, given the photo's own there.

    This is guided upsampling. Across a shadow's edge, each colour's gain is linear in its log, which is known at any
    resolution, so the edge of the gain follows the photo's.
    """
    view, gain = relit.view, relit.gain
    if view.columns >= view.width or min(view.rows, view.columns) < 3:
        return (picture + FLOOR) * cv2.exp(enlarged(gain, view, place)) - FLOOR
    light = np.log(relit.before + FLOOR)
    mean_light, mean_gain = cv2.blur(light, (3, 3)), cv2.blur(gain, (3, 3))
    variance = cv2.blur(light * light, (3, 3)) - mean_light**2
    slope = ((cv2.blur(light * gain, (3, 3)) - mean_light * mean_gain) / (variance + 1e-3)).clip(-1, 0)
    least, most = cv2.erode(gain, _AROUND), cv2.dilate(gain, _AROUND)
    slack = (most - least) / 2  # Enough to undo the halo that a camera's sharpening leaves.

    raised = picture + np.float32(FLOOR)
    guide = cv2.medianBlur(raised, 3) if view.width > 2.5 * view.columns else raised  # Keeps the edge, hides the grain.
    sharp = cv2.log(guide) - enlarged(light, view, place)
    sharp *= enlarged(slope, view, place)
    sharp += enlarged(gain, view, place)
    sharp = cv2.min(cv2.max(sharp, enlarged(least - slack, view, place)), enlarged(most + slack, view, place))
    return raised * cv2.exp(sharp) - np.float32(FLOOR)


def enlarged(maps: np.ndarray, view: View, place: Place) -> np.ndarray:
    """Maps that cover the view, bilinearly at the resolution of a place in the photo."""
    across, down = view.columns / view.width, view.rows / view.height
    rows, columns = place
    x, y = view.point(columns.start, rows.start)
    size, flags = (columns.stop - columns.start, rows.stop - rows.start), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    to_maps = np.array([[across, 0, x], [0, down, y]])
    return cv2.warpAffine(maps, to_maps, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
