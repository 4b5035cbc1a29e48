"""Pictures as people have them, through `pacsrnet remove`."""

import base64
import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pi_heif
import pytest
import pyvips
from helpers import ROOT, box, ground, save, shaded
from PIL import Image, ImageCms, PngImagePlugin

from pacsrnet import InputError, ShadowMask

SHAPE = (96, 128)
SHADOW = box(20, 30, 60, 60, *SHAPE)
FAR = ~box(8, 18, 72, 72, *SHAPE)
PHOTO = shaded(ground(3, *SHAPE) // 8 + 150, SHADOW)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmp:Rating="5" tiff:Orientation="6">{}</rdf:Description>'
    "</rdf:RDF></x:xmpmeta>"
)


@pytest.fixture
def remove(cli):
    save("mask.png", SHADOW)
    return lambda source, output, *more: cli("remove", source, "--shadow-mask", "mask.png", "-o", output, *more)


def assert_shadow_gone_and_rest_identical(before, after):
    assert after.shape == before.shape and after.dtype == before.dtype
    assert np.array_equal(after[FAR], before[FAR])
    assert after[SHADOW].mean() > 1.2 * before[SHADOW].mean()


def vips(path):
    return pyvips.Image.new_from_buffer(Path(path).read_bytes(), "")


@pytest.mark.parametrize("output", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("source", [".jpg", ".PNG", ".webp", ".tiff"])
def test_lossless_outputs_keep_far_pixels_and_the_profile(remove, source, output):
    remove(save(f"in[1]{source}", PHOTO, icc_profile=PROFILE), f"out{output}").ok()
    assert_shadow_gone_and_rest_identical(vips(f"in[1]{source}").numpy(), np.array(Image.open(f"out{output}")))
    assert Image.open(f"out{output}").info["icc_profile"] == PROFILE


@pytest.mark.parametrize(("mode", "kept"), [("L", "L"), ("LA", "LA"), ("RGBA", "RGBA"), ("P", "RGB")])
def test_grey_palette_and_alpha(remove, mode, kept):
    picture = Image.fromarray(PHOTO).quantize() if mode == "P" else Image.fromarray(PHOTO).convert(mode)
    if "A" in mode:
        picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    picture.save("in.png")
    remove("in.png", "out.png").ok()
    remove("in.png", "out.jpg").ok()
    assert_shadow_gone_and_rest_identical(np.array(picture.convert(kept)), np.array(Image.open("out.png")))
    if "A" in mode:
        assert np.array_equal(Image.open("out.png").getchannel("A"), picture.getchannel("A"))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("space", ["rgb16", "grey16"])
def test_sixteen_bits_survive(remove, suffix, space):
    deep = PHOTO.astype(np.uint16) * 256 + np.random.default_rng(0).integers(256, size=PHOTO.shape, dtype=np.uint16)
    deep = deep if space == "rgb16" else deep[..., 0]
    pyvips.Image.new_from_array(deep, interpretation=space).write_to_file(f"in{suffix}")
    remove(f"in{suffix}", f"out{suffix}").ok()
    remove(f"in{suffix}", "out.jpg").ok()
    assert_shadow_gone_and_rest_identical(deep, vips(f"out{suffix}").numpy())
    assert np.abs(np.array(Image.open("out.jpg"))[FAR] - deep[FAR] / 257).mean() < 2


@pytest.mark.parametrize("profiled", [True, False])
def test_cmyk_stays_cmyk_where_the_format_allows(remove, profiled):
    inks = pyvips.Image.new_from_array(PHOTO, interpretation="srgb").icc_transform("cmyk", input_profile="srgb")
    inks.write_to_file("in.tif", keep="icc" if profiled else "none")
    for output in ("out.tif", "out.png", "out.jpg"):
        remove("in.tif", output).ok()
    before, after = inks.numpy(), vips("out.tif").numpy()
    assert np.array_equal(after[FAR], before[FAR]) and after[SHADOW].mean() < 0.8 * before[SHADOW].mean()
    assert np.abs(np.array(Image.open("out.png")).astype(int) - PHOTO)[FAR].mean() < 6
    assert Image.open("out.jpg").mode == "CMYK"


@pytest.mark.parametrize(
    ("orientation", "turn"), [(3, Image.ROTATE_180), (6, Image.ROTATE_90), (8, Image.ROTATE_270), (5, Image.TRANSPOSE)]
)
def test_a_rotated_photo_gives_the_result_of_its_upright_copy(remove, remover, orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PHOTO).transpose(turn).save("turned.png", exif=exif)
    remove("turned.png", "a.png").ok()
    remove(save("upright.png", PHOTO), "b.png").ok()
    assert (
        np.array_equal(Image.open("a.png"), Image.open("b.png")) and Image.open("a.png").getexif().get(0x0112, 1) == 1
    )
    assert np.array_equal(remover.predict(Image.open("turned.png"), ShadowMask(SHADOW)).image, Image.open("b.png"))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_exif_survives_without_its_thumbnail(remove, suffix):
    thumbnail = io.BytesIO()
    Image.fromarray(PHOTO[::4, ::4]).save(thumbnail, "JPEG")
    image = pyvips.Image.new_from_array(PHOTO, interpretation="srgb").copy()
    image.set_type(pyvips.GValue.gstr_type, "exif-ifd0-Model", "Pinhole")
    image.set_type(pyvips.GValue.blob_type, "jpeg-thumbnail-data", thumbnail.getvalue())
    image.write_to_file("in.jpg")
    assert thumbnail.getvalue() in Path("in.jpg").read_bytes()
    remove("in.jpg", f"out{suffix}").ok()
    assert Image.open(f"out{suffix}").getexif()[0x0110] == "Pinhole"
    assert thumbnail.getvalue()[-200:] not in Path(f"out{suffix}").read_bytes()


@pytest.mark.parametrize("name", ["rotated.heic", "ten-bit.heic"])
def test_heic_is_read_upright_with_its_metadata(remove, name):
    """The files hold PHOTO. The first is stored sideways, as an iPhone held upright stores it."""
    remove(ROOT / "tests/files" / name, "out.png").ok()
    result = vips("out.png")
    pixels = result.numpy() / (257 if name == "ten-bit.heic" else 1)
    assert np.abs(pixels - PHOTO)[FAR].mean() < 3 and pixels[SHADOW].mean() > 1.2 * PHOTO[SHADOW].mean()
    assert result.get("exif-ifd0-Model").startswith("Pinhole") and result.get("orientation") == 1
    assert "icc-profile-data" in result.get_fields()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".heic", ".avif", ".bmp"])
def test_a_truncated_file_is_refused(remove, suffix):
    whole = ROOT / "tests/files/rotated.heic" if suffix == ".heic" else save(f"whole{suffix}", PHOTO)
    Path(f"cut{suffix}").write_bytes(whole.read_bytes()[: whole.stat().st_size * 9 // 10])
    remove(f"cut{suffix}", "out.png").refused(f"cut{suffix} is truncated or damaged")
    assert not Path("out.png").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.jpg", b"", "is an empty file."),
        ("in.jpg", b"hello", "is not a picture that pacsrnet reads."),
        ("in.jpg", b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', "is not a picture that"),
        ("in.NEF", b"II*\0", "is a camera's raw file."),
    ],
)
def test_a_file_that_is_no_photo_is_refused_with_the_cause(remove, name, content, cause):
    Path(name).write_bytes(content)
    (outcome := remove(name, "out.png")).refused(f"{name} {cause}")
    assert "vips" not in outcome.err.lower()


def test_a_picture_too_long_for_its_format_is_refused_with_the_cause(cli):
    strip = save("in.png", np.zeros((1, 17000, 3), np.uint8))
    cli("remove", strip, "--all", "-o", "out.webp").refused("at most 16383 pixels a side")


def test_an_oversized_picture_is_refused_from_its_header(remove):
    data = bytearray(save("small.png", PHOTO).read_bytes())
    data[16:24] = struct.pack(">II", 20000, 6001)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("huge.png").write_bytes(data)
    remove("huge.png", "out.png").refused("20000x6001, over the limit of 120 megapixels")


def test_a_twelve_megapixel_heic_is_read_whole(remover):
    path = ROOT / "tests/files/12-megapixels.heic"
    expected = np.array(pi_heif.open_heif(path).to_pillow())
    assert expected.shape == (3024, 4032, 3) and expected.std() > 10
    assert np.array_equal(remover.open(path).photo.pixels, expected)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_no_preview_keeps_the_shadow(remover, suffix):
    Image.fromarray(PHOTO).save(file := io.BytesIO(), "JPEG")
    preview, exif = file.getvalue(), Image.Exif()
    exif.get_ifd(0x8769)[0x927C] = b"Maker" + preview
    xmp = XMP.format(f"<xmp:Thumbnails>{base64.b64encode(preview).decode()}</xmp:Thumbnails>").encode()
    resource = b"Photoshop 3.0\0" + b"8BIM\x04\x0c\0\0" + struct.pack(">I", len(preview)) + preview
    save("in.jpg", PHOTO, exif=exif, xmp=xmp, extra=b"\xff\xed" + struct.pack(">H", len(resource) + 2) + resource)
    assert Path("in.jpg").read_bytes().count(preview) == 2
    remover.predict("in.jpg", ShadowMask(SHADOW)).save(f"out{suffix}")
    written = vips(f"out{suffix}")
    assert preview[-200:] not in Path(f"out{suffix}").read_bytes() and b"Thumbnails" not in written.get("xmp-data")


def test_credit_survives_in_any_script_but_a_stale_orientation_does_not(remove):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "José 影".encode()
    exif.get_ifd(0x8825)[1] = "N"
    xmp = XMP.format("<dc:rights>© José</dc:rights>").encode()
    Image.fromarray(PHOTO).transpose(Image.ROTATE_90).save("in.jpg", exif=exif, xmp=xmp, dpi=(300, 300))
    remove("in.jpg", "out.jpg").ok()
    written = Image.open("out.jpg")
    assert written.getexif()[0x0112] == 1 and written.getexif().get_ifd(0x8825)[1] == "N"
    assert "José 影".encode() in written.info["exif"] and written.info["dpi"] == (300, 300)
    xmp = written.info["xmp"].decode()
    assert "© José" in xmp and 'xmp:Rating="5"' in xmp and "Orientation" not in xmp


def test_png_text_is_kept_intact_or_dropped(remove):
    kept, text = {"Title": "héllo 影", "Author": "José"}, PngImagePlugin.PngInfo()
    for key, value in (kept | {"preview": "data:image/png;base64,"}).items():
        text.add_text(key, value)
    remove(save("in.png", PHOTO, pnginfo=text), "out.png").ok()
    assert Image.open("out.png").text == kept


def test_bytes_files_and_pil_images_give_what_the_path_gives(remover):
    path, mask = save("in.png", PHOTO, icc_profile=PROFILE), save("mask.png", SHADOW)
    expected = remover.predict(path, ShadowMask(mask)).image
    for index, given in enumerate([Path.read_bytes, lambda file: io.BytesIO(file.read_bytes()), Image.open]):
        remover.predict(given(path), ShadowMask(given(mask))).save(f"{index}.png")
        written = Image.open(f"{index}.png")
        assert np.array_equal(written, expected) and written.info["icc_profile"] == PROFILE
    with path.open() as text, pytest.raises(InputError, match=r'in.png is open as text. Open it with "rb"'):
        remover.open(text)
    with pytest.raises(InputError, match="must be a path, bytes, a file, a PIL image or an array, not NoneType"):
        remover.open(None)


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif"])
def test_a_lower_quality_gives_a_smaller_file(cli, suffix):
    words = ["remove", ROOT / "tests/files/scene.jpg", "--shadow-mask", ROOT / "tests/files/scene-shadow.png"]
    cli(*words, "-o", f"best{suffix}").ok()
    cli(*words, "-o", f"small{suffix}", "--quality", 40).ok()
    assert Path(f"small{suffix}").stat().st_size < Path(f"best{suffix}").stat().st_size / 2
    cli(*words, "-o", "out.jpg", "--quality", 101).refused("from 1 to 100")


def test_the_device_can_be_named(remove):
    remove(save("in.png", PHOTO), "out.png", "--device", "cpu").ok()
    remove("in.png", "other.png", "--device", "abacus").refused("abacus")


def test_an_everyday_mask_gives_the_clean_masks_file(cli, remove):
    remove(save("in.png", PHOTO), "clean.png").ok()
    painted = np.where(SHADOW[..., None], np.uint8([255, 0, 0]), PHOTO)
    for index, mask in enumerate([~SHADOW, painted, np.dstack([PHOTO, ~SHADOW * np.uint8(255)])]):
        cli("remove", "in.png", "--shadow-mask", save(f"mask{index}.png", mask), "-o", f"{index}.png").ok()
        assert Path(f"{index}.png").read_bytes() == Path("clean.png").read_bytes()
