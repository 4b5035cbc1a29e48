"""The editor's server, without a browser."""

import base64
import io
import os
import signal
import socket
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest
import pyvips
from helpers import ground, save, start
from PIL import Image
from starlette.testclient import TestClient

from pacsrnet import Add, AllShadows, Dot, InputError, Keep, Line, ShadowDot, ShadowMask, ShadowRemover, Subtract
from pacsrnet.demo import app
from pacsrnet.demo.editor import as_prompts
from pacsrnet.models.weights import SHIPPED
from pacsrnet.pictures.decoding import mask_of, read_photo


def client_of(remover):
    return TestClient(app.build_app(remover, [], ThreadPoolExecutor(1)), "http://127.0.0.1:7860")


@pytest.fixture
def client(remover):
    with client_of(remover) as opened:
        yield opened


def upload(client, name="photo.png", **options):
    return client.post("/api/photos", params={"name": name}, content=save("a.png", ground(0)).read_bytes(), **options)


def stroke(tool, start, end):
    return {"tool": tool, "points": [[start, 20], [end, 20]], "radius": 3}


def test_steps_become_prompts():
    steps = [{"tool": "subject", "points": [[1, 2]]}, {"tool": "subject", "points": [[1, 2], [3, 4]]}]
    steps += [{"tool": "all"}, {"tool": "shadow", "points": [[5, 6]]}]
    assert as_prompts(steps, 40, 100) == [Dot(1, 2), Line([(1, 2), (3, 4)]), AllShadows(), ShadowDot(5, 6)]
    steps = [{"tool": "add", "points": [[7, 8]]}, {"tool": "subtract", "points": [[9, 10]]}]
    assert as_prompts(steps, 40, 100) == [Add(7, 8), Subtract(9, 10)]


def test_a_stroke_that_extends_the_last_joins_it_and_one_over_it_or_apart_does_not():
    strokes = [
        ("brush", 10, 30),
        ("brush", 28, 50),
        ("brush", 20, 25),
        ("brush", 80, 90),
        ("keep", 5, 9),
        ("keep", 60, 70),
    ]
    prompts = as_prompts([stroke(*each) for each in strokes], 40, 100)
    assert [type(prompt) for prompt in prompts] == [ShadowMask, ShadowMask, ShadowMask, Keep]
    assert [np.flatnonzero(each.mask[20])[[0, -1]].tolist() for each in prompts] == [
        [7, 53],
        [17, 28],
        [77, 93],
        [2, 73],
    ]


@pytest.mark.parametrize("step", [{}, 3, {"tool": "wand", "points": [[1, 1]], "radius": 1}, stroke("brush", 1, 1e30)])
def test_an_unknown_step_is_refused(step):
    with pytest.raises(InputError, match="does not know"):
        as_prompts([step], 40, 100)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://example.com"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"host": "a.example"},
    ],
)
def test_requests_from_other_sites_are_refused(client, headers):
    assert upload(client, headers={"origin": "http://127.0.0.1:7860"}).status_code == 200
    assert upload(client, headers=headers).status_code in (400, 403)
    assert client.get("/api/abilities", headers=headers).status_code in (400, 403)


@pytest.mark.parametrize("tool", ["keep", "brush"])
@pytest.mark.parametrize(
    ("corners", "radius"),
    [
        ([(0.5, 0.5)], 0.001),
        ([(0, 0), (0, 1)], 0.5),
        ([(0, 0), (0, 1)], 0.9),
        ([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], 0.2),
        ([(0.5, 0.5)], 2),
    ],
    ids=["a speck", "half", "most", "all but a box", "everything"],
)
def test_an_exported_brush_mask_is_read_as_it_was_painted(client, tool, corners, radius):
    photo = upload(client).json()
    height, width = photo["height"], photo["width"]
    steps = [{"tool": tool, "points": [[x * width, y * height] for x, y in corners], "radius": radius * width}]
    answer = client.post(f"/api/photos/{photo['id']}/download", json={"steps": steps, "what": "brushes"})
    exported = zipfile.ZipFile(io.BytesIO(answer.content)).read("photo-brush-1.png")
    [painted] = as_prompts(steps, height, width)
    assert np.array_equal(mask_of(read_photo(ground(0)), exported, "The mask", shadow=tool == "brush")[0], painted.mask)


@pytest.mark.parametrize("bands", [2, 4], ids=["grey", "colour"])
@pytest.mark.parametrize("full", [255, 65535])
def test_a_half_transparent_photo_and_its_patch_are_sent_on_white(client, bands, full):
    def sent(png):
        return np.array(Image.open(io.BytesIO(png)).convert("RGBA")).astype(int)

    pixels = np.full((64, 80, bands), 0.8 * full)
    pixels[20:40, 20:60], pixels[..., -1] = 0.4 * full, 0.6 * full
    space = {(2, 255): "b-w", (4, 255): "srgb", (2, 65535): "grey16", (4, 65535): "rgb16"}[bands, full]
    file = pyvips.Image.new_from_array(pixels.astype(np.min_scalar_type(full)), interpretation=space).pngsave_buffer()
    photo = f"/api/photos/{client.post('/api/photos', content=file).json()['id']}"
    assert sent(client.get(f"{photo}/original").content)[30, 40] == pytest.approx([163, 163, 163, 255], abs=1)
    steps = {"steps": [{"tool": "brush", "points": [[28, 30], [52, 30]], "radius": 14}]}
    patch = client.post(f"{photo}/result", json=steps).json()["patch"]
    saved = sent(client.post(f"{photo}/download", json=steps).content)[30, 40, :3]
    shown = sent(base64.b64decode(patch["url"].split(",")[1]))[30 - patch["y"], 40 - patch["x"]]
    assert saved.min() > 150 and shown == pytest.approx([*(0.6 * saved + 0.4 * 255), 255], abs=2)


def test_requests_are_bounded(client):
    assert upload(client, headers={"content-length": str(500 * 10**6 + 1)}).status_code == 413
    undeclared = iter([b" " * 10**6] * 5)
    assert client.post(f"/api/photos/{upload(client).json()['id']}/result", content=undeclared).status_code == 413


@pytest.mark.parametrize("limit", [("MOST_PHOTOS", 2), ("MOST_PIXELS", 2 * 32 * 40)])
def test_the_photo_used_longest_ago_is_let_go(client, monkeypatch, limit):
    def held(photo):
        return client.get(f"/api/photos/{photo}/original").status_code == 200

    monkeypatch.setattr(app, *limit)
    first, second = (upload(client).json()["id"] for _ in range(2))
    assert held(first)
    third = upload(client).json()["id"]
    assert [held(photo) for photo in (first, second, third)] == [True, False, True]


def test_weights_that_take_only_masks_get_the_brushes(remover):
    removal_only = ShadowRemover(replace(remover.weights, usage=replace(remover.weights.usage, prompts=[])))
    assert client_of(removal_only).get("/api/abilities").json()["tools"] == ["brush", "keep"]


def test_a_port_in_use_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("demo", "--no-browser", "--port", taken.getsockname()[1]).refused("is in use", "--port")


@pytest.mark.slow
def test_the_command_serves_this_machine_alone_and_leaves_no_files(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    words = ["demo", "--no-browser", "--no-segmenter", "--weights", SHIPPED]
    server = start(*words, stdout=subprocess.PIPE, text=True, cwd=scratch, env=os.environ | {"TMPDIR": str(scratch)})
    try:
        address = next(word for line in server.stdout for word in line.split() if "http" in word).rstrip(".")
        assert address.startswith("http://127.0.0.1:")
        if (sockets := Path("/proc/net/tcp")).exists():
            assert f"0100007F:{int(address.split(':')[-1]):04X} 00000000:0000 0A" in sockets.read_text()
        with httpx.Client(base_url=address, trust_env=False, timeout=300) as client:
            photo = upload(client, "-my photo.png").json()["id"]
            shown = client.post(f"/api/photos/{photo}/result", json={"steps": [{"tool": "all"}]}).json()
        options = f"--weights {SHIPPED} --no-segmenter"
        assert shown["command"] == f"pacsrnet remove './-my photo.png' --all {options} -o 'my photo-relit.png'"
    finally:
        server.send_signal(signal.SIGTERM)
        server.communicate()
    assert server.returncode == 0 and not [path for path in scratch.rglob("*") if path.is_file()]
