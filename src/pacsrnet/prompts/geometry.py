"""Points, paths and inexact borders of masks, from which prompts are drawn."""

import cv2
import numpy as np


def largest_part(mask: np.ndarray) -> np.ndarray:
    """The largest connected piece of a non-empty boolean mask."""
    _, labels = cv2.connectedComponents(mask.astype(np.uint8))
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax()


def depth_inside(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance to the mask's outside, over the mask's bounding box, and that box's (x, y) corner."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    framed = np.pad(mask[y : y + height, x : x + width].astype(np.uint8), 1)
    return cv2.distanceTransform(framed, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1], np.array([x, y])


def deepest_point(mask: np.ndarray) -> tuple[int, int]:
    """The (x, y) deepest inside the mask's largest part; the middle one where several tie."""
    depth, corner = depth_inside(largest_part(mask))
    ties = np.argwhere(depth >= depth.max() - 1e-4)
    x, y = ties[len(ties) // 2, ::-1] + corner
    return int(x), int(y)


def deepest_path(mask: np.ndarray) -> np.ndarray:
    """The connected path inside the mask's largest part, along its long axis, with the most summed depth.

    Returns N x 2 points as (x, y).
    """
    depth, corner = depth_inside(largest_part(mask))
    lying = depth.shape[1] > depth.shape[0]
    if lying:
        depth = depth.T

    # best[row, 1 + column] is the greatest sum of a path that ends there; it is 0 outside the mask.
    best = np.zeros((depth.shape[0], depth.shape[1] + 2), np.float32)
    inside, above = depth > 0, best[0]
    for row, line in enumerate(best):
        line[1:-1] = (depth[row] + np.maximum(np.maximum(above[:-2], above[2:]), above[1:-1])) * inside[row]
        above = line

    row, column = divmod(int(best.argmax()), best.shape[1])
    path = []
    while row >= 0 and best[row, column] > 0:
        path.append((column - 1, row))
        row -= 1
        column = max(column, column - 1, column + 1, key=best[row].__getitem__)
    points = np.array(path[::-1])
    return (points[:, ::-1] if lying else points) + corner


def roughened(mask: np.ndarray, blur: float, level: float | np.ndarray) -> np.ndarray:
    """In [0, 1]: where the blurred mask passes a level. A low level widens it. One that would vanish stays."""
    spread = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), blur)
    return (0.5 + 6 * (spread - level)).clip(0, 1) * (spread > 0.01) if (spread > level).any() else mask * np.float32(1)
