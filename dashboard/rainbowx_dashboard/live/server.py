"""Serves the page and its data. Nothing here can change a run."""

import socket
import threading
from collections.abc import Iterator, Sequence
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
from rainbowx_dashboard.live.views import RunView, State, condition

DEFAULT_PORT = 8765


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json", headers={"Cache-Control": "no-store"})


def make_app(views: Sequence[RunView], hosts: list[str]) -> Starlette:
    """`views` may grow while it is served. A run's id is its position there."""

    def states() -> Iterator[tuple[int, str, State, str]]:
        labels: set[str] = set()
        for number, view in enumerate(list(views)):
            if state := view.state():
                label = f"{state.name} ({number + 1})" if state.name in labels else state.name
                labels.add(label)
                yield number, label, state, condition(view, state)

    def runs(request: Request) -> Response:
        found = []
        for number, label, state, now in states():
            views[number].watch()
            extra = {"id": number, "name": label, "condition": now, "silence": views[number].silence(state)}
            found.append(msgspec.structs.asdict(state) | extra)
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

        text = exposition([(label, state, now in ("running", "finishing")) for _, label, state, now in states()])
        return Response(text, media_type="text/plain; version=0.0.4")

    routes = [
        Route("/api/metrics", lambda request: _json({name: asdict(metric) for name, metric in METRICS.items()})),
        Route("/api/runs", runs),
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
def serving(views: Sequence[RunView], port: int | None, host: str = "127.0.0.1") -> Iterator[str]:
    """Serves from a thread, and gives the address."""
    with _listen(host, port) as listener:
        address, port = listener.getsockname()
        # On loopback, another site must not reach the page by pointing its own name here.
        hosts = ["localhost", address] if ip_address(address).is_loopback else ["*"]
        config = uvicorn.Config(make_app(views, hosts), log_config=None, log_level="error", lifespan="off", ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{address}:{port}"
        finally:
            server.should_exit = server.force_exit = True
            thread.join(2)
