"""One visitor's photo and prompts, apart from how the page shows them."""

from pathlib import Path

import numpy as np

from pacsrnet.inference.framing import whole
from pacsrnet.inference.photo import WRITES
from pacsrnet.inference.remover import Result, ShadowRemover
from pacsrnet.prompts.kinds import AllShadows, Dot, Line, Prompt, ShadowDot
from pacsrnet.prompts.marks import marked

_PREVIEW = 900
_STROKE = 0.015
"""A drag shorter than this share of the picture is a click."""


class Editor:
    def __init__(self, remover: ShadowRemover, path: Path) -> None:
        self.session, self.path = remover.open(path), path
        self.prompts: list[Prompt] = []
        self.result: Result | None = None
        self.strength = 1.0
        self._view = whole(self.session.photo.pixels.shape, _PREVIEW, scale=1)
        self.before = self._small(self.session.photo.pixels)

    def _small(self, pixels: np.ndarray) -> np.ndarray:
        return (self._view.picture(pixels) * 255).round().astype(np.uint8)

    def gesture(self, shares: list[list[float]], on_shadow: bool) -> Prompt:
        """The prompt that a click or drag means. Its points come as shares of the picture's width and height."""
        size = np.array([self._view.width, self._view.height])
        points = [(x, y) for x, y in np.clip(np.array(shares) * size, 0, size - 1).astype(int).tolist()]
        if on_shadow:
            return ShadowDot(*points[len(points) // 2])
        return Line(points) if np.ptp(shares, axis=0).max() > _STROKE else Dot(*points[0])

    def show(self, prompts: list[Prompt]) -> None:
        self.result = self.session.predict(prompts, self.strength) if prompts else None
        self.prompts = prompts

    def add(self, prompt: Prompt) -> None:
        alone = any(isinstance(each, AllShadows) for each in (*self.prompts, prompt))
        self.show([prompt] if alone else [*self.prompts, prompt])

    def soften(self, strength: float) -> None:
        self.strength = strength
        self.show(self.prompts)

    def previews(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The photo with its prompts, the result, and the mask."""
        if self.result is None:
            return self.before, self.before, np.zeros(self.before.shape[:2], np.uint8)
        prompted = marked(self.before, [self._view.prompt(prompt) for prompt in self.prompts])
        return prompted, self._small(self.result.image), self._small(self.result.mask)

    def message(self) -> str:
        """What happened, and the command that does the same."""
        if self.result is None:
            return "Click a subject, or draw a line along it."
        words = ["pacsrnet remove PHOTO -o OUT", *map(_flag, self.prompts)]
        words += [f"--strength {self.strength:g}"] if self.strength < 1 else []
        return "No shadow was found there. " * (self.prompts[-1] in self.result.missed) + " ".join(words)

    @property
    def download_name(self) -> str:
        return f"{self.path.stem}-no-shadow{self.path.suffix if self.path.suffix.lower() in WRITES else '.jpg'}"


def _flag(prompt: Prompt) -> str:
    match prompt:
        case Dot(x, y) | ShadowDot(x, y):
            return f"--{prompt.kind.replace('_', '-')} {x},{y}"
        case Line(points):
            return "--line " + ",".join(f"{x},{y}" for x, y in points)
    return "--all"
