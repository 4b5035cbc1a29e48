"""Removing shadows from files: which result goes where, with no input overwritten and no output shared."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from pacsrnet.errors import InputError, check_range, listed
from pacsrnet.files import entries, files_in, identity, real, refuse_overwrite
from pacsrnet.inference.locate.segmenter import DownloadError
from pacsrnet.inference.remover import Session, ShadowRemover
from pacsrnet.inference.result import Result
from pacsrnet.pictures.decoding import READS, read_photo
from pacsrnet.pictures.photo import WRITES, check_output, result_suffix
from pacsrnet.prompts.kinds import MaskPrompt, Prompt

log = logging.getLogger(__name__)


class PhotoFiles:
    """A photo or a tree of them, and where each result goes. Making one refuses what would go wrong with that."""

    def __init__(self, source: Path, prompts: Sequence[Prompt], outputs: Mapping[str, Path], overwrite: bool) -> None:
        """`outputs` has a file or folder for each of `Result`'s methods to call: "save", "save_mask" and so on."""
        if not source.exists():
            raise InputError(f"{source} does not exist.")
        self.source, self.prompts, self.many = source, prompts, source.is_dir()
        masks = [each.mask for each in prompts if isinstance(each, MaskPrompt) and isinstance(each.mask, Path)]
        photos = _photos(source, [*masks, *outputs.values()]) if self.many else [source]
        mask_files = [file for path in masks for file in (_tree(path) if path.is_dir() else [path])]
        inputs, way_out = set(map(identity, photos + mask_files)), "Name another file, or replace it with --overwrite."
        self.outputs: dict[Path, dict[str, Path]] = {}
        taken, skipped = set(), []
        for what, output in outputs.items():
            for photo, path in zip(photos, _places(source, photos, output, what), strict=True):
                refuse_overwrite(path, way_out, lambda _: overwrite or self.many, inputs)
                if identity(path) in taken:
                    raise InputError(f"Two results would go to {path}. Rename an input, or name another output.")
                taken.add(identity(path))
                if real(path).exists() and not overwrite:
                    skipped.append(path)
                else:
                    self.outputs.setdefault(photo, {})[what] = path
        if skipped:
            log.warning("Skipping what already exists (--overwrite replaces it):%s", _all(skipped))

    def write(self, remover: ShadowRemover, strength: float, quality: int | None) -> None:
        """In a folder, a bad file does not stop the others, and the error at the end names each."""
        remover.check(self.prompts, strength)
        check_range("The quality", quality, 1, 100)
        failures = []
        for photo, outputs in tqdm(self.outputs.items(), desc="Removing", unit="photo", disable=not self.many):
            try:
                prompts = [self._for_photo(each, photo) for each in self.prompts]
                session = Session(remover, read_photo(photo, "The picture" if self.many else None))
                _save(session.predict(prompts, strength), photo, outputs, quality)
            except InputError as error:
                if not self.many or isinstance(error, DownloadError):
                    raise
                failures.append(f"{photo}: {error}")
        if failures:
            raise InputError(f"{len(failures)} of {len(self.outputs)} pictures failed:{_all(failures)}")
        written = [str(path) for outputs in self.outputs.values() for path in outputs.values()]
        log.info("Wrote %s", f"{len(written)} file{'s' * (len(written) != 1)}." if self.many else ", ".join(written))

    def _for_photo(self, prompt: Prompt, photo: Path) -> Prompt:
        """A prompt whose mask is a folder takes the mask with the photo's name, from the same place in the tree."""
        if not (isinstance(prompt, MaskPrompt) and isinstance(prompt.mask, Path) and prompt.mask.is_dir()):
            return prompt
        folder = prompt.mask / photo.parent.relative_to(self.source) if self.many else prompt.mask
        masks = files_in(folder, READS) if folder.is_dir() else []
        own = [path for path in masks if path.stem == photo.name] or [path for path in masks if path.stem == photo.stem]
        if len(own) != 1:
            raise InputError(f"{folder} must hold one mask named {photo.stem}, but holds {len(own)}.")
        return replace(prompt, mask=own[0])


def _save(result: Result, photo: Path, outputs: Mapping[str, Path], quality: int | None) -> None:
    for what, path in outputs.items():
        getattr(result, what)(path, overwrite=True, **({"quality": quality} if what == "save" else {}))
    for notice in result.notices:
        log.warning("%s: %s", photo, notice)
    if not result.found:
        log.warning("No shadow found in %s, so the result shows it unchanged.", photo)


def _all(items: Collection[object]) -> str:
    return listed([str(item) for item in items], most=len(items))


def _tree(folder: Path, without: Collection[object] = ()) -> Iterator[Path]:
    """The files at any depth. A link back to a folder above is not followed."""
    without = {*without, identity(folder)}
    for path in entries(folder):
        if identity(path) not in without:
            yield from _tree(path, without) if path.is_dir() else [path]


def _photos(folder: Path, others: Sequence[Path]) -> list[Path]:
    """A folder's pictures, without the masks and outputs that lie inside it."""
    files = list(_tree(folder, {identity(path) for path in others}))
    if left_out := [path for path in files if path.suffix.lower() not in READS]:
        log.warning("Leaving out what is not a picture that pacsrnet reads:%s", _all(left_out))
    if len(left_out) == len(files):
        raise InputError(f"{folder} holds no pictures ({', '.join(READS)}).")
    return [path for path in files if path.suffix.lower() in READS]


def _places(source: Path, photos: Sequence[Path], output: Path, what: str) -> list[Path]:
    """Each photo's path under `output`. Where two would meet, the old suffix stays in front of the new."""
    if not real(output).is_dir():
        if not source.is_dir():
            check_output(output)
            return [output]
        if real(output).exists() or output.suffix.lower() in WRITES:
            raise InputError(f"{source} is a folder, so {output} must be a folder too.")
    names = [photo.relative_to(source if source.is_dir() else source.parent) for photo in photos]
    plain = [name.with_suffix(result_suffix(name) if what == "save" else ".png") for name in names]
    uses = Counter(str(name).casefold() for name in plain)
    return [
        output / (new if uses[str(new).casefold()] == 1 or new == old else f"{old}{new.suffix}")
        for old, new in zip(names, plain, strict=True)
    ]
