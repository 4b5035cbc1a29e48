"""A pinhole camera that draws convex parts and textured planes."""

from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.data.scenes.world import World

SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Camera:
    """Its picture spans [0, 1] on both axes, so one scene can be drawn at any resolution."""

    position: np.ndarray
    matrix: np.ndarray
    """Takes a point's offset from `position` to (x * depth, y * depth, depth)."""

    @classmethod
    def random(cls, rng: np.random.Generator, world: World) -> "Camera":
        """Looks at a subject standing on the origin, from between eye level and steeply above."""
        low, high = world.pitch
        pitch, roll = np.radians(low + (high - low) * rng.random() ** 1.4), rng.normal(0, 0.04)
        distance, height_in_picture = 2.5 * 3.2 ** rng.random(), rng.uniform(*world.subject_height)
        forward = np.array([0, -np.sin(pitch), np.cos(pitch)])
        right, down = np.array([1.0, 0, 0]), np.array([0, -np.cos(pitch), -np.sin(pitch)])
        right, down = np.cos(roll) * right + np.sin(roll) * down, np.cos(roll) * down - np.sin(roll) * right
        focal, (x, y) = height_in_picture * distance, rng.normal((0.5, 0.48), 0.06)
        lens = np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]])
        return cls(np.array([0, 0.45, 0]) - distance * forward, lens @ np.stack([right, down, forward]))

    def project(self, points: np.ndarray) -> np.ndarray:
        """World points (... x 3) as picture points (... x 2). Those behind the camera land far outside."""
        seen = (points - self.position) @ self.matrix.T
        return seen[..., :2] / np.maximum(seen[..., 2:], 0.05)

    def depth(self, points: np.ndarray) -> np.ndarray:
        return (points - self.position) @ self.matrix[2]

    def subpixels(self, points: np.ndarray, size: int) -> np.ndarray:
        """World points in a size x size picture, as the fixed-point numbers that OpenCV draws with."""
        pixels = (np.clip(self.project(points), -12, 12) * size - 0.5) * 2**SUBPIXEL_BITS
        return np.rint(pixels).astype(np.int32)

    def outlines(self, parts: np.ndarray, size: int) -> list[np.ndarray]:
        """Each convex part's outline in a size x size picture, ready for `fill`."""
        return [cv2.convexHull(points) for points in self.subpixels(parts, size)]

    def plane(self, texture: np.ndarray, frame: np.ndarray, size: int) -> np.ndarray:
        """A plane under a mirrored texture. `frame` has three rows: the texture's two sides and its corner."""
        sides = frame[:2] / np.array([[texture.shape[1]], [texture.shape[0]]])
        to_pixels = np.array([[size, 0, -0.5], [0, size, -0.5], [0, 0, 1]])
        mapping = to_pixels @ self.matrix @ np.stack([*sides, frame[2] - self.position], axis=1)
        return cv2.warpPerspective(texture, mapping, (size, size), borderMode=cv2.BORDER_REFLECT)


def fill(canvas: np.ndarray, outline: np.ndarray, colour: list[float]) -> None:
    cv2.fillConvexPoly(canvas, outline, colour, shift=SUBPIXEL_BITS)
