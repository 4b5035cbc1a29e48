"""Serving the editor on 127.0.0.1."""

import logging
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import uvicorn

from pacsrnet.demo.app import build_app
from pacsrnet.errors import InputError
from pacsrnet.inference.remover import ShadowRemover

log = logging.getLogger(__name__)


def serve(load: Callable[[], ShadowRemover], options: Sequence[str], port: int | None, browser: bool) -> None:
    """Serve until Ctrl-C or SIGTERM. `options` are the command line's words for what `load` gives."""
    # One thread loads and runs the networks. Each thread that uses torch gets its own OpenMP team, and once there are
    # more of those threads than cores, they sleep between operations, which makes a click half as slow again.
    torch_thread = ThreadPoolExecutor(1)
    with _listening(port) as listener:
        remover = torch_thread.submit(load).result()
        if remover.segmenter is not None and remover.segmenter.downloaded:
            torch_thread.submit(remover.segmenter.load)
        app, address = build_app(remover, options, torch_thread), f"http://127.0.0.1:{listener.getsockname()[1]}"
        log.info("The editor is at %s. Ctrl-C stops it.", address)
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])
    torch_thread.shutdown(cancel_futures=True)


def _listening(port: int | None) -> socket.socket:
    for each in [port] if port else range(7860, 7960):
        with suppress(OSError, OverflowError):
            return socket.create_server(("127.0.0.1", each))
    raise InputError(f"Port {port or '7860 to 7959'} is in use or not allowed. Name another with --port.")
