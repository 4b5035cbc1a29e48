"""The editor's server. Photos are held in memory alone, and only the page itself may ask for anything."""

import asyncio
import logging
import mimetypes
import secrets
import shlex
import signal
import socket
import threading
import webbrowser
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pacsrnet.demo.editor import Editor
from pacsrnet.errors import InputError
from pacsrnet.inference.remover import Session, ShadowRemover
from pacsrnet.pictures.decoding import READS, read_photo

log = logging.getLogger(__name__)

STATIC = Path(__file__).with_name("static")
MOST_UPLOAD_BYTES = 500 * 10**6
MOST_PHOTOS, MOST_PIXELS = 6, 150 * 10**6
"""What is kept open, over all tabs. The photo that was used longest ago goes first."""
_MOST_STEP_BYTES = 4 * 10**6
_TOOLS = {"subject": "dot", "shadow": "shadow_dot", "all": "all_shadows"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(load: Callable[[], ShadowRemover], options: Sequence[str], port: int | None, browser: bool) -> None:
    """Serve on 127.0.0.1 until Ctrl-C or SIGTERM. `options` are the command line's words for what `load` gives."""
    # One thread loads and runs the networks. Each thread that uses torch gets its own OpenMP team, and once there are
    # more of those threads than cores, they sleep between operations, which makes a click half as slow again.
    torch_thread = ThreadPoolExecutor(1)
    with _listening(port) as listener:
        remover = torch_thread.submit(load).result()
        if (segmenter := remover.segmenter) and segmenter.folder:
            torch_thread.submit(lambda: segmenter.model)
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


def build_app(remover: ShadowRemover, options: Sequence[str], torch_thread: Executor) -> Starlette:
    """Whatever uses `remover` runs on `torch_thread`."""
    editors, opening, fetching = OrderedDict[str, Editor](), asyncio.Lock(), asyncio.Lock()

    async def abilities(_: Request) -> Response:
        learned = [tool for tool, kind in _TOOLS.items() if kind in remover.weights.usage.prompts]
        tools = [*learned, *(["add", "subtract"] if remover.segmenter else []), "brush", "keep"]
        start = shlex.join(["pacsrnet", "demo", *options])
        return JSONResponse({"tools": tools, "reads": READS, "mostBytes": MOST_UPLOAD_BYTES, "start": start})

    async def open_photo(request: Request) -> Response:
        example, name = request.url.path == "/api/example", Path(request.query_params.get("name", "")).name
        path, key = STATIC / "example.jpg" if example else Path(name or "photo"), secrets.token_urlsafe()
        async with opening:
            source = path if example else await request.body()
            photo = await asyncio.to_thread(read_photo, source, path.name)
            editors[key] = editor = Editor(Session(remover, photo), path, options)
            while len(editors) > MOST_PHOTOS or sum(e.height * e.width for e in editors.values()) > MOST_PIXELS:
                editors.popitem(last=False)
        downloads = remover.segmenter is not None and not remover.segmenter.folder
        return JSONResponse({"id": key, "downloads": downloads, **await asyncio.to_thread(editor.described)})

    async def use_photo(request: Request) -> Response:
        if (key := request.path_params["photo"]) not in editors:
            raise HTTPException(410, "The server no longer holds this photo.")
        editors.move_to_end(key)
        editor, run = editors[key], asyncio.get_running_loop().run_in_executor
        match request.method, request.path_params.get("action"):
            case "DELETE", None:
                del editors[key]
                return Response(status_code=204)
            case "GET", "original":
                return Response(await asyncio.to_thread(editor.original), media_type="image/png")
            case "POST", "prepare":
                async with fetching:  # On a thread that then ends, so that the other tools work meanwhile.
                    if (segmenter := remover.segmenter) and not segmenter.folder:
                        await run(ThreadPoolExecutor(1), lambda: segmenter.model)
                return Response(await run(torch_thread, editor.session.prepare), status_code=204)
            case "POST", "outline":
                return JSONResponse(await run(torch_thread, editor.outline, (await _asked(request))[0]))
            case "POST", "result":
                return JSONResponse(await run(torch_thread, editor.shown, (await _asked(request))[0]))
            case "POST", "download":
                name, content = await run(torch_thread, editor.download, *await _asked(request))
                return Response(content, media_type="application/octet-stream", headers={"File-Name": quote(name)})
        raise HTTPException(404)

    for suffix, kind in mimetypes.MimeTypes().types_map[True].items():
        mimetypes.add_type(kind, suffix)  # Python's own. The system's may be wrong, as Windows' often are.
    routes = [
        Route("/api/abilities", abilities),
        Route("/api/photos", open_photo, methods=["POST"], max_body_size=MOST_UPLOAD_BYTES),
        Route("/api/example", open_photo, methods=["POST"]),
        Route("/api/photos/{photo}", use_photo, methods=["DELETE"]),
        Route("/api/photos/{photo}/{action}", use_photo, methods=["GET", "POST"], max_body_size=_MOST_STEP_BYTES),
        Mount("/", StaticFiles(directory=STATIC, html=True)),
    ]
    refused = dict.fromkeys((InputError, ClientDisconnect), lambda _, error: PlainTextResponse(str(error), 400))
    app = Starlette(routes=routes, exception_handlers=refused)
    app.add_middleware(BaseHTTPMiddleware, dispatch=_own_page_only)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app


async def _own_page_only(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Another site may link to the page, and do nothing else."""
    own = f"http://{request.headers['host']}"
    foreign = request.headers.get("origin", own) != own
    foreign |= request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if foreign and (request.method, request.url.path) != ("GET", "/"):
        return PlainTextResponse("Requests from other sites are refused.", 403)
    response = await answer(request)
    response.headers.update(_HEADERS)
    return response


async def _asked(request: Request) -> tuple[list[Any], float, str]:
    """The steps, the strength and what to download."""
    try:
        asked = await request.json()
        return list(asked["steps"]), float(asked.get("strength", 1)), str(asked.get("what", "picture"))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError("The page sent a request that this server does not know. Reload it.") from error
