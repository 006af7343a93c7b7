"""Talk to the pack's scripts in the browser."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from aiohttp import web
from comfy_execution.utils import get_executing_context

from ...kernels.errors import UserError

PREFIX = "concept_discovery"


def add_route(name: str, answer: Callable[..., dict[str, Any]]) -> None:
    """A POST whose JSON holds the arguments. A `UserError` is an answer too: the page shows it."""

    async def handle(request: web.Request) -> web.Response:
        try:
            return web.json_response(await asyncio.to_thread(answer, **await request.json()))
        except UserError as error:
            return web.json_response({"problem": str(error)})

    if server():
        server().routes.post(f"/{PREFIX}/{name}")(handle)


def add_jpeg_route(name: str, answer: Callable[..., bytes]) -> None:
    """A GET whose query holds the arguments, which must stand for the picture for good."""

    async def handle(request: web.Request) -> web.Response:
        try:
            jpeg = await asyncio.to_thread(answer, **request.query)
        except UserError as error:
            return web.Response(status=404, text=str(error))
        kept = {"Cache-Control": "private, max-age=86400"}
        return web.Response(body=jpeg, content_type="image/jpeg", headers=kept)

    if server():
        server().routes.get(f"/{PREFIX}/{name}")(handle)


def announce(name: str, **details: Any) -> None:
    """Tell every open page, since the one that queued the job may be long gone."""
    if server():
        server().send_sync(f"{PREFIX}.{name}", details)


def send_text(text: str) -> None:
    """Set the line of text on the running node."""
    if (running := get_executing_context()) and server():
        server().send_progress_text(text, running.node_id, server().client_id)


def server() -> Any:
    """None in a program that loads the nodes without serving them."""
    module = sys.modules.get("server")
    return module and getattr(module.PromptServer, "instance", None)
