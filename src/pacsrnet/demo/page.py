"""The Gradio page: upload, click or draw, compare, and download at full size."""

import base64
import functools
import html
import io
import os
import signal
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from pacsrnet.demo.editor import Editor
from pacsrnet.errors import InputError
from pacsrnet.inference.decoding import READS
from pacsrnet.inference.remover import ShadowRemover
from pacsrnet.prompts.kinds import AllShadows, ShadowDot

_SUBJECT, _SHADOW = "the subject", "the shadow"
_TORCH_THREAD = ThreadPoolExecutor(1)
"""Loads and runs the networks. Each thread that uses torch gets its own OpenMP team, and once there are more of those
threads than cores, they sleep between operations, which makes a click half as slow again."""
_CANVAS_STYLE = """
div { position: relative; width: fit-content; margin: auto; }
img { display: block; margin: 0; max-width: 100%; max-height: 70vh; min-width: min(480px, 40vw); }
img { cursor: crosshair; touch-action: none; }
svg { position: absolute; inset: 0; width: 100%; height: 100%; pointer-events: none; }
polyline { fill: none; stroke: #eb1e32; stroke-width: 6; stroke-linecap: round; vector-effect: non-scaling-stroke; }
"""


def _canvas(picture: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=90)
    source = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    stroke = '<svg viewBox="0 0 1 1" preserveAspectRatio="none"><polyline/></svg>'
    return f'<div><img src="{source}" alt="Your photo. Click a subject." draggable="false">{stroke}</div>'


def build_page(remover: ShadowRemover, downloads: Path) -> gr.Blocks:
    kinds = remover.weights.usage.prompts
    if not kinds:
        raise InputError("These weights take only a given shadow mask. Use `pacsrnet remove --shadow-mask`.")
    targets = [name for name, kind in ((_SUBJECT, "dot"), (_SHADOW, ShadowDot.kind)) if kind in kinds]

    with gr.Blocks(title="pacsrnet", analytics_enabled=False, fill_width=True, delete_cache=(3600, 86400)) as page:
        gr.Markdown(
            "# Remove one shadow\nClick a subject, or draw a line along it. Its shadow goes, and the others stay."
        )
        state = gr.State()
        with gr.Row():
            upload = gr.UploadButton("Open a photo", file_types=list(READS), variant="primary", elem_id="upload")
            everything = gr.Button("Remove all shadows", visible=AllShadows.kind in kinds)
            undo = gr.Button("Undo")
            download = gr.DownloadButton("Download at full size", interactive=False, elem_id="download")
        with gr.Row():
            with gr.Column():
                script = Path(__file__).with_name("canvas.js").read_text()
                canvas = gr.HTML("", css_template=_CANVAS_STYLE, js_on_load=script, elem_id="canvas")
                with gr.Row():
                    target = gr.Radio(targets, value=next(iter(targets), None), label="I am pointing at")
                    strength = gr.Slider(0, 1, 1, step=0.05, label="Strength")
                message = gr.Textbox(
                    "Open a photo to begin.", show_label=False, interactive=False, max_lines=3, elem_id="message"
                )
            with gr.Column():
                slider = gr.ImageSlider(
                    label="Before and after",
                    slider_position=6,
                    interactive=False,
                    format="jpeg",
                    buttons=[],
                    elem_id="slider",
                )
                mask = gr.Image(
                    label="The shadow found", interactive=False, format="jpeg", buttons=[], height=200, elem_id="mask"
                )

        def shown(editor: Editor | None, change: Callable[[Editor], None]) -> tuple[Any, ...]:
            if editor is None:
                raise InputError("Open a photo first.")
            _TORCH_THREAD.submit(change, editor).result()
            prompted, after, found = editor.previews()
            return (
                editor,
                _canvas(prompted),
                (editor.before, after),
                found,
                editor.message(),
                gr.update(interactive=False),
            )

        def opened(path: str, amount: float) -> tuple[Any, ...]:
            return shown(Editor(remover, Path(path)), lambda editor: editor.soften(amount))

        def pointed(editor: Editor | None, at: str, event: gr.EventData) -> tuple[Any, ...]:
            return shown(editor, lambda editor: editor.add(editor.gesture(event.points, at == _SHADOW)))

        def offer(editor: Editor | None) -> Any:
            """Encoding a large photo takes a while, so it follows the previews."""
            if editor is None or (result := editor.result) is None:
                return gr.skip()
            path = downloads / str(id(editor)) / editor.download_name
            result.photo.write(result.image, path, overwrite=True)
            return gr.update(value=str(path), interactive=True) if result is editor.result else gr.skip()

        actions: list[tuple[Any, Callable[..., Any], list[Any]]] = [
            (upload.upload, opened, [upload, strength]),
            (canvas.select, pointed, [state, target]),
            (everything.click, lambda editor: shown(editor, lambda e: e.add(AllShadows())), [state]),
            (undo.click, lambda editor: shown(editor, lambda e: e.show(e.prompts[:-1])), [state]),
            (strength.change, lambda editor, amount: shown(editor, lambda e: e.soften(amount)), [state, strength]),
        ]
        outputs, private = [state, canvas, slider, mask, message, download], {"api_visibility": "private"}
        for listen, action, inputs in actions:
            mode = "always_last" if strength in inputs else "multiple"
            turn = {"trigger_mode": mode, "concurrency_id": "edit", "show_progress": "minimal"}
            event = listen(_explained(action), inputs, outputs, **turn, **private)
            event.then(_explained(offer), state, download, concurrency_id="save", show_progress="hidden", **private)
    return page


def _explained(action: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(action)
    def wrapper(*inputs: Any) -> Any:
        try:
            return action(*inputs)
        except InputError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error

    return wrapper


def serve(load: Callable[[], ShadowRemover], port: int | None, browser: bool) -> None:
    """Serve until Ctrl-C or SIGTERM, then delete every copy of the visitors' photos."""
    remover = _TORCH_THREAD.submit(load).result()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="pacsrnet-") as scratch:
        os.environ["GRADIO_TEMP_DIR"] = str(Path(scratch, "cache"))
        page = build_page(remover, Path(scratch, "downloads"))
        page.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            inbrowser=browser,
            footer_links=[],
            max_file_size="1gb",
        )
