"""The user's pictures that scenes are dressed with. Every kind is optional."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pacsrnet.data.config import ScenesConfig
from pacsrnet.data.scenes.photographic.cutouts import read_cutout
from pacsrnet.errors import InputError
from pacsrnet.files import files_in
from pacsrnet.pictures.plain import SUFFIXES, read_picture


@dataclass(frozen=True, eq=False)
class Assets:
    textures: Sequence[Path] = ()
    """Close views of ground and walls."""
    grounds: Sequence[Path] = ()
    """The shadow-free pictures of real training pairs."""
    cutouts: Sequence[Path] = ()
    """People and things on a transparent background."""
    backdrops: Sequence[Path] = ()
    """Any photos, to stand behind the subjects."""

    @classmethod
    def checked(cls, config: ScenesConfig) -> "Assets":
        """Those in the configured folders. Each is read once here, so that no bad file stops a run half way."""
        return cls(
            textures=_pictures("textures", config.textures, SUFFIXES, read_picture),
            cutouts=_pictures("cutouts", config.cutouts, (".png", ".webp"), read_cutout.__wrapped__),
            backdrops=_pictures("backdrops", config.backdrops, (*SUFFIXES, ".webp"), read_picture),
        )


def _pictures(key: str, folder: str | None, suffixes: Sequence[str], read: Callable[[Path], object]) -> list[Path]:
    if folder is None:
        return []
    files = files_in(Path(folder), suffixes) if Path(folder).is_dir() else []
    if not files:
        raise InputError(f"data.scenes.{key}: {folder} is not a folder of pictures ({', '.join(suffixes)}).")
    with ThreadPoolExecutor(8) as pool:
        for _ in pool.map(read, files):
            pass
    return files
