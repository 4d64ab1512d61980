"""The socket, and the HTTP server on it."""

import os
import socket

import uvicorn

from ...core.errors import CapError
from ..pipeline import Pipeline
from .access import Access
from .routes import build_app


def listen(host: str, port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise CapError(f"{host}, port {port}: cannot listen there ({cause}). Give another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms for its header
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def build_server(pipeline: Pipeline, access: Access) -> uvicorn.Server:
    """Its `run([listener])` serves until `should_exit` is set, and then finishes the requests in hand."""
    app = build_app(pipeline, access)
    config = uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", server_header=False)
    return uvicorn.Server(config)
