import os
import shutil
import tempfile

# Before torch and W&B load, and for every process that a test starts: one thread each, no login, no shared cache.
_HOME = tempfile.TemporaryDirectory(prefix="pacsrnet-tests-")
os.environ |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "NETRC": f"{_HOME.name}/netrc"}
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # noqa: PTH111
os.environ["XDG_CACHE_HOME"] = _HOME.name
for _name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_"))]:
    del os.environ[_name]
os.environ["WANDB_CONFIG_DIR"] = _HOME.name

import pytest  # noqa: E402
from helpers import Outcome  # noqa: E402
from hypothesis import settings  # noqa: E402

from pacsrnet import ShadowRemover  # noqa: E402
from pacsrnet.cli import main  # noqa: E402
from pacsrnet.data.scenes.split import SceneSplit  # noqa: E402

SCENE = 23

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    for item in items:
        missing = [name for mark in item.iter_markers("needs") for name in mark.args if not shutil.which(name)]
        if missing and not (os.environ.get("CI") and config.getoption("--slow")):
            item.add_marker(pytest.mark.skip(f"there is no {missing[0]} on this machine"))
        elif item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip("slow: `make test-slow` runs it"))


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process."""

    def run(*words):
        capfd.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished run on the built-in scenes, with W&B offline. Tests must not change it."""
    folder = tmp_path_factory.mktemp("smoke") / "run"
    assert main(["train", "full", "--recipe", "smoke", "--run-dir", str(folder), "wandb.group=trial"]) == 0
    return folder


@pytest.fixture
def browser_page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()


@pytest.fixture(scope="session")
def remover():
    """The shipped weights, without the segmenter, which is a download."""
    return ShadowRemover.from_pretrained(segmenter=False)


@pytest.fixture(scope="session")
def scene():
    """A held-out scene with two plain subjects: its sample about each, and about both."""
    rendered, subjects = SceneSplit("export", 1, 320).scene(SCENE)
    return [rendered.sample(chosen) for chosen in (subjects[:1], subjects[1:2], subjects[:2])]
