"""A web server on the loopback address that misbehaves on request."""

import hashlib
import io
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock


class Server(ThreadingHTTPServer):
    drop_after = None  # bytes of each answer's body
    stall = False  # whether to fall silent there instead of closing
    ranges = tags = True
    tells_length = True  # when it refuses a range

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.statuses = {}, [], []
        self.sent = 0
        self.closing = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        content = server.files.get(self.path[1:])
        if server.statuses or content is None:
            return self.send_error(server.statuses.pop(0) if server.statuses else 404)
        tag = f'"{hashlib.sha256(content).hexdigest()}"'
        start = 0
        if server.ranges:
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if start >= len(content):
            self.send_response(416)
            if server.tells_length:
                self.send_header("Content-Range", f"bytes */{len(content)}")
            return self.end_headers()
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if server.tags:
            self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        body = content[start:][: server.drop_after]
        server.sent += len(body)
        with suppress(OSError):
            self.wfile.write(body)
        if server.stall:
            server.closing.wait()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with (
        Server() as server,
        mock.patch("cap.dataset.download.transfer._PAUSES_SECONDS", (0, 0)),
        mock.patch.dict("os.environ", no_proxy="127.0.0.1"),
    ):
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name), data, 8)
    return content.getvalue()
