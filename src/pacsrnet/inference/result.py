"""What `ShadowRemover` gives back."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pacsrnet.inference.photo import Photo
from pacsrnet.prompts.base import Prompt


@dataclass(frozen=True, eq=False)
class Result:
    image: np.ndarray
    """HxWx3 RGB at the input's size and depth, upright. Where `mask` is 0, it is the input bit for bit."""
    mask: np.ndarray
    """HxW float32 in [0, 1]: the shadow that was removed."""
    subject: np.ndarray
    """HxW booleans: what the dots, lines and subject masks selected."""
    missed: tuple[Prompt, ...]
    """The prompts for which no shadow was found."""
    found: bool
    """Whether any shadow was found."""
    notices: tuple[str, ...]
    """Sentences for the user, in the prompts' order: each that found nothing, or fell back from the segmenter."""
    photo: Photo = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JPEG, PNG, WebP or TIFF, keeping the input's depth, alpha, colour profile and EXIF where it can."""
        self.photo.write(self.image, Path(path))

    def save_mask(self, path: str | os.PathLike[str]) -> None:
        """Write the removed shadow, white on black."""
        self._save_levels(self.mask, Path(path))

    def save_subject(self, path: str | os.PathLike[str]) -> None:
        """Write the selected subjects, white on black."""
        self._save_levels(self.subject, Path(path))

    def _save_levels(self, mask: np.ndarray, path: Path) -> None:
        levels = np.repeat((mask * np.float32(255)).round().astype(np.uint8)[..., None], 3, axis=2)
        Photo(levels, None, True, None, self.photo.path).write(levels, path)
