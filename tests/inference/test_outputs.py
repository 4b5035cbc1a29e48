"""Where `pacsrnet remove` and `Result.save` write, and what they leave alone."""

import stat
from pathlib import Path

import numpy as np
import pytest
from helpers import box, ground, save, shaded
from PIL import Image

from pacsrnet import InputError, ShadowMask

SHADOW = box(5, 5, 20, 20)
PHOTO = shaded(ground(0), SHADOW)


@pytest.fixture
def remove(cli):
    save("mask.png", SHADOW)
    return lambda *words: cli("remove", "--shadow-mask", "mask.png", *words)


def tree(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("option", ["-o", "--save-mask", "--save-subject", "--save-both"])
@pytest.mark.parametrize("spelling", ["other.png", "new/../other.png"])
def test_an_existing_file_needs_overwrite(remove, option, spelling):
    Path("other.png").write_text("precious")
    words = [save("in.png", PHOTO), "-o", "out.png", option, spelling]
    remove(*words).refused("other.png already exists", "--overwrite")
    assert Path("other.png").read_text() == "precious" and tree(".") == ["in.png", "mask.png", "other.png"]
    remove(*words, "--overwrite").ok()
    assert Image.open("other.png").size == (40, 32) and not Path("new").exists()


@pytest.mark.parametrize("output", ["new/../in.png", "new/..", "mask.png", "hard.png"])
def test_an_input_is_never_replaced(remove, output):
    before = save("in.png", PHOTO).read_bytes(), Path("mask.png").read_bytes()
    Path("hard.png").hardlink_to("in.png")
    remove("in.png", "-o", output, "--overwrite").refused("never overwritten")
    assert (Path("in.png").read_bytes(), Path("mask.png").read_bytes()) == before


def test_python_replaces_a_file_only_when_told_and_never_an_input(remover):
    photo, mask, other = save("in.png", PHOTO), save("mask.png", SHADOW), save("other.png", SHADOW)
    with photo.open("rb") as file:
        results = [remover.predict(source, ShadowMask(mask)) for source in (Image.open(photo), file, photo)]
    for result in results:
        for write in (result.save, result.save_mask, result.save_subject):
            for path in (photo, "new/../in.png", mask):
                with pytest.raises(InputError, match="never overwritten"):
                    write(path, overwrite=True)
            with pytest.raises(InputError, match=r"other.png already exists.*overwrite=True"):
                write(other)
    result.save(other, overwrite=True)
    assert np.array_equal(Image.open(other), result.image) and np.array_equal(Image.open(photo), PHOTO)


def test_a_replaced_file_keeps_its_permissions_and_the_link_to_it(remove):
    save("private/out.png", SHADOW).chmod(0o640)
    Path("link.png").symlink_to("private/out.png")
    remove(save("in.png", PHOTO), "-o", "link.png", "--overwrite").ok()
    assert Path("link.png").is_symlink() and Image.open("private/out.png").mode == "RGB"
    assert stat.S_IMODE(Path("private/out.png").stat().st_mode) == 0o640 and tree("private") == ["out.png"]


def test_a_folder_skips_what_exists_and_says_so(remove):
    for name in ("a.png", "b.png"):
        save(f"cardA/{name}", PHOTO)
    before = save("cardB/a.png", ground(5)).read_bytes()
    said = remove("cardA", "-o", "cardB").ok().out
    assert "cardB/a.png" in said and "--overwrite" in said
    assert Path("cardB/a.png").read_bytes() == before and tree("cardB") == ["a.png", "b.png"]
    remove("cardA", "-o", "cardB", "--overwrite").ok()
    assert Path("cardB/a.png").read_bytes() == Path("cardB/b.png").read_bytes()


def test_a_folder_keeps_its_tree_and_names_what_it_leaves_out(cli):
    for name in ("a.jfif", "b.avif", "c.bmp", "day/a.png", "day/noon/d.gif"):
        save(f"in/{name}", PHOTO)
        save(Path("in/masks", name).with_suffix(".png"), SHADOW)
    Path("in/day/clip.mov").write_text("a film")
    Path("in/day/up").symlink_to("..")
    for _ in range(2):  # The second time, the results are inside the folder too.
        said = cli("remove", "in", "--shadow-mask", "in/masks", "-o", "in/out", "--overwrite").ok().out
        assert tree("in/out") == ["a.jfif", "b.avif", "c.png", "day/a.png", "day/noon/d.png"]
        assert "in/day/clip.mov" in said
    for name in tree("in/out"):
        assert np.array(Image.open(f"in/out/{name}"))[SHADOW].mean() > 1.2 * PHOTO[SHADOW].mean()


def test_an_export_does_not_replace_a_file_unasked(cli):
    Path("model.onnx").write_text("precious")
    cli("export", "-o", "model.onnx").refused("already exists", "--overwrite")
