"""Removing shadows from files: which result goes where, with no input overwritten and no output shared."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from pacsrnet.errors import InputError, listed
from pacsrnet.files import entries, files_in, identity, real, refuse_overwrite
from pacsrnet.inference.checks import check_kinds, check_strength
from pacsrnet.inference.decoding import READS
from pacsrnet.inference.photo import WRITES, check_output, check_quality, result_suffix
from pacsrnet.inference.remover import ShadowRemover
from pacsrnet.inference.result import Result
from pacsrnet.inference.segmenter import DownloadError
from pacsrnet.prompts.base import MaskPrompt, Prompt

log = logging.getLogger(__name__)

_MASKS = {"mask": Result.save_mask, "subject": Result.save_subject, "both": Result.save_both}


@dataclass(frozen=True)
class Job:
    photo: Path
    outputs: Mapping[str, Path]
    """Where the "picture" goes, and any of the "mask", the "subject" and "both"."""


@dataclass(frozen=True)
class Batch:
    source: Path
    prompts: Sequence[Prompt]
    jobs: Sequence[Job]


def plan(source: Path, prompts: Sequence[Prompt], outputs: Mapping[str, Path], overwrite: bool) -> Batch:
    """The work for a photo or a tree of them. `outputs` is as in `Job`, but may name folders."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    masks = [path for path in map(_mask_path, prompts) if path]
    photos = _photos(source, [*masks, *outputs.values()]) if source.is_dir() else [source]
    places = {what: _places(source, photos, path, what) for what, path in outputs.items()}

    mask_files = [file for path in masks for file in (_tree(path) if path.is_dir() else [path])]
    inputs, everything = set(map(identity, photos + mask_files)), [path for each in places.values() for path in each]
    uses = Counter(map(identity, everything))
    for path in everything:
        if identity(path) in inputs:
            raise InputError(f"{path} is an input, and inputs are never overwritten. Write somewhere else.")
        if uses[identity(path)] > 1:
            raise InputError(f"Two results would be written to {path}. Rename an input, or name another output.")

    existing = {} if overwrite else dict.fromkeys(path for path in everything if real(path).exists())
    if existing and not source.is_dir():
        refuse_overwrite(next(iter(existing)), "Name another file, or replace it with --overwrite.")
    if existing:
        log.warning("Skipping what already exists (--overwrite replaces it):%s", _all(existing))
    jobs = [
        Job(photo, {what: paths[index] for what, paths in places.items() if paths[index] not in existing})
        for index, photo in enumerate(photos)
    ]
    return Batch(source, prompts, [job for job in jobs if job.outputs])


def run(remover: ShadowRemover, batch: Batch, strength: float, quality: int | None) -> None:
    """In a folder, a bad file does not stop the others, and the error at the end names each."""
    check_kinds([prompt.kind for prompt in batch.prompts], remover.weights.usage)
    check_strength(strength)
    check_quality(quality)
    many, failures = batch.source.is_dir(), []
    for job in tqdm(batch.jobs, desc="Removing", unit="photo", disable=not many):
        try:
            subfolder = job.photo.parent.relative_to(batch.source) if many else Path()
            prompts = [_for_photo(prompt, job.photo, subfolder) for prompt in batch.prompts]
            _save(remover.predict(job.photo, prompts, strength), job, quality)
        except InputError as error:
            if not many or isinstance(error, DownloadError):
                raise
            failures.append(str(error) if str(error).startswith(str(job.photo)) else f"{job.photo}: {error}")
    if failures:
        raise InputError(f"{len(failures)} of {len(batch.jobs)} pictures failed:{_all(failures)}")
    written = [str(path) for job in batch.jobs for path in job.outputs.values()]
    log.info("Wrote %s", f"{len(written)} file{'s' * (len(written) != 1)}." if many else ", ".join(written))


def _save(result: Result, job: Job, quality: int | None) -> None:
    for what, path in job.outputs.items():
        if what == "picture":
            result.save(path, overwrite=True, quality=quality)
        else:
            _MASKS[what](result, path, overwrite=True)
    for notice in result.notices:
        log.warning("%s: %s", job.photo, notice)
    if not result.found:
        log.warning("No shadow found in %s, so the result shows it unchanged.", job.photo)


def _all(items: Collection[object]) -> str:
    return listed([str(item) for item in items], most=len(items))


def _mask_path(prompt: Prompt) -> Path | None:
    return prompt.mask if isinstance(prompt, MaskPrompt) and isinstance(prompt.mask, Path) else None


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
    plain = [name.with_suffix(result_suffix(name) if what == "picture" else ".png") for name in names]
    uses = Counter(str(name).casefold() for name in plain)
    return [
        output / (new if uses[str(new).casefold()] == 1 or new == old else f"{old}{new.suffix}")
        for old, new in zip(names, plain, strict=True)
    ]


def _for_photo(prompt: Prompt, photo: Path, subfolder: Path) -> Prompt:
    """A prompt whose mask is a folder takes the mask with the photo's name, from the same place in the tree."""
    if not isinstance(prompt, MaskPrompt) or not (root := _mask_path(prompt)) or not root.is_dir():
        return prompt
    masks = files_in(folder, READS) if (folder := root / subfolder).is_dir() else []
    matches = [path for path in masks if path.stem == photo.name] or [path for path in masks if path.stem == photo.stem]
    if len(matches) != 1:
        raise InputError(f"{folder} must hold one mask named {photo.stem}, but holds {len(matches)}.")
    return replace(prompt, mask=matches[0])
