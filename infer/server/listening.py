"""The socket, and the HTTP server on it."""

import os
import signal
import socket
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any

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


class Server:
    """HTTP runs in a thread of its own, and the models in the thread that calls `run`, which should be the main one.

    In any other thread, glibc hands large tensors back to the system, and every batch pays for their pages again.
    """

    def __init__(self, pipeline: Pipeline, access: Access) -> None:
        self._models = _LentThread()
        app = build_app(pipeline, access, self._models)
        config = uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", server_header=False)
        self._http = uvicorn.Server(config)

    def run(self, listener: socket.socket) -> None:
        with ThreadPoolExecutor(1) as thread:
            serving = thread.submit(self._http.run, [listener])
            self._models.work_until(serving)
        serving.result()

    def stop(self, signal_number: int = signal.SIGTERM, frame: FrameType | None = None) -> None:
        """A signal handler. `run` returns once the requests in hand are answered, or at a second SIGINT."""
        self._http.handle_exit(signal_number, frame)


class _LentThread(Executor):
    """Runs what is submitted in the thread that calls `work_until`."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, partial(function, *arguments, **options)))
        return future

    def work_until(self, end: Future[Any]) -> None:
        while not end.done():
            with suppress(Empty):
                self._call(*self._calls.get(timeout=0.1))  # an endless wait could miss a signal

    def _call(self, future: Future[Any], function: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)
