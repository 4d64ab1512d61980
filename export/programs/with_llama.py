"""Prints a path, a tab and a caption for each image: python caption.py IMAGE...

It starts llama.cpp's `llama-server` on this folder's GGUF files, and sends it each image as cap would prepare it.
"""

import base64
import io
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .command_line import ImageSource, caption_with_context, read_image, write_instruction
from .one_view import resize

SERVER = "llama-server"
NOT_INSTALLED = f"{SERVER} is not on the PATH. Install llama.cpp, for example from conda-forge."
_HOST = "127.0.0.1"
_PATIENCE = 600  # seconds, for the server to start or to answer


class ServerError(RuntimeError):
    pass


class Captioner:
    """Load it once, then call `caption` for each image. The server ends with this object, or on `close`."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        if not shutil.which(SERVER):
            raise ServerError(NOT_INSTALLED)
        self.settings = json.loads(Path(folder, "captioner.json").read_bytes())
        self.prompt = Path(folder, "prompt.txt").read_bytes().decode()
        self._port = _free_port()
        self._key = secrets.token_hex()
        command = [SERVER, "-m", Path(folder, "model.gguf"), "--mmproj", Path(folder, "mmproj.gguf")]
        command += ["--host", _HOST, "--port", str(self._port), "--parallel", "1", "--ctx-size", "4096"]
        command += ["--cache-ram", "0", "--no-warmup"]
        with tempfile.TemporaryFile() as log:
            server = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"LLAMA_API_KEY": self._key})
            self.close = weakref.finalize(self, _stop, server)
            if not self._wait_for(server):
                self.close()
                log.seek(0)
                raise ServerError(f"{SERVER} did not start: {log.read().decode(errors='replace')[-500:]}")

    def caption(self, image: ImageSource, context: Mapping[str, object] | None = None) -> str:
        png = io.BytesIO()  # already resized, since llama.cpp would use another filter
        resize(read_image(image), self.settings).save(png, "PNG", compress_level=1)
        encoded = base64.b64encode(png.getvalue()).decode()
        content = [
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}},
            {"type": "text", "text": write_instruction(self.prompt, self.settings["context"], context)},
        ]
        prompt = self._ask("POST", "/apply-template", {"messages": [{"role": "user", "content": content}]})["prompt"]
        request = {
            "prompt": {"prompt_string": prompt, "multimodal_data": [encoded]},
            "n_predict": self.settings["max_tokens"],
            "temperature": 0,
            "grammar": "root ::= .*",  # any text: the server fails on an answer with bytes that are not UTF-8
        }
        return " ".join(self._ask("POST", "/completion", request)["content"].split())

    def _wait_for(self, server: "subprocess.Popen[bytes]") -> bool:
        deadline = time.monotonic() + _PATIENCE
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, ServerError):  # it refuses connections at first, then answers 503 while it loads
                self._ask("GET", "/health")
                return True
            time.sleep(0.1)
        return False

    def _ask(self, method: str, route: str, request: Any = None) -> Any:
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        with closing(HTTPConnection(_HOST, self._port, timeout=_PATIENCE)) as connection:
            connection.request(method, route, request and json.dumps(request), headers)
            response = connection.getresponse()
            body = response.read().decode(errors="replace")
        if response.status != 200:
            raise ServerError(f"{SERVER} answered {response.status}: {body[:500]}")
        return json.loads(body)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        return probe.getsockname()[1]


def _stop(server: "subprocess.Popen[bytes]") -> None:
    server.kill()
    server.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that the server ends too
    try:
        sys.exit(caption_with_context(Captioner))
    except ServerError as error:
        sys.exit(f"Error: {error}")
