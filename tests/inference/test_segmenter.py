"""Fetching and loading the segmenter. The hub and the proxies are on this machine, and only copies are damaged."""

import hashlib
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import torch
from helpers import ground, save
from huggingface_hub import constants
from safetensors.torch import save_file

from pacsrnet import Dot, InputError, ShadowRemover
from pacsrnet.inference.locate.segmenter import NAME

pytestmark = pytest.mark.slow

FILES = ("config.json", "model.safetensors")
CACHED = Path("cache", f"models--{NAME.replace('/', '--')}")


@pytest.fixture(scope="module")
def originals():
    assert ShadowRemover.from_pretrained().segmenter.model
    return {file: Path(huggingface_hub.try_to_load_from_cache(NAME, file)) for file in FILES}


@pytest.fixture
def hub(originals, monkeypatch, tmp_path):
    """A hub that has the segmenter alone, with an empty cache and no proxy. As a proxy, it refuses."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = originals.get(self.path.removeprefix(f"/{NAME}/resolve/main/"))
            content = file.read_bytes() if file else b""
            self.send_response(200 if file else 407 if self.path.startswith("http") else 404)
            headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": "a" * 40}
            for name, value in (headers if file else {"X-Error-Code": "RepoNotFound"}).items():
                if not self.path.startswith("http"):
                    self.send_header(name, value)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        huggingface_hub.close_session()
        yield address
        huggingface_hub.close_session()
        server.shutdown()
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.fixture
def remove(cli):
    return lambda: cli("remove", save("in.png", ground(0)), "--dot=5,5", "-o", "out.png")


def load(segmenter=True):
    assert ShadowRemover.from_pretrained(segmenter=segmenter).segmenter.model


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.safetensors", lambda file: os.truncate(file, 10**8)),
        ("model.safetensors", lambda file: os.truncate(file, 0)),
        ("config.json", lambda file: os.truncate(file, 100)),
    ],
)
def test_a_damaged_download_is_refused_with_a_way_out_that_works(hub, remove, file, damage):
    load()
    damage(next(CACHED.glob(f"snapshots/*/{file}")))
    remove().refused("cannot be loaded", f"Delete the folder {CACHED.absolute()},", "--no-segmenter")
    shutil.rmtree(CACHED)
    load()


@pytest.mark.parametrize(
    "damage", [lambda file: os.truncate(file, 10**6), Path.unlink, lambda file: save_file({"a": torch.ones(1)}, file)]
)
def test_a_folder_without_a_whole_model_is_refused_and_no_download_is_blamed(hub, originals, damage):
    Path("mine").mkdir()
    for file, original in originals.items():
        shutil.copyfile(original, Path("mine", file))
    damage(Path("mine/model.safetensors"))
    with pytest.raises(InputError, match=r"(?s)mine cannot be loaded.*Put a SAM 2 model's"):
        ShadowRemover.from_pretrained(segmenter="mine").predict(ground(0), Dot(5, 5))


@pytest.mark.parametrize("name", ["./no/such/folder", "nobody/nothing"])
def test_a_wrong_name_is_called_that(hub, name):
    with pytest.raises(InputError, match="neither a folder nor a model"):
        load(name)


@pytest.mark.parametrize("scheme", ["socks5", "socks4", "socks"])
def test_a_proxy_that_fails_is_named_without_its_password(hub, remove, monkeypatch, closed_port, scheme):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter2@127.0.0.1:{closed_port}")
    outcome = remove()
    outcome.refused("the proxy in ALL_PROXY", "socks", "--no-segmenter")
    assert "hunter2" not in outcome.out + outcome.err and "local" not in outcome.err


def test_a_proxy_that_refuses_is_named_with_its_answer(hub, remove, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", hub)
    remove().refused("407", "the proxy in HTTP_PROXY")


def test_once_downloaded_it_needs_no_proxy(hub, remove, monkeypatch, closed_port):
    load()
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{closed_port}")
    huggingface_hub.close_session()
    remove().ok()


def test_a_cache_that_cannot_be_written_is_named(hub, remove):
    Path("cache").write_text("not a folder")
    remove().refused(f"Make {Path('cache').absolute()} writable", "HF_HUB_CACHE")
