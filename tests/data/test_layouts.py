"""Datasets as users bring them: their own splits are used, nothing goes unnamed, and masks agree with pairs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import box, ground, save, write_desoba, write_istd, write_srd
from PIL import Image

from pacsrnet.data.folders.folder import open_folder
from pacsrnet.errors import InputError


def moved(root, *moves):
    for source, destination in moves:
        (root / destination).parent.mkdir(parents=True, exist_ok=True)
        (root / source).rename(root / destination)
    return root


def names(folder, split):
    return [pair.name for pair in folder.split(split).pairs]


@pytest.mark.parametrize(
    ("train", "test"),
    [("Train", "test_data"), ("SRD_Train", "SRD_Test"), ("training", "TestSet/TestSet"), ("train", "test_real")],
)
def test_a_test_folder_is_the_test_split_whatever_it_is_called(tmp_path, train, test):
    usual = open_folder(write_srd(tmp_path / "usual"))
    folder = open_folder(moved(write_srd(tmp_path / "SRD"), ("train", "x"), ("x", train), ("test", test)))
    assert (folder.fingerprint, folder.unused) == (usual.fingerprint, [])


@pytest.mark.parametrize("write", [write_srd, write_istd, write_desoba])
@pytest.mark.parametrize("place", ["SRD_Test", "download/test_data"])
def test_a_lone_test_folder_is_scored_whole(tmp_path, write, place):
    write(tmp_path / "all")
    moved(tmp_path, ("all" if write is write_desoba else "all/test", place))
    folder = open_folder(tmp_path / Path(place).parts[0])
    assert folder.counts() == f"0 train, 0 val, {len(folder.pairs)} test"
    with pytest.raises(InputError, match="name the folder that holds every split"):
        folder.split("train")


def test_a_name_that_merely_mentions_a_test_is_no_split(tmp_path):
    assert open_folder(write_desoba(tmp_path / "test_of_my_idea")).indices("train")


def test_istd_without_its_split_folders_and_subjects_with_them_keep_their_splits(tmp_path):
    usual = open_folder(write_istd(tmp_path / "usual"))
    flat = moved(
        write_istd(tmp_path / "flat"), *((f"{s}/{s}_{x}", f"{s}_{x}") for s in ("train", "test") for x in "ABC")
    )
    assert open_folder(flat).fingerprint == usual.fingerprint
    for split, photos in (("train", 4), ("validation", 2), ("test", 3)):
        write_desoba(tmp_path / "own" / split, photos)
    assert open_folder(tmp_path / "own").counts() == "8 train, 4 val, 6 test"


@pytest.mark.parametrize("file", ["valid.txt", "ValLabel.txt", "val_list.csv", "splits/val.txt", "val.txt.txt"])
def test_a_list_is_used_whatever_it_is_called(tmp_path, file):
    for root, listed in ((write_desoba(tmp_path / "a"), "3_0\n3_1"), (write_srd(tmp_path / "b"), "_MG_train21")):
        (root / file).parent.mkdir(exist_ok=True)
        (root / file).write_text(listed)
        assert names(open_folder(root), "val") == listed.split()


def test_no_split_is_made_up_beside_one_that_cannot_be_read(cli, tmp_path):
    cli("data", "check", moved(write_srd(tmp_path / "a"), ("test", "holdout"))).refused("1 fault")
    with pytest.raises(InputError, match="holdout may be a split of yours"):
        open_folder(tmp_path / "a")
    (write_desoba(tmp_path / "b") / "splits.json").write_text('{"test": ["0_0"]}')
    with pytest.raises(InputError, match=r"splits\.json may be a split of yours"):
        open_folder(tmp_path / "b")
    shutil.copytree(moved(write_srd(tmp_path / "c"), ("test", "test_1")) / "test_1", "c/test_2")
    cli("data", "check", "c").refused("both look like the test split")
    assert any("test lies beside train" in note for note in open_folder(write_srd(tmp_path / "d") / "train").notes)


def test_whatever_goes_unused_is_named(cli, tmp_path):
    root = write_srd(tmp_path / "data")
    fingerprint = open_folder(root).fingerprint
    shutil.copytree(root / "test", root / "extra")
    for picture in ("test/shadow/late.bmp", "test/shadow/more/a.png", "train/masks_old/a.png"):
        save(root / picture, ground(0))
    for text in ("test.txt", "README.txt"):
        (root / text).write_text("_MG_test40\n")
    unused = ["extra", "test.txt", "train/masks_old", "test/shadow/late.bmp", "test/shadow/more"]
    assert "Not used:\n  " + "\n  ".join(unused) + "\n" in cli("data", "check", root).ok().out
    folder = open_folder(root)
    assert folder.fingerprint == fingerprint and f"Not used: {', '.join(unused)}." in folder.held_out("test").notes
    (write_desoba(tmp_path / "listed", photos=5) / "train.txt").write_text("0\n1\n2\n3\n")
    assert "2 pairs are in no list, and in no split: 4_0, 4_1." in open_folder(tmp_path / "listed").notes


@pytest.mark.parametrize("beside", ["{}", "ISTD_Dataset/{}", "{split}/{}"])
def test_istd_plus_is_found_around_the_archives_own_folder(tmp_path, beside):
    root = write_istd(tmp_path / "ISTD/ISTD_Dataset", plus=True).parent
    for split, name in (("train", "train_C_fixed_ours"), ("test", "test_C_fixed_official")):
        moved(root, (f"ISTD_Dataset/{split}/{name}", beside.format(name, split=split)))
    folder = open_folder(root)
    assert folder.kind == "ISTD+" and np.array_equal(folder.split("test")[0].target, ground(4))


def test_data_with_only_its_test_targets_corrected_is_not_istd_plus(tmp_path):
    shutil.rmtree(write_istd(tmp_path / "half", plus=True) / "train/train_C_fixed_ours")
    held_out = open_folder(tmp_path / "half").held_out("test")
    assert held_out.data == "half (ISTD layout)" and any("but not those of train" in note for note in held_out.notes)


def redraw(paths, change):
    for path in list(paths):
        save(path, change(np.array(Image.open(path))))


def swap(split):
    moved(split, ("test_A", "x"), ("test_C", "test_A"), ("x", "test_C"))


DISAGREEMENTS = {
    "mask is empty": lambda split: redraw(split.glob("test_B/*"), np.zeros_like),
    "mask does not lie where": lambda split: redraw(split.glob("test_B/*"), lambda _: box(0, 0, 40, 5)),
    "does not lie where": lambda split: redraw(split.glob("test_B/*"), lambda mask: mask | 255),
    "as if the two were swapped": swap,
    "are equal": lambda split: shutil.copytree(split / "test_A", split / "test_C", dirs_exist_ok=True),
}


@pytest.mark.parametrize("fault", DISAGREEMENTS)
def test_a_split_whose_masks_and_pairs_disagree_is_refused(cli, tmp_path, fault):
    DISAGREEMENTS[fault](write_istd(tmp_path / "data") / "test")
    cli("data", "check", "data").refused("1 fault")
    with pytest.raises(InputError, match=f"In 4 of 4 test pairs .*{fault}.*: 4-0, 4-1, 5-0, 5-1"):
        open_folder(tmp_path / "data")


def test_swapped_pairs_are_found_without_masks_too(tmp_path):
    root = write_srd(tmp_path / "data", masks=False)
    for path in root.glob("test/shadow_free/*"):
        save(path, np.array(Image.open(path)) // 3)
    with pytest.raises(InputError, match="swapped"):
        open_folder(root)


def test_a_few_odd_pairs_are_named_and_pairs_without_a_shadow_are_fine(tmp_path):
    root = write_istd(tmp_path / "data")
    redraw([root / "train/train_B/0-0.png", root / "train/train_B/1-0.png"], np.zeros_like)
    shutil.copy(root / "train/train_C/1-0.png", root / "train/train_A")
    [warning] = [note for note in open_folder(root).notes if note.startswith("Warning")]
    assert warning.startswith("Warning: in 1 of 8 train pairs the mask is empty") and warning.endswith(": 0-0.")


def one_transparent_pixel(mask):
    pixels = np.dstack([mask] * 3 + [mask | 255])
    pixels[0, 0, 3] = 254
    return pixels


DRAWN = {
    "black on white": lambda mask: 255 - mask,
    "red on white": lambda mask: np.dstack([mask | 255, 255 - mask, 255 - mask]),
    "a weak brush": lambda mask: mask // 255 * 102,
    "one transparent pixel": one_transparent_pixel,
}


@pytest.mark.parametrize("way", DRAWN)
def test_masks_are_read_however_they_were_drawn(cli, tmp_path, way):
    clean, drawn = (write_desoba(tmp_path / name, photos=3, pairs=lambda n: 1 + n % 2) for name in ("clean", "drawn"))
    redraw(drawn.glob("*_masks/*"), DRAWN[way])
    for first, second in zip(open_folder(clean).split("all"), open_folder(drawn).split("all"), strict=True):
        for mask in ("shadow", "subjects", "other_shadows"):
            assert np.array_equal(getattr(first, mask), getattr(second, mask)), mask
    outcome = cli("data", "check", drawn)
    assert (outcome.status, "4 inverted" in outcome.err) == ((2, True) if way == "black on white" else (0, False))


def test_a_shadow_that_fills_most_of_the_frame_is_not_turned_round(tmp_path):
    shadow, lit = ~box(10, 8, 30, 24), np.where(box(10, 8, 30, 24)[..., None], 40, ground(0))
    for folder, pixels in (
        ("shadow", np.where(shadow[..., None], lit // 2, lit)),
        ("shadow_free", lit),
        ("mask", shadow),
    ):
        save(tmp_path / "test" / folder / "a.png", pixels)
    assert np.array_equal(open_folder(tmp_path / "test").split("test")[0].shadow, shadow)


def test_a_pair_that_changed_since_the_scan_is_refused_but_a_touched_one_is_not(tmp_path):
    samples = open_folder(write_desoba(tmp_path / "data")).split("train")
    touched, changed, gone = (pair.files["target"] for pair in samples.pairs[:3])
    os.utime(touched, (0, 0))
    before = changed.stat()
    save(changed, ground(99))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    gone.unlink()
    assert samples[0].name == touched.stem
    for index, path in ((1, changed), (2, gone)):
        with pytest.raises(InputError, match=f"{path} has changed since"):
            samples[index]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (write_desoba, "7_0 7_1"),
        (write_istd, "2-0 2-1"),
        (write_srd, "_MG_train10 _MG_train11"),
        (lambda root: write_srd(root) / "train", "_MG_train20 _MG_train21"),
    ],
)
def test_drawn_splits_are_those_of_the_first_release(tmp_path, write, expected):
    assert " ".join(names(open_folder(write(tmp_path / "data")), "val")) == expected
