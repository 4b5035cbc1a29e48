"""Removing shadows from files: which result goes where, with no input overwritten and no output shared."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from pacsrnet.errors import InputError, listed
from pacsrnet.files import files_in
from pacsrnet.inference.checks import check_kinds
from pacsrnet.inference.photo import READS, WRITES, check_output
from pacsrnet.inference.remover import ShadowRemover, check_strength
from pacsrnet.inference.segmenter import DownloadError
from pacsrnet.prompts.kinds import Prompt, ShadowMask, SubjectMask

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    photo: Path
    prompts: Sequence[Prompt]
    output: Path
    mask_output: Path | None


def _mask_path(prompt: Prompt) -> Path | None:
    return prompt.mask if isinstance(prompt, SubjectMask | ShadowMask) and isinstance(prompt.mask, Path) else None


def _identity(path: Path) -> object:
    """Equal for two paths to one file, through links too, and whatever the file system does about case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else str(path.resolve()).casefold()


def _names(photos: Sequence[Path], suffixes: Sequence[str]) -> list[str]:
    """Each photo's name with its new suffix. Where two would meet, the old suffix stays in front of the new."""
    plain = [photo.stem + suffix for photo, suffix in zip(photos, suffixes, strict=True)]
    uses = Counter(name.casefold() for name in plain)
    return [
        name if uses[name.casefold()] == 1 or name == photo.name else photo.name + suffix
        for photo, suffix, name in zip(photos, suffixes, plain, strict=True)
    ]


def plan(source: Path, output: Path, prompts: Sequence[Prompt], mask_output: Path | None) -> list[Job]:
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    many = source.is_dir()
    photos = files_in(source, READS) if many else [source]
    if not photos:
        raise InputError(f"{source} holds no pictures ({', '.join(READS)}).")

    def places(path: Path, suffixes: Sequence[str]) -> list[Path]:
        if not many and not path.is_dir():
            check_output(path)
            return [path]
        if not path.is_dir() and (path.exists() or path.suffix.lower() in WRITES):
            raise InputError(f"{source} is a folder, so {path} must be a folder too.")
        return [path / name for name in _names(photos, suffixes)]

    outputs = places(output, [photo.suffix if photo.suffix.lower() in WRITES else ".jpg" for photo in photos])
    masks = places(mask_output, [".png"] * len(photos)) if mask_output else []
    given = [path for path in map(_mask_path, prompts) if path]
    inputs = {
        _identity(file) for path in (source, *given) for file in (files_in(path, READS) if path.is_dir() else [path])
    }
    uses = Counter(map(_identity, outputs + masks))
    for path in outputs + masks:
        if _identity(path) in inputs:
            raise InputError(f"{path} is an input, and inputs are never overwritten. Write somewhere else.")
        if uses[_identity(path)] > 1:
            raise InputError(f"Two results would be written to {path}. Rename an input, or name another output.")
    return [Job(photo, prompts, outputs[i], masks[i] if masks else None) for i, photo in enumerate(photos)]


def _for_photo(prompt: Prompt, photo: Path) -> Prompt:
    """A prompt whose mask is a folder takes the mask with the photo's name."""
    if not isinstance(prompt, SubjectMask | ShadowMask) or not (folder := _mask_path(prompt)) or not folder.is_dir():
        return prompt
    masks = files_in(folder, READS)
    matches = [path for path in masks if path.stem == photo.name] or [path for path in masks if path.stem == photo.stem]
    if len(matches) != 1:
        raise InputError(f"{folder} must hold one mask named {photo.stem}, but holds {len(matches)}.")
    return replace(prompt, mask=matches[0])


def run(remover: ShadowRemover, jobs: Sequence[Job], strength: float, keep_going: bool) -> None:
    """With `keep_going`, a bad file does not stop the others, and the error at the end names each."""
    check_kinds([prompt.kind for prompt in jobs[0].prompts], remover.weights.usage)
    check_strength(strength)
    failures = []
    for job in tqdm(jobs, desc="Removing", unit="photo", disable=not keep_going):
        try:
            result = remover.predict(job.photo, [_for_photo(prompt, job.photo) for prompt in job.prompts], strength)
            result.save(job.output)
            if job.mask_output:
                result.save_mask(job.mask_output)
        except InputError as error:
            if not keep_going or isinstance(error, DownloadError):
                raise
            failures.append(f"{job.photo.name}: {error}")
            continue
        if not result.found:
            log.warning("No shadow found in %s, so %s shows it unchanged.", job.photo, job.output)
        elif result.missed:
            log.warning("No shadow found in %s for %s.", job.photo, ", ".join(map(str, result.missed)))
    if failures:
        raise InputError(f"{len(failures)} of {len(jobs)} pictures failed:{listed(failures, most=len(failures))}")
    log.info("Wrote %s", f"{len(jobs)} pictures to {jobs[0].output.parent}" if keep_going else jobs[0].output)
