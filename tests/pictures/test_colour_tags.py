"""Photos whose colour space is only tagged: HDR and wide gamuts."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import pyvips
from helpers import ROOT
from PIL import Image

from pacsrnet.pictures.decoding import read_photo

FILES = ROOT / "tests/files"
SCENE = pyvips.Image.new_from_file(FILES / "scene.png").numpy()


def error_as_shown(content):
    """Each colour's mean distance from the scene in levels, in a viewer that follows ICC profiles."""
    image = pyvips.Image.new_from_buffer(content, "")
    shown = image.icc_transform("srgb", embedded=True, input_profile="srgb", depth=8).numpy()
    blocks = (shown.astype(float) - SCENE).reshape(90, 4, 120, 4, 3).mean(axis=(1, 3))  # Without the codec's noise.
    return np.abs(blocks).mean(axis=(0, 1)).max()


def tagged_png(levels, primaries, transfer):
    png, chunk = (
        pyvips.Image.new_from_array(
            levels, interpretation="rgb16" if levels.shape[2] > 2 else "grey16"
        ).pngsave_buffer(),
        b"cICP" + bytes([primaries, transfer, 0, 1]),
    )
    return png[:33] + struct.pack(">I", 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]


def pq(nits):
    """SMPTE ST 2084."""
    power = (np.asarray(nits) / 10000) ** 0.1593017578125
    return np.uint16(np.rint(65535 * ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375))


@pytest.mark.parametrize("output", ["out.png", "out.jpg"])
@pytest.mark.parametrize("name", ["scene-pq.heic", "scene-hlg.heic", "scene-pq.png", "scene-p3.heic"])
def test_a_tagged_photo_comes_out_looking_like_the_scene(cli, name, output):
    cli("remove", FILES / name, "--shadow-mask", FILES / "scene-shadow.png", "--strength", "0", "-o", output).ok()
    assert error_as_shown(Path(output).read_bytes()) < 1


def test_an_hdr_avif_is_read_as_a_png_of_the_same_levels():
    Image.open(FILES / "scene-pq.png").save(file := io.BytesIO(), "AVIF", quality=95, speed=10, subsampling="4:4:4")
    avif = file.getvalue()
    at = avif.index(b"colrnclx") + 8
    photo = read_photo(avif[:at] + struct.pack(">HH", 9, 16) + avif[at + 4 :])
    png = read_photo(tagged_png(np.array(Image.open(file)) * np.uint16(257), 9, 16))
    assert np.abs(photo.pixels - png.pixels / 257).mean() < 1


@pytest.mark.parametrize("colours", [1, 3])
def test_highlights_beyond_white_stay_apart_while_midtones_and_alpha_stay(colours):
    steps = np.kron(pq([[0, 0.18 * 203, 203, 400, 1000]]), np.ones((16, 16), np.uint16))
    photo = read_photo(tagged_png(np.dstack([steps] * colours + [np.full_like(steps, 1234)]), 9, 16))
    black, grey, white, bright, peak = photo.pixels[8, 8::16, 1] / 257
    assert (black, round(grey), round(peak)) == (0, 118, 255) and 215 < white < bright - 10 < peak - 20
    assert (photo.alpha == 1234).all()


@pytest.mark.parametrize("primaries", [1, 2, 12])
def test_srgb_and_p3_keep_their_pixels(primaries):
    levels = SCENE * np.uint16(257)
    assert np.array_equal(read_photo(tagged_png(levels, primaries, 13)).pixels, levels)
