"""The editor in Chromium, and where marked in Firefox too. The tests share one of each, and one server."""

import io
import mimetypes
import re
import shlex
import shutil
import socket
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
import uvicorn
from helpers import ROOT, save
from PIL import Image
from playwright.sync_api import Error, expect, sync_playwright

from pacsrnet import AllShadows, Dot, Keep, ShadowDot, ShadowMask, ShadowRemover
from pacsrnet.demo import app
from pacsrnet.inference.locate import segmenter
from pacsrnet.inference.result import NoticeKind

pytestmark = [pytest.mark.slow, pytest.mark.needs("chromium")]

PHOTO = np.array(Image.open(app.STATIC / "example.jpg").resize((480, 320), Image.LANCZOS))
VASE, BALL, BALL_SHADOW, CONE = (85, 105), (190, 225), (262, 270), (302, 90)
ALONG_SHADOW = [(245, 268), (290, 272)]
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 720}
SCREENSHOT_STYLE = "sha256-YjaKGiklmzC6wjXA513HAMmzus8VE61XCOT+SmwNZWA="
"""Of `body {}`, which Playwright adds to Firefox's page for a screenshot, and which the page's policy refuses."""
TORCH = ThreadPoolExecutor(1)
expect.set_options(timeout=60_000)
in_both = pytest.mark.parametrize(
    "engine", ["chromium", pytest.param("firefox", marks=pytest.mark.needs("firefox-esr"))]
)


@contextmanager
def serving(remover, port=0):
    options = [] if remover.segmenter else ["--no-segmenter"]
    server = uvicorn.Server(uvicorn.Config(app.build_app(remover, options, TORCH), log_level="warning"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@contextmanager
def restartable(remover):
    """Gives the server's address, and a context in which it is down. It comes back with nothing in memory."""
    with ExitStack() as running:
        address = running.enter_context(serving(remover))

        @contextmanager
        def down():
            running.close()
            yield
            running.enter_context(serving(remover, int(address.split(":")[-1])))

        yield address, down


@contextmanager
def slow_network():
    """The server's work waits until the block ends."""
    TORCH.submit((done := threading.Event()).wait)
    try:
        yield
    finally:
        done.set()


class Tab:
    def __init__(self, page, downloads=None):
        self.downloads = downloads
        self.page, self.status = page, page.locator("#status")
        self.asked, self.agrees = [], False
        page.on("dialog", self._answer)

    def _answer(self, dialog):
        self.asked.append(dialog.message)
        dialog.accept() if self.agrees else dialog.dismiss()

    def __getitem__(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def idle(self):
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")
        return self

    def open(self, photo=PHOTO):
        self.page.set_input_files("#file", photo if isinstance(photo, Path) else save("my photo.png", photo))
        return self.idle()

    def receive(self, how, path):
        """Hands the page a file as the chooser, a paste or a drop does."""
        if how == "open":
            return self.open(path)
        script = """([how, name, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], name));
            dispatchEvent(how === "paste" ? new ClipboardEvent(how, { clipboardData: data })
                : new DragEvent(how, { dataTransfer: data }));
        }"""
        self.page.evaluate(script, [how, path.name, list(path.read_bytes())])
        return self.idle()

    def reload(self):
        self.page.reload()
        return self.idle()

    def box(self, selector="#original"):
        return self.page.locator(selector).bounding_box()

    def at(self, x, y):
        box = self.box()
        scale = box["width"] / self.page.evaluate("original.naturalWidth")
        return box["x"] + (x + 0.5) * scale, box["y"] + (y + 0.5) * scale

    def use(self, tool, first, *rest):
        self[tool].click()
        self.page.mouse.move(*self.at(*first))
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*self.at(*point))
        self.page.mouse.up()
        return self

    def flags(self):
        """The prompts in the command that the page shows."""
        return [word for word in self.command()[2:-2] if word != "--no-segmenter"]

    def command(self):
        return shlex.split(self.idle().page.locator("#command").text_content())[1:]

    def outlined(self, point):
        return self.page.evaluate("([x, y]) => outline.isPointInFill(new DOMPoint(x, y))", point)

    def points_at(self, point):
        box = self.box("#pin circle")
        return (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) == pytest.approx(self.at(*point), abs=2)

    def download(self, what="picture"):
        if what != "picture":
            self["Command" if what == "brushes" else "Other downloads"].click()
        if self.downloads:
            return self._downloaded_by_firefox(what)
        with self.page.expect_download() as download:
            self.page.click(f"[data-download='{what}']")
        return download.value

    def _downloaded_by_firefox(self, what):
        """Playwright is not told of it. An empty file holds the name until the content is whole."""
        self.page.click(f"[data-download='{what}']")
        deadline = time.monotonic() + 60
        while not (
            len(files := list(self.downloads.iterdir())) == 1 and files[0].suffix != ".part" and files[0].stat().st_size
        ):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        file = Path(shutil.move(files[0], "downloaded"))
        return SimpleNamespace(suggested_filename=files[0].name, path=lambda: file)

    def pixels(self, what="picture"):
        return np.array(Image.open(self.download(what).path()))

    def seen(self):
        shot = self.page.screenshot(clip=self.box())
        return np.array(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)

    def on_screen(self, selector):
        expect(self.page.locator(selector)).to_be_in_viewport(ratio=0.99)


@pytest.fixture(scope="module")
def address(remover):
    with serving(remover) as served:
        yield served


@pytest.fixture(scope="module")
def segmenting():
    """A remover with the segmenter. Reading a photo is its slow part, so each is read once."""
    read, done = segmenter.Segmenter.read, {}

    def once(self, pixels):
        if (key := pixels.tobytes()) not in done:
            done[key] = read(self, pixels)
        return done[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segmenter.Segmenter, "read", once)
        yield ShadowRemover.from_pretrained()


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("firefox")


@pytest.fixture(scope="module")
def launch(downloads):
    with sync_playwright() as playwright, ExitStack() as running:

        @cache
        def launched(engine):
            if engine == "chromium":
                quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
                return running.enter_context(
                    playwright.chromium.launch(executable_path=shutil.which(engine), args=quiet)
                )
            # This channel drives a stock Firefox, through WebDriver BiDi.
            firefox = playwright.firefox.launch(
                channel="moz-firefox", executable_path=shutil.which("firefox-esr"), downloads_path=downloads
            )
            try:
                running.enter_context(firefox).new_context().close()
            except Error as error:
                if "unknown command" not in error.message:
                    raise
                return None
            return firefox

        yield launched


@pytest.fixture
def engine():
    return "chromium"


@pytest.fixture
def browser(launch, engine):
    return launch(engine) or pytest.skip(f"Playwright {version('playwright')} needs a newer Firefox; 1.64 does not")


@pytest.fixture
def tabs(browser, engine, address, downloads):
    """Opens tabs, and checks afterwards that no script failed and that nothing came from elsewhere."""
    contexts, errors, urls = [], [], []

    def new(address=address, beside=None, wait=True, **device):
        if beside is None:
            options = {"viewport": LAPTOP, "reduced_motion": "reduce"} | device
            clipboard = ["clipboard-read", "clipboard-write"] if engine == "chromium" else None
            contexts.append(browser.new_context(permissions=clipboard, **options))
        page = (beside.page.context if beside else contexts[-1]).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: SCREENSHOT_STYLE in error.message or errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(address)
        tab = Tab(page, downloads if engine == "firefox" else None)
        return tab.idle() if wait else tab

    yield new
    for context in contexts:
        context.close()
    assert not errors and all(url.startswith(("http://127.0.0.1:", "blob:", "data:")) for url in urls)


def test_every_tool_mixes_with_undo_and_redo_and_downloads_what_python_and_the_command_give(tabs, remover, cli):
    tab = tabs().open()
    tab.use("Subject", VASE)["All shadows"].click()
    tab.use("Keep", *ALONG_SHADOW).use("Shadow", BALL_SHADOW).use("Brush", *ALONG_SHADOW)
    tab.use("Subject", CONE, (CONE[0], CONE[1] + 20))
    everything = tab.flags()
    assert everything == [
        *("--dot", "{},{}".format(*VASE), "--all", "--keep", "my photo-brush-1.png"),
        *("--shadow-dot", "{},{}".format(*BALL_SHADOW), "--shadow-mask", "my photo-brush-2.png"),
        *("--line", "{},{},{},{}".format(*CONE, CONE[0], CONE[1] + 20)),
    ]
    for length in (9, 7, 5, 3, 2, 0):
        tab["Undo"].click()
        assert tab.flags() == everything[:length]
    expect(tab.page.locator("#patch")).to_be_hidden()
    for _ in range(5):
        tab["Redo"].click()
    tab.page.fill("#strength", "0.8")

    zipfile.ZipFile(tab.download("brushes").path()).extractall()
    tab["Copy"].click()
    command = tab.page.evaluate("navigator.clipboard.readText()")
    tab["Close"].click()
    picture = tab.download()
    cli(*shlex.split(command)[1:]).ok()
    assert Path("my photo-relit.png").read_bytes() == picture.path().read_bytes()

    kept, brushed = Keep("my photo-brush-1.png"), ShadowMask("my photo-brush-2.png")
    assert np.array(Image.open(kept.mask))[ALONG_SHADOW[0][::-1]].tolist() == [255, 0, 0]
    expected = remover.predict(PHOTO, [Dot(*VASE), AllShadows(), kept, ShadowDot(*BALL_SHADOW), brushed], 0.8)
    assert expected.found and np.array_equal(Image.open(picture.path()), expected.image)
    assert np.array_equal(tab.pixels("mask"), (expected.mask * 255).round())

    tab.use("Keep", VASE)
    expect(tab["Redo"]).to_be_disabled()


def test_the_command_for_keeping_everything_but_a_box_writes_the_same_picture(tabs, cli):
    tab = tabs().open()
    tab["All shadows"].click()
    tab["Keep"].click()
    tab.page.fill("#size", "160")
    steps = tab.use("Keep", (30, 30), (450, 30), (450, 290), (30, 290), (30, 30)).flags()
    picture = tab.pixels()
    changed = (picture != PHOTO).any(axis=2)
    assert changed[80:240, 80:400].any() and not changed[260:].any()
    zipfile.ZipFile(tab.download("brushes").path()).extractall()
    cli("remove", "my photo.png", *steps, "-o", "out.png").ok()
    assert np.array_equal(Image.open("out.png"), picture)


@in_both
def test_the_command_runs_beside_the_downloads_and_leaves_them_alone(tabs, cli):
    tab = tabs().open().use("Shadow", BALL_SHADOW)
    picture = tab.download()
    shutil.copy(picture.path(), picture.suggested_filename)
    cli(*(command := tab.command())).ok()
    assert command[-1] != picture.suggested_filename
    assert Path(command[-1]).read_bytes() == Path(picture.suggested_filename).read_bytes()


@in_both
def test_a_half_transparent_photo_shows_as_its_download_does_on_white(tabs, remover):
    alpha = np.broadcast_to(np.linspace(40, 200, 480).astype(np.uint8)[:, None], (320, 480, 1))
    tab = tabs().open(np.dstack([PHOTO, alpha])).use("Shadow", BALL_SHADOW).idle()
    tab.page.click("#zoom")
    for strength in ("1", "0.5"):
        tab.page.get_by_role("slider", name="Strength, all steps").fill(strength)
        saved = tab.pixels()
        assert np.array_equal(saved[..., 3:], alpha) and not np.array_equal(saved[..., :3], PHOTO)
        assert np.abs(tab.seen() - (255 - (255 - saved[..., :3]) * (alpha / 255))).max() <= 3
    tab["Keep"].click()
    expect(tab.page.get_by_role("slider", name="Brush size")).to_have_attribute("aria-valuetext", "36 px")


def test_the_result_shows_in_place_in_real_pixels_with_strength_and_the_original_on_hold(tabs, remover):
    tab = tabs().open().use("Shadow", BALL_SHADOW).idle()
    tab.page.click("#zoom")
    expect(tab.page.locator("#zoom")).to_have_text("100%")
    session = remover.open(PHOTO)
    assert session.predict(ShadowDot(*BALL_SHADOW)).found
    for strength in (1, 0.5):
        tab.page.fill("#strength", str(strength))
        assert np.abs(tab.seen() - session.predict(ShadowDot(*BALL_SHADOW), strength).image).max() <= 2
    tab.page.hover("#compare")
    tab.page.mouse.down()
    assert np.array_equal(tab.seen(), PHOTO)
    tab.page.mouse.up()
    expect(tab.page.locator("#patch")).to_be_visible()


def test_a_double_click_is_one_step_and_a_download_waits_for_it(tabs, remover):
    tab = tabs().open()
    tab["Shadow"].click()
    with tab.page.expect_download() as download, slow_network():
        tab.page.mouse.dblclick(*tab.at(*BALL_SHADOW))
        expect(tab.status).to_have_text("Working…")
        tab["Download"].click()
    assert tab.flags() == ["--shadow-dot", "{},{}".format(*BALL_SHADOW)]
    assert np.array_equal(Image.open(download.value.path()), remover.predict(PHOTO, ShadowDot(*BALL_SHADOW)).image)


def test_a_new_photo_starts_afresh_and_takes_no_click_while_it_loads(tabs):
    tab, uploads = tabs().open().use("Keep", VASE), []
    tab.page.fill("#strength", "0.5")
    tab.agrees = True
    tab.page.route("**/api/photos?*", lambda route: uploads.append(route))
    tab.page.set_input_files("#file", save("tall.png", PHOTO[:, :180]))
    expect(tab.status).to_have_text("Opening tall.png…")
    tab.page.mouse.click(640, 300)
    tab.page.mouse.down()
    uploads[0].continue_(post_data=Path("tall.png").read_bytes())
    expect(tab.page.locator("#name")).to_contain_text("tall.png")
    tab.page.mouse.up()
    expect(tab.idle()["Undo"]).to_be_disabled()
    expect(tab["Subject"]).to_have_attribute("aria-pressed", "true")
    expect(tab.page.locator("#strength")).to_have_value("1")
    assert tab.box()["width"] / tab.box()["height"] == pytest.approx(9 / 16, abs=0.002)


def test_errors_name_the_users_file_and_cover_nothing(tabs):
    tab = tabs()
    expect(tab.page.locator("#strength")).to_be_disabled()
    Path("broken.jpg").write_text("<b>not a picture")
    tab.open().use("Keep", VASE).open(Path("broken.jpg"))
    expect(tab.status).to_have_text(re.compile("^broken.jpg is not a picture"))
    tab.on_screen("#status")
    tab["Undo"].click(trial=True)
    assert tab.flags()[0] == "--keep"


def test_two_tabs_keep_their_own_work_through_a_reload_and_a_full_server(tabs, monkeypatch):
    first = tabs().open().use("Brush", *ALONG_SHADOW).use("Keep", VASE)
    first["Undo"].click()
    first.page.fill("#strength", "0.5")
    before = first.pixels()
    second = tabs(beside=first).open(save("other.png", PHOTO[:200])).use("Keep", VASE)
    first.page.reload()
    expect(first["Redo"]).to_be_enabled()
    assert np.array_equal(first.pixels(), before) and not np.array_equal(before, PHOTO)

    monkeypatch.setattr(app, "MOST_PHOTOS", 1)
    tabs(beside=first).open()
    assert np.array_equal(second.pixels(), PHOTO[:200])
    first.page.reload()
    assert np.array_equal(first.pixels(), before)


@pytest.mark.parametrize("order", ["reload, restart", "restart, reload"])
@pytest.mark.parametrize("photo", ["own", "example"])
def test_download_and_the_steps_outlast_a_reload_and_a_restart(tabs, remover, order, photo):
    with restartable(remover) as (address, down):
        tab = tabs(address)
        if photo == "own":
            tab.open()
            Path("my photo.png").unlink()
        else:
            tab.page.click("#example")
        tab.idle().use("Brush", *ALONG_SHADOW).use("Keep", VASE)["Undo"].click()
        tab.page.fill("#strength", "0.5")
        steps, before = tab.flags(), tab.pixels()
        for event in order.split(", "):
            if event == "reload":
                tab.reload()
            else:
                with down():
                    pass
        assert tab.flags() == steps
        tab.page.set_default_timeout(20_000)
        assert np.array_equal(tab.pixels(), before)
        expect(tab["Redo"]).to_be_enabled()


@in_both
def test_steps_made_while_the_server_is_down_show_as_soon_as_it_is_back(tabs, remover):
    with restartable(remover) as (address, down):
        tab = tabs(address).open()
        with down():
            tab.use("Shadow", BALL_SHADOW).idle().use("Keep", VASE).idle()
            start = f"pacsrnet demo --no-segmenter --port {address.split(':')[-1]}"
            expect(tab.status).to_have_text(f"The server does not answer. Start it again with: {start}")
        expect(tab.page.locator("#patch")).to_be_visible()
        expect(tab.status).not_to_contain_text("server")
        assert np.array_equal(tab.pixels(), remover.predict(PHOTO, ShadowDot(*BALL_SHADOW)).image)
        assert tab.flags()[::2] == ["--shadow-dot", "--keep"]


def test_a_refusal_undoes_a_new_step_and_never_an_earlier_one(tabs):
    tab = tabs().open().use("Keep", VASE).use("Brush", *ALONG_SHADOW)
    steps = tab.flags()
    tab.page.route("**/result", lambda route: route.fulfill(status=400, body="Not now."))
    expect(tab.use("Keep", CONE).idle().status).to_have_text("Not now.")
    assert tab.flags() == steps and tab["Redo"].is_enabled()
    expect(tab.reload().status).to_have_text("Not now.")
    tab.page.unroute("**/result")
    assert tab.reload().flags() == steps


@pytest.mark.parametrize("how", ["open", "paste", "drop"])
def test_another_picture_takes_the_place_of_steps_only_if_the_user_agrees(tabs, how):
    tab, other = tabs().open(PHOTO[::-1]), save("other.png", PHOTO[:40, :60])
    steps = tab.open().use("Keep", VASE).use("Brush", *ALONG_SHADOW).flags()
    assert tab.receive(how, other).flags() == steps
    assert tab.asked == ["Discard your 2 steps on my photo.png, and open other.png?"]
    assert tab.reload().flags() == steps
    tab.agrees = True
    expect(tab.receive(how, other).page.locator("#name")).to_contain_text("other.png")
    expect(tab["Undo"]).to_be_disabled()


def test_steps_belong_to_the_pixels_even_where_the_browser_keeps_no_photo(tabs, remover):
    with restartable(remover) as (address, down):
        tab = tabs(address)
        tab.page.add_init_script("Cache.prototype.put = () => Promise.reject(new Error('The disk is full.'))")
        tab.reload().open().use("Shadow", BALL_SHADOW)
        steps = tab.flags()

        def lose_the_photo():
            with down():
                pass
            expect(tab.reload().status).to_contain_text("no longer holds")

        lose_the_photo()
        assert tab.open(PHOTO[::-1]).flags() == [] and "another picture of that name" in tab.asked[0]
        assert tab.open(save("renamed.bmp", PHOTO)).flags() == steps
        assert tab.open().flags() == steps and len(tab.asked) == 1
        lose_the_photo()
        tab.agrees = True
        expect(tab.open(PHOTO[::-1]).page.locator("#name")).to_contain_text("my photo.png")
        expect(tab["Undo"]).to_be_disabled()


def test_the_browser_keeps_a_tabs_last_photo_alone_and_nothing_of_it_that_can_be_read(tabs):
    tab = tabs().open(PHOTO[:100]).open()
    script = """async () => {
        const all = await (await caches.open("pacsrnet")).matchAll();
        return Promise.all(all.map(async (each) => [...new Uint8Array(await each.arrayBuffer())]));
    }"""
    [kept] = map(bytes, tab.page.evaluate(script))
    photo = Path("my photo.png").read_bytes()
    assert len(kept) >= len(photo) and not any(photo[at : at + 16] in kept for at in range(0, len(photo) - 16, 1000))


@pytest.mark.parametrize("suffix", [".js", ".css", ".svg", ".html"])
def test_the_page_works_whatever_types_the_system_gives_its_files(tabs, remover, monkeypatch, suffix):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    with serving(remover) as address:
        page = tabs(address, wait=False).page
        page.wait_for_selector("main[aria-busy]", state="attached", timeout=10_000)
        assert page.evaluate("getComputedStyle(document.body).position") == "fixed"
        assert page.evaluate("document.querySelector('h1 img').naturalWidth") > 0
        assert Tab(page).open().use("Keep", VASE).flags()[0] == "--keep"


@pytest.mark.parametrize("missing", ["view.js", "api/abilities", "JavaScript"])
def test_a_page_that_cannot_start_says_so(browser, address, missing):
    with browser.new_context(java_script_enabled=missing != "JavaScript") as context:
        page = context.new_page()
        page.route(f"**/{missing}", lambda route: route.abort())
        page.goto(address)
        expect(page.get_by_text("The editor has not started")).to_be_in_viewport(timeout=10_000)


def test_a_script_that_fails_later_says_so(browser, address):
    with browser.new_context() as context:
        (page := context.new_page()).goto(address)
        tab = Tab(page).idle().open()
        page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('No room.'); }; }")
        tab["Keep"].click()
        expect(tab.status).to_have_text(re.compile("The editor failed: .*No room"), timeout=10_000)


def test_the_keyboard_alone_points_brushes_undoes_and_zooms(tabs):
    tab = tabs().open()
    keyboard, (x, y) = tab.page.keyboard, (240, 160)
    for key in ("z", "2", *["ArrowRight"] * 3, *["ArrowDown"] * 9, "Shift+ArrowDown", "Enter", "4"):
        keyboard.press(key)
    keyboard.down("Enter")
    keyboard.press("ArrowLeft")
    keyboard.up("Enter")
    assert tab.flags()[:3] == ["--shadow-dot", f"{x + 3 * 12},{y + 9 * 12 + 1}", "--keep"]
    keyboard.press("Control+z")
    assert "--keep" not in tab.flags()
    keyboard.press("Control+Shift+Z")
    assert "--keep" in tab.flags()


@in_both
def test_the_photo_has_room_and_every_control_and_notice_is_on_every_screen(tabs):
    tab = tabs().open(np.full((160, 240, 3), 180, np.uint8)).use("Keep", VASE)
    tab["All shadows"].click()
    expect(tab.status).to_contain_text("No shadow was found")
    script = """(selector) => [...document.querySelectorAll(selector)].filter((each) => {
        const { left, top, right, bottom, width, height } = each.getBoundingClientRect();
        const inside = left >= 0 && top >= 0 && right <= innerWidth + 0.5 && bottom <= innerHeight + 0.5;
        return !(inside && each.contains(document.elementFromPoint(left + width / 2, top + height / 2)));
    }).map((each) => each.id || each.textContent)"""
    controls = "#status, header > button, .split button, #bar button, #tools button, .slider > *"
    for width, height, least in [(1280, 800, 850), (390, 720, 360), (320, 568, 290), (568, 320, 320), (844, 340, 400)]:
        tab.page.set_viewport_size({"width": width, "height": height})
        tab["Other downloads"].click()
        assert tab.page.evaluate(script, "#downloads button") == []
        tab.page.keyboard.press("Escape")
        assert tab.page.evaluate(script, controls) == [] and tab.box()["width"] >= least


@in_both
def test_a_step_that_changes_nothing_is_pointed_at_and_takes_neither_undo_nor_redo(tabs):
    tab = tabs().open(np.full((160, 240, 3), 180, np.uint8)).use("Keep", VASE).idle()
    expect(tab.status).to_contain_text("Keep guards it")
    tab["Undo"].click()
    expect(tab.page.locator("#pin")).to_be_hidden()
    assert tab.use("Shadow", (150, 60)).flags() == [] and tab.points_at((150, 60))
    expect(tab.status).to_contain_text("go over it with Brush")
    assert tab["Undo"].is_disabled() and tab["Redo"].is_enabled()
    with slow_network():
        tab.use("Shadow", (60, 60)).use("Keep", VASE)["All shadows"].click()
    assert tab.flags()[::2] == ["--keep"] and tab.page.locator("#pin").is_hidden()


def test_each_kind_of_notice_has_the_editors_own_words_and_its_place(tabs):
    def doubted(route):
        notice = {"kind": "doubtful", "place": CONE, "text": "The server's words."}
        route.fulfill(json=route.fetch().json() | {"notices": [notice]})

    tab = tabs().open()
    tab.page.route("**/result", doubted)
    assert tab.use("Shadow", BALL_SHADOW).flags()[0] == "--shadow-dot" and tab.points_at(CONE)
    expect(tab.status).to_have_text(re.compile("doubtful.*Brush.*Keep"))
    script = """async ([kinds, tools]) => {
        const { worded } = await import("./notices.js");
        return kinds.filter((kind) => tools.some((tool) => !worded({ tool }, [{ kind }]).text));
    }"""
    tools = ["subject", "add", "subtract", "shadow", "brush", "all"]
    assert tab.page.evaluate(script, [get_args(NoticeKind), tools]) == ["mask_inverted"]  # Only of a mask's file.


def test_on_a_phone_one_finger_uses_the_tool_and_two_move_the_photo(tabs):
    tab = tabs(viewport=PHONE, has_touch=True, is_mobile=True).open()
    screen = tab.page.context.new_cdp_session(tab.page)

    def touch(*moments):
        for kind, fingers in zip(
            ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"], [*moments, []], strict=True
        ):
            points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(fingers)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    tab["Shadow"].tap()
    tab.page.touchscreen.tap(*tab.at(*BALL_SHADOW))
    tab.on_screen("#patch")
    flag, point = tab.flags()
    assert flag == "--shadow-dot" and np.abs(np.array(point.split(","), int) - BALL_SHADOW).max() <= 1
    tab["Keep"].tap()
    touch(*([tab.at(*point)] for point in ALONG_SHADOW))
    steps, width = tab.flags(), tab.box()["width"]
    assert steps[2] == "--keep"
    touch([(170, 300), (220, 300)], [(150, 300), (240, 300)], [(120, 300), (270, 300)])
    expect(tab.page.locator("#zoom")).to_have_text(f"{3 * width / 480:.0%}")
    assert tab.flags() == steps and tab.page.evaluate("[scrollY, visualViewport.scale]") == [0, 1]


@in_both
def test_a_keep_dab_on_a_large_photo_stays_near_its_ring(tabs):
    photo = np.full((1500, 2000, 3), 200, np.uint8)
    photo[700:800, 900:1100] = 90
    tab = tabs().open(save("large.jpg", photo))
    tab.page.click("#zoom")
    tab["Brush"].click()
    tab.page.fill("#size", "160")
    before = tab.use("Brush", (930, 750), (1070, 750)).pixels("mask")
    tab["Keep"].click()
    tab.page.fill("#size", "8")
    tab.use("Keep", (999.5, 749.5))  # The corner of that pixel, since Firefox rounds the pointer.
    expect(tab.page.locator("#cursor")).to_have_attribute("r", "4")
    after = tab.pixels("mask")
    assert before[750, 1000] and not after[750, 997:1004].any()
    assert np.hypot(*(np.argwhere(before != after) - (750, 1000)).T).max() <= 4 + 3


def test_a_twelve_megapixel_heic_is_edited_at_full_size(tabs, remover):
    path = ROOT / "tests/files/12-megapixels.heic"
    tab = tabs().open(path)
    tab.page.click("#zoom")
    left = tab.box()["x"]
    tab.use("Move", (2016, 1512), (2116, 1512))
    assert (tab.box()["width"], tab.box()["x"]) == (4032, pytest.approx(left + 100))
    tab.use("Brush", (1900, 1500), (2100, 1550))
    zipfile.ZipFile(tab.download("brushes").path()).extractall()
    tab["Close"].click()
    remover.predict(path, ShadowMask("12-megapixels-brush-1.png")).save("python.jpg")
    picture = tab.download()
    assert picture.suggested_filename == "12-megapixels-no-shadow.jpg"
    assert picture.path().read_bytes() == Path("python.jpg").read_bytes()


@in_both
def test_only_subjects_wait_for_the_segmenter_and_clicks_correct_their_outline(tabs, segmenting, monkeypatch, cli):
    folder, arrived, held = segmenting.segmenter.model and segmenting.segmenter.folder, threading.Event(), []
    monkeypatch.delattr(segmenting.segmenter, "model")
    monkeypatch.setattr(segmenter.Segmenter, "folder", property(lambda _: folder if arrived.is_set() else None))
    monkeypatch.setattr(segmenter, "_download", lambda _: arrived.wait() and folder)
    with serving(segmenting) as address, ExitStack() as afterwards:
        afterwards.callback(arrived.set)
        tab = tabs(address)
        tab.page.set_input_files("#file", save("my photo.png", PHOTO))
        expect(tab.status).to_contain_text("Downloading the segmenter")
        assert tab["Add"].is_disabled()
        tab.use("Subject", CONE)["Undo"].click()
        tab["All shadows"].click()
        expect(tab.page.locator("#patch")).to_be_visible()
        tab["Undo"].click()

        tab.page.route("**/result", lambda route: route.continue_() if held else held.append(route))
        tab.use("Subject", VASE)
        arrived.set()
        expect(tab.page.locator("#outline")).to_be_visible()
        assert tab.outlined(VASE) and not tab.outlined(BALL) and tab.page.locator("#patch").is_hidden()
        while not held:
            tab.page.evaluate("0")
        held[0].continue_()
        assert tab.flags() == ["--dot", "{},{}".format(*VASE)]

        assert tab.use("Add", CONE).idle().outlined(CONE)
        steps = tab.flags()
        assert tab.use("Subtract", BALL).flags() == steps and tab.points_at(BALL)
        expect(tab.status).to_contain_text("Nothing was subtracted")
        tab["New"].click()
        tab.page.keyboard.down("Alt")
        tab.page.mouse.click(*tab.at(*CONE))
        tab.page.keyboard.up("Alt")
        assert tab.flags()[2:] == ["--add", "{},{}".format(*CONE), "--subtract", "{},{}".format(*CONE)]
        assert tab.outlined(VASE) and not tab.outlined(CONE)
        tab.page.mouse.move(*tab.at(*BALL))
        for key in ("a", "Enter"):
            tab.page.keyboard.press(key)
        assert tab.flags()[6] == "--add" and tab.outlined(BALL)
        cli(*(command := tab.command())).ok()
        assert Path(command[-1]).read_bytes() == tab.download().path().read_bytes()


def test_a_subject_without_a_shadow_is_no_step_until_its_outline_is_corrected(tabs, segmenting):
    def missed(route):
        route.fulfill(json=route.fetch().json() | {"patch": None, "missed": True, "notices": [{"kind": "no_shadow"}]})

    with serving(segmenting) as address:
        tab = tabs(address).open()
        tab.page.route("**/result", missed, times=1)
        assert tab.use("Subject", VASE).flags() == [] and tab.outlined(VASE) and tab.points_at(VASE)
        expect(tab.status).to_contain_text("Add or Subtract")
        steps = tab.use("Add", CONE).flags()
        assert steps == ["--dot", "{},{}".format(*VASE), "--add", "{},{}".format(*CONE)]


def test_the_example_is_read_at_once_and_taps_outline_its_subjects(tabs, segmenting, monkeypatch):
    remover, embedded = segmenting, []
    read = remover.segmenter.read
    monkeypatch.setattr(remover.segmenter, "read", lambda *given: embedded.append(1) or read(*given))
    vase, cone = ([value * 1500 / 480 for value in point] for point in (VASE, CONE))
    with serving(remover) as address:
        tab = tabs(address, viewport=PHONE, has_touch=True, is_mobile=True)
        tab.page.tap("#example")
        assert tab.idle() and len(embedded) == 1
        tab.page.touchscreen.tap(*tab.at(*vase))
        point = tab.flags()[1].split(",")
        both, outline = (
            tab.pixels("both"),
            tab.page.evaluate("(({x, y, width, height}) => [x, y, width, height])(outline.getBBox())"),
        )
        tab["Add"].tap()
        tab.page.touchscreen.tap(*tab.at(*cone))
        assert tab.flags()[::2] == ["--dot", "--add"] and tab.outlined(cone)
    expected = remover.predict(app.STATIC / "example.jpg", Dot(*map(int, point)))
    rows, columns = np.nonzero(expected.subject)
    assert outline == pytest.approx([columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)], abs=3)
    assert expected.found and np.array_equal(both > 0, expected.subject | (expected.mask > 0))
