import socket
from pathlib import Path

import pytest
from helpers import save, start, wait_for

from pacsrnet import AllShadows, Dot, Line, ShadowDot
from pacsrnet.demo.editor import Editor
from pacsrnet.prompts.draw import deepest_point


def test_gestures_become_prompts_in_the_photos_own_pixels(remover, scene):
    editor = Editor(remover, save("photo.png", scene[0].image[:200]))
    assert editor.gesture([[0.5, 0.25], [0.505, 0.25]], on_shadow=False) == Dot(160, 50)
    assert editor.gesture([[0.5, 0.25], [1.2, 0.5]], on_shadow=False) == Line([(160, 50), (319, 100)])
    assert editor.gesture([[0.5, 0.25]], on_shadow=True) == ShadowDot(160, 50)
    editor.add(Dot(160, 50))
    editor.add(AllShadows())
    assert editor.message().endswith("-o OUT --all")


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_upload_click_undo_and_download_in_a_browser(cli, scene, browser_page):
    from playwright.sync_api import expect

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    photo, page = save("photo.png", scene[0].image), browser_page
    Path("broken.png").write_text("not a picture")
    server = start("demo", "--port", address[1], "--no-browser", "--no-segmenter")
    try:
        wait_for(listening, server)
        page.goto(f"http://127.0.0.1:{address[1]}")
        expect.set_options(timeout=60_000)
        message, canvas = page.locator("#message textarea"), page.locator("#canvas img")
        page.locator("input[type=file]").first.set_input_files("broken.png")
        expect(page.get_by_text("truncated, damaged or not a picture")).to_be_visible()
        page.locator("input[type=file]").first.set_input_files(photo)
        expect(canvas).to_be_visible()

        frame, (x, y) = canvas.bounding_box(), deepest_point(scene[0].subjects[0])
        page.mouse.click(frame["x"] + (x + 0.5) * frame["width"] / 320, frame["y"] + (y + 0.5) * frame["height"] / 320)
        expect(message).to_have_value(command := f"pacsrnet remove PHOTO -o OUT --dot {x},{y}")
        page.mouse.down()
        page.mouse.move(frame["x"] + 20, frame["y"] + 20, steps=3)
        page.mouse.up()
        expect(message).not_to_have_value(command)
        assert "--line" in message.input_value()
        page.get_by_text("Undo").click()
        expect(message).to_have_value(command)
        expect(page.locator("#slider img").first).to_be_visible()
        with page.expect_download() as download:
            page.locator("#download").click()
        download.value.save_as("downloaded.png")
    finally:
        server.terminate()
        server.wait()
    cli("remove", photo, "--dot", f"{x},{y}", "--no-segmenter", "-o", "command.png").ok()
    assert Path("downloaded.png").read_bytes() == Path("command.png").read_bytes()
