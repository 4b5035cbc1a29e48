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
    """Sentences for the user: how a doubtful mask was read, and each prompt that changed nothing or fell back."""
    photo: Photo = field(repr=False)
    inputs: tuple[Path, ...] = field(default=(), repr=False)
    """The prompts' mask files. Like the photo's own file, they are never overwritten."""

    @property
    def subject_and_shadow(self) -> np.ndarray:
        """HxW booleans: what an inpainting tool needs to erase both."""
        return self.subject | (self.mask > 0)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False, quality: int | None = None) -> None:
        """Write the picture, keeping the input's depth, alpha, colour profile and EXIF where the format can.

        Args:
            path: Its suffix picks JPEG, PNG, WebP, TIFF or AVIF.
            overwrite: Whether to replace a file that exists. An input never is.
            quality: From 1 to 100, for JPEG, WebP and AVIF.
        """
        self.photo.write(self.image, Path(path), overwrite, quality, self.inputs)

    def save_mask(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the removed shadow, white on black."""
        self._save_mask(self.mask, Path(path), overwrite)

    def save_subject(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the selected subjects, white on black."""
        self._save_mask(self.subject, Path(path), overwrite)

    def save_both(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write `subject_and_shadow`, white on black."""
        self._save_mask(self.subject_and_shadow, Path(path), overwrite)

    def _save_mask(self, mask: np.ndarray, path: Path, overwrite: bool) -> None:
        picture = Photo.of_mask(mask, self.photo.path)
        picture.write(picture.pixels, path, overwrite, inputs=self.inputs)
