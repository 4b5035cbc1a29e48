"""What `ShadowRemover` gives back."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from pacsrnet.files import identity, refuse_overwrite, write_bytes
from pacsrnet.pictures.photo import Photo, check_output, encode_mask
from pacsrnet.prompts.kinds import Prompt, Stroke

_Miss = Literal["no_shadow", "no_lit_ground", "on_background", "on_shadow", "no_change"]
NoticeKind = Literal[_Miss, "doubtful", "not_segmented", "mask_inverted"]
_ADVICE = "Point at the subject that casts the shadow, or use a shadow dot."
_MISSES: dict[NoticeKind, str] = {
    "no_shadow": "No shadow was found for {}.",
    "no_lit_ground": "Nothing was changed for {}, which leaves no lit ground beside it to go by.",
    "on_background": "Nothing was changed for {}, which seems to be on ground, sky or a wall. " + _ADVICE,
    "on_shadow": "Nothing was changed for {}, which seems to be on a shadow. " + _ADVICE,
    "no_change": "Next to nothing was changed for {}.",
}
_DOUBTS: dict[NoticeKind, str] = {
    "doubtful": "The result for {} is doubtful. Check the selection, and mark any shadow that is left.",
    "not_segmented": "The segmenter found no subject for {}, so a rougher guess was used.",
    "mask_inverted": "{mask} was read with its {part} part as the shadow, since the photo is darker there.",
}


class Notice(str):
    """A sentence for people about a `prompt`. Programs go by its `kind`."""

    kind: NoticeKind
    prompt: Prompt
    place: tuple[float, float] | None
    """The (x, y) in the photo that it is about, if there is one."""

    @classmethod
    def of(cls, kind: NoticeKind, prompt: Prompt, **details: str) -> "Notice":
        place = (float(prompt.points[0][0]), float(prompt.points[0][1])) if isinstance(prompt, Stroke) else None
        name = f"the {prompt.noun}" + (" {:.0f},{:.0f}".format(*place) if place else "")
        notice = cls((_MISSES | _DOUBTS)[kind].format(name, **details))
        notice.kind, notice.prompt, notice.place = kind, prompt, place
        return notice


@dataclass(frozen=True, eq=False)
class Result:
    image: np.ndarray
    """HxWx3 RGB at the input's size and depth, upright. Where `mask` is 0, it is the input bit for bit."""
    mask: np.ndarray
    """HxW float32 in [0, 1]: the shadow that was removed."""
    subject: np.ndarray
    """HxW booleans: what the dots, lines and subject masks selected."""
    found: bool
    """Whether any shadow was found."""
    confidence: float
    """From 0 to 1: how firm the network was about the least firm shadow. It is 0 if a prompt found none."""
    notices: tuple[Notice, ...]
    """How a doubtful mask was read, and each prompt that changed nothing or fell back."""
    photo: Photo = field(repr=False)
    inputs: tuple[Path, ...] = field(default=(), repr=False)
    """The files of the photo and the masks, which are never overwritten."""

    @property
    def missed(self) -> tuple[Prompt, ...]:
        """The prompts for which no shadow was found."""
        return tuple(notice.prompt for notice in self.notices if notice.kind in _MISSES)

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
        self._write(Path(path), overwrite, quality=quality)

    def save_mask(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the removed shadow, white on black."""
        self._write(Path(path), overwrite, self.mask)

    def save_subject(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the selected subjects, white on black."""
        self._write(Path(path), overwrite, self.subject)

    def save_both(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write `subject_and_shadow`, white on black."""
        self._write(Path(path), overwrite, self.subject_and_shadow)

    def _write(self, path: Path, overwrite: bool, mask: np.ndarray | None = None, quality: int | None = None) -> None:
        check_output(path)
        way_out = "Name another file, or replace it with overwrite=True."
        refuse_overwrite(path, way_out, lambda _: overwrite, set(map(identity, self.inputs)))
        file = self.photo.encode(self.image, path.suffix, quality) if mask is None else encode_mask(mask, path.suffix)
        write_bytes(path, file)
