"""The editor's web application. Photos are held in memory alone, and only the page itself may ask for anything."""

import asyncio
import json
import mimetypes
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pacsrnet.demo.editor import Editor
from pacsrnet.errors import InputError
from pacsrnet.inference.decoding import READS
from pacsrnet.inference.photo import Photo
from pacsrnet.inference.remover import Session, ShadowRemover

STATIC = Path(__file__).with_name("static")
MOST_UPLOAD_BYTES = 500 * 10**6
MOST_PHOTOS, MOST_PIXELS = 6, 150 * 10**6
"""What is kept open, over all tabs. The photo that was used longest ago goes first."""
_MOST_STEP_BYTES = 4 * 10**6
_TOOLS = {"subject": "dot", "shadow": "shadow_dot", "all": "all_shadows"}
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".jpg": "image/jpeg",
}
"""Of the page's files. The system's own table may be wrong, as Windows' often is, and browsers then refuse them."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

T = TypeVar("T")


def build_app(remover: ShadowRemover, options: Sequence[str], torch_thread: Executor) -> Starlette:
    """`options` are the command line's words for `remover`. Whatever uses it runs on `torch_thread`."""
    for suffix, kind in _TYPES.items():
        mimetypes.add_type(kind, suffix)
    api = _Api(remover, options, torch_thread)
    routes = [
        Route("/api/abilities", api.abilities),
        Route("/api/photos", api.upload, methods=["POST"]),
        Route("/api/example", api.example, methods=["POST"]),
        Route("/api/photos/{photo}", api.close, methods=["DELETE"]),
        Route("/api/photos/{photo}/original", api.original),
        Route("/api/photos/{photo}/prepare", api.prepare, methods=["POST"]),
        Route("/api/photos/{photo}/result", api.result, methods=["POST"]),
        Route("/api/photos/{photo}/download", api.download, methods=["POST"]),
        Mount("/", StaticFiles(directory=STATIC, html=True)),
    ]
    guards = [
        Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
        Middleware(BaseHTTPMiddleware, dispatch=_own_page_only),
    ]
    handlers = dict.fromkeys((InputError, ClientDisconnect), lambda _, error: PlainTextResponse(str(error), 400))
    return Starlette(routes=routes, middleware=guards, exception_handlers=handlers)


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


class _Api:
    def __init__(self, remover: ShadowRemover, options: Sequence[str], torch_thread: Executor) -> None:
        self.remover, self.options, self.torch_thread = remover, options, torch_thread
        self.editors: OrderedDict[str, Editor] = OrderedDict()
        self.opening = asyncio.Lock()

    async def abilities(self, _: Request) -> Response:
        learned = [tool for tool, kind in _TOOLS.items() if kind in self.remover.weights.usage.prompts]
        return JSONResponse({"tools": [*learned, "brush", "keep"], "reads": READS, "mostBytes": MOST_UPLOAD_BYTES})

    async def upload(self, request: Request) -> Response:
        path = Path(Path(request.query_params.get("name", "")).name or "photo")
        async with self.opening:
            return await self._open(await _body(request, MOST_UPLOAD_BYTES, path.name), path)

    async def example(self, _: Request) -> Response:
        async with self.opening:
            return await self._open(STATIC / "example.jpg", STATIC / "example.jpg")

    async def close(self, request: Request) -> Response:
        self.editors.pop(request.path_params["photo"], None)
        return Response(status_code=204)

    async def original(self, request: Request) -> Response:
        return Response(await asyncio.to_thread(self._editor(request).original), media_type="image/png")

    async def prepare(self, request: Request) -> Response:
        await self._with_torch(self._editor(request).session.prepare)
        return Response(status_code=204)

    async def result(self, request: Request) -> Response:
        steps, _, _ = await _asked(request)
        return JSONResponse(await self._with_torch(self._editor(request).shown, steps))

    async def download(self, request: Request) -> Response:
        name, content = await self._with_torch(self._editor(request).download, *await _asked(request))
        return Response(content, media_type="application/octet-stream", headers={"File-Name": quote(name)})

    async def _open(self, source: bytes | Path, path: Path) -> Response:
        photo, key = await asyncio.to_thread(Photo.read, source, path.name), secrets.token_urlsafe()
        self.editors[key] = editor = Editor(Session(self.remover, photo), path, self.options)
        while len(self.editors) > MOST_PHOTOS or sum(e.height * e.width for e in self.editors.values()) > MOST_PIXELS:
            self.editors.popitem(last=False)
        downloads = self.remover.segmenter is not None and not self.remover.segmenter.downloaded
        return JSONResponse({"id": key, "downloads": downloads, **await asyncio.to_thread(editor.described)})

    def _editor(self, request: Request) -> Editor:
        if (key := request.path_params["photo"]) not in self.editors:
            raise HTTPException(410, "The server no longer holds this photo.")
        self.editors.move_to_end(key)
        return self.editors[key]

    async def _with_torch(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self.torch_thread.submit(work, *arguments))


async def _body(request: Request, most: int, name: str) -> bytes:
    parts, size, declared = [], 0, int(request.headers.get("content-length", 0))
    async for part in request.stream():
        parts.append(part)
        if max(size := size + len(part), declared) > most:
            raise HTTPException(413, f"{name} is over the limit of {most / 1e6:g} MB.")
    return b"".join(parts)


async def _asked(request: Request) -> tuple[list[Any], float, str]:
    """The steps, the strength and what to download."""
    try:
        asked = json.loads(await _body(request, _MOST_STEP_BYTES, "The list of steps"))
        return list(asked["steps"]), float(asked.get("strength", 1)), str(asked.get("what", "picture"))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError("The page sent a request that this server does not know. Reload it.") from error
