import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, box, ground, read, save, write_desoba, write_istd, write_srd
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pacsrnet.data.folders import pcsrd
from pacsrnet.data.folders.folder import open_folder
from pacsrnet.data.folders.splits import fill_splits, group_photos
from pacsrnet.pictures.plain import read_mask, read_picture
from pacsrnet.prompts.geometry import deepest_point


def with_lists(root):
    write_desoba(root, photos=6)
    for name, photos in (("TrainLabel.txt", range(4)), ("TestLabel.txt", (4, 5))):
        (root / name).write_text("".join(f"{photo}_{n}.png\n" for photo in photos for n in range(2)))


LAYOUTS = {
    "DESOBAv2": with_lists,
    "ISTD": write_istd,
    "ISTD+": lambda root: write_istd(root, plus=True),
    "SRD": write_srd,
}


def as_unpacked(clean, wrapper):
    """The same dataset with everything that archives and editors do to one."""
    root = Path(shutil.copytree(clean, wrapper / "My Dataset"))
    for number, path in enumerate(sorted(root.rglob("*.png"))):
        if "mask" in path.parent.name or path.parent.name.endswith("_B"):
            mask = np.array(Image.open(path))
            save(path, mask // 255 if number % 2 else np.dstack([mask] * 3))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        for litter in (".DS_Store", "Thumbs.db"):
            path.with_name(litter).write_bytes(b"litter")
        path.rename(path.with_suffix(".PNG"))
    for path in root.glob("*.txt"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    (wrapper / "__MACOSX" / "My Dataset").mkdir(parents=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_trains_and_scores_the_same_however_it_was_unpacked(cli, tmp_path, layout):
    LAYOUTS[layout](tmp_path / "clean")
    as_unpacked(tmp_path / "clean", tmp_path / "messy")
    for name in ("clean", "messy"):
        assert (
            f"{name} ({layout} layout)"
            in cli("train", "full", *TINY, "--data", name, "--run-dir", f"run-{name}").ok().out
        )
    cli("eval", "--data", "messy", "--weights", "run-clean", "--json", "eval.json").ok()
    clean, messy, evaluated = map(read, ("run-clean/metrics.json", "run-messy/metrics.json", "eval.json"))
    assert clean["rows"] == messy["rows"] == evaluated["rows"]
    assert (clean["split"], clean["samples"]) == ("test", 4)
    prompts = ["dot", "line", "subject"] if layout == "DESOBAv2" else ["all_shadows"]
    assert list(clean["rows"]) == ["input", "true_mask", *prompts, "shadow_dot"]


def test_istd_plus_targets_are_preferred_and_named(tmp_path):
    folder = open_folder(write_istd(tmp_path, plus=True))
    assert np.array_equal(folder.split("test")[0].target, ground(4))
    assert "Targets of test: test_C_fixed_official." in folder.notes


def test_missing_masks_are_derived_and_said_to_be(tmp_path):
    folder = open_folder(write_srd(tmp_path, masks=False))
    assert np.array_equal(folder.split("test")[0].shadow, box(5, 8, 18, 24))
    assert any("derived" in note for note in folder.notes)


def test_missing_splits_are_held_out_by_photo_with_duplicates_together(tmp_path):
    folder = open_folder(write_desoba(tmp_path, photos=40, look=lambda photo: photo % 20, background=False))
    homes = {(int(pair.photo) % 20, pair.split) for pair in folder.pairs}
    assert len(homes) == 20 and folder.counts() == "64 train, 8 val, 8 test"


def test_numbered_names_are_not_mistaken_for_one_photo(tmp_path):
    write_desoba(tmp_path, photos=10, pairs=lambda photo: 1)
    for path in list(tmp_path.rglob("*.png")):
        path.rename(path.with_name(f"img_{path.name.split('_')[0]}.png"))
    assert open_folder(tmp_path).counts() == "8 train, 1 val, 1 test"


def test_jpeg_masks_and_deep_pictures_are_read(tmp_path):
    mask = box(8, 8, 24, 24)
    assert np.array_equal(read_mask(save("mask.jpg", mask, quality=60)), mask)
    assert np.array_equal(read_mask(save("deep.png", mask.astype(np.uint16) * 65535)), mask)
    assert np.array_equal(
        read_picture(save("grey.png", ground(0)[..., 0].astype(np.uint16) * 257))[..., 2], ground(0)[..., 0]
    )


FAULTS = {
    "has no partner": lambda root: (root / "shadow_masks/1_0.png").unlink(),
    "not a readable picture": lambda root: (root / "shadow_imgs/1_0.png").write_bytes(
        (root / "shadow_imgs/1_0.png").read_bytes()[:300]
    ),
    "is 9x7, but its photo is 40x32": lambda root: save(root / "shadowfree_imgs/1_0.png", ground(1, 7, 9)),
    "empty subject mask": lambda root: save(root / "object_masks/1_0.png", box(0, 0, 0, 0)),
    "have one name": lambda root: save(root / "shadow_imgs/1_0.jpg", ground(1)),
    "is in both": lambda root: [(root / name).write_text("1_0\n") for name in ("train.txt", "test.txt")],
    "no complete pair": lambda root: (root / "test.txt").write_text("1_0x.png\n"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_a_run_before_it_starts(cli, tmp_path, fault):
    root = write_desoba(tmp_path / "data", photos=4)
    cli("data", "check", root).ok()
    FAULTS[fault](root)
    cli("train", "full", *TINY, "--data", root).refused(fault, "1_0")
    assert not Path("runs").exists()


def test_check_lists_every_fault(cli, tmp_path):
    root = write_desoba(tmp_path, photos=15)
    for photo in range(12):
        (root / f"object_masks/{photo}_1.png").write_text("not a picture")
    outcome = cli("data", "check", root)
    outcome.refused("12 fault")
    assert outcome.out.count("not a readable picture") == 12


def test_unknown_and_empty_folders_are_explained(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    cli("data", "check", "empty").refused("is empty")
    cli("data", "check", "absent").refused("does not exist")
    root = write_desoba(tmp_path / "typo", photos=1)
    (root / "object_masks").rename(root / "object_mask")
    cli("data", "check", root).refused("no folder 'object_masks'", "object_mask,")
    cli("data", "check", tmp_path).refused("no known layout", "shadow_imgs")


def test_check_finds_test_scenes_in_the_training_split(cli, tmp_path):
    assert "No leaks" in cli("data", "check", write_srd(tmp_path / "clean")).ok().out
    leaky = cli("data", "check", write_srd(tmp_path / "leaky", test_scenes=(0, 1, 2, 3, 9))).ok().out
    assert "6 of 10 test samples show a scene that also occurs in train" in leaky


def test_groups_link_names_and_near_hashes():
    assert group_photos(["a", "b", "b", "c", "d"], [0, 0b111, 2**40 - 1, 2**40 - 2, 2**64 - 2**20]) == [*"aaaad"]


@given(st.integers(0, 1000), st.floats(0, 1))
def test_splits_come_out_exact_with_no_group_parted(seed, share):
    rng = np.random.default_rng(seed)
    groups, several = [str(g) for g in rng.integers(0, 250, 400)], rng.random(400) < share
    tiers, sizes = (
        [np.flatnonzero(several).tolist(), np.flatnonzero(~several).tolist()],
        {"test": 9, "val": 10, "train": 100},
    )
    drawn = fill_splits(tiers, groups, sizes, seed)
    assert {split: list(drawn.values()).count(split) for split in sizes} == sizes
    assert len({(groups[i], split) for i, split in drawn.items()}) == len({groups[i] for i in drawn})
    assert several.sum() < 130 or several[list(drawn)].all()


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Six photos with two subjects and thirty with one. Photos 30 to 35 are recompressed copies of 0 to 5."""
    monkeypatch.setattr(pcsrd, "SIZES", {"test": 4, "val": 5, "train": 25})
    root = write_desoba(tmp_path / "source", 36, lambda photo: 1 + (photo < 6), suffix=".jpg")
    for photo in range(30, 36):
        Image.open(root / f"shadow_imgs/{photo - 30}_0.jpg").save(root / f"shadow_imgs/{photo}_0.jpg", quality=55)
    return root


def test_the_builder_tops_up_and_repeats_itself(cli, source):
    assert "22 samples come from photos with one" in cli("data", "build", source, "first", "--seed", 3).ok().out
    cli("data", "build", source, "again", "--seed", 3).ok()
    cli("data", "build", source, "elsewhere", "--manifest", "first/manifest.json").ok()
    cli("data", "build", source, "other").ok()
    first, again, elsewhere, other = (
        read(f"{name}/manifest.json") for name in ("first", "again", "elsewhere", "other")
    )
    assert first == again == elsewhere and first["fingerprint"] != other["fingerprint"]

    built = open_folder(Path("first"))
    assert (built.name, built.counts()) == ("PCSRD (our reconstruction)", "25 train, 5 val, 4 test")
    assert len({(int(p.photo) % 30, p.split) for p in built.pairs}) == len({int(p.photo) % 30 for p in built.pairs})
    prompt = json.loads(Path("first/prompts.jsonl").read_text().splitlines()[0])
    assert tuple(prompt["dot"]) == deepest_point(read_mask(Path(f"first/object_masks/{prompt['name']}.jpg")))

    cli("data", "build", source, "first").refused("another source or seed")
    save(built.pairs[0].files["target"], ground(99))
    cli("data", "check", "first").refused("1 fault")


def test_an_interrupted_build_is_refused_as_data_and_then_finished(cli, source, monkeypatch):
    copies, copy = iter(range(60)), shutil.copyfile
    with monkeypatch.context() as patch:
        patch.setattr(
            shutil,
            "copyfile",
            lambda a, b: (
                copy(a, b) if next(copies, None) is not None else signal.default_int_handler(signal.SIGINT, None)
            ),
        )
        assert cli("data", "build", source, "out").status == 130
    assert "half built" in cli("data", "check", "out").out
    cli("data", "build", source, "out").ok()
    cli("data", "check", "out").ok()


def test_a_small_source_is_split_in_proportion_and_faults_need_consent(cli, tmp_path):
    root = write_desoba(tmp_path / "source", photos=25)
    (root / "object_masks/0_0.png").unlink()
    cli("data", "build", root, "out").refused("0_0.png", "--skip-broken")
    said = cli("data", "build", root, "out", "--skip-broken").ok().out
    assert "41 train, 4 val, 4 test" in said and "same proportions" in said


def test_an_export_is_the_istd_layout_with_names_kept(cli, tmp_path):
    original = open_folder(write_desoba(tmp_path / "data")).split("test")
    cli("data", "export", "data", "out").ok()
    exported = open_folder(tmp_path / "out").split("test")
    assert Path(f"out/test/test_B/{original[0].name}.png").is_file()
    for field in ("name", "image", "target", "shadow"):
        assert np.array_equal(getattr(exported[1], field), getattr(original[1], field))
