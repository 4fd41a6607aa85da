"""Serves the page and its data. Nothing here can change a run."""

import asyncio
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from rainbowx_core.errors import RainbowxError
from rainbowx_core.metrics import METRICS
from rainbowx_dashboard.live.board import Board

DEFAULT_PORT = 8765
WAIT_SECONDS = 25  # that a request is kept open, which is less than proxies allow


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json", headers={"Cache-Control": "no-store"})


def make_app(board: Board, hosts: list[str], closing: threading.Event) -> Starlette:
    views = board.views

    def runs(request: Request) -> Response:
        found = board.describe()
        for run in found["runs"]:
            views[run["id"]].watch()
        return _json(found)

    async def farewell(request: Request) -> Response:
        """Answers as the server closes, so that even a hidden page learns how its run ended."""
        deadline = time.monotonic() + WAIT_SECONDS
        while not closing.is_set():
            if time.monotonic() > deadline:
                return Response(status_code=204)
            await asyncio.sleep(0.05)
        found = board.describe()
        if len(views) == 1 and found["runs"]:  # a page of many keeps what it has, and their server need not wait
            found |= {"history": views[0].history(), "gif": views[0].clip()}
        return _json(found)

    def history(request: Request) -> Response:
        number = request.path_params["id"]
        return _json(views[number].history()) if number < len(views) else Response(status_code=404)

    def clip(request: Request) -> Response:
        number = request.path_params["id"]
        gif = views[number].clip() if number < len(views) else None
        return Response(gif, media_type="image/gif") if gif else Response(status_code=404)

    def prometheus(request: Request) -> Response:
        from rainbowx_dashboard.live.prometheus import exposition

        text = exposition([(label, state, now in ("running", "finishing")) for _, label, state, now in board.states()])
        return Response(text, media_type="text/plain; version=0.0.4")

    routes = [
        Route("/api/metrics", lambda request: _json({name: asdict(metric) for name, metric in METRICS.items()})),
        Route("/api/runs", runs),
        Route("/api/farewell", farewell),
        Route("/api/runs/{id:int}/history", history),
        Route("/api/runs/{id:int}/episode.gif", clip),
        Route("/metrics", prometheus),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=hosts)])


def _listen(host: str, port: int | None) -> socket.socket:
    for candidate in [*range(DEFAULT_PORT, DEFAULT_PORT + 20), 0] if port is None else [port]:
        try:
            return socket.create_server((host, candidate))
        except (OSError, OverflowError) as error:
            problem = error
    raise RainbowxError(f"The dashboard cannot listen on {host}, port {port}: {problem}")


@contextmanager
def serving(board: Board, port: int | None, host: str = "127.0.0.1") -> Iterator[str]:
    """Serves from a thread, and gives the address."""
    with _listen(host, port) as listener:
        address, port = listener.getsockname()
        # On loopback, another site must not reach the page by pointing its own name here.
        hosts = ["localhost", address] if ip_address(address).is_loopback else ["*"]
        closing = threading.Event()
        config = uvicorn.Config(
            make_app(board, hosts, closing), log_config=None, log_level="error", lifespan="off", ws="none"
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{address}:{port}"
        finally:
            closing.set()
            server.should_exit = True
            thread.join(5)  # for the farewells
            server.force_exit = True
