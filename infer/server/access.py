"""Who may use the server: this machine's own programs, or those who have the key."""

import re
import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ...core.errors import require
from .refusals import Refusal

LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
OPEN_ROUTES = ("/", "/health", "/openapi.json")

_LOCAL_HOST_HEADER = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for tunnels


@dataclass(frozen=True)
class Access:
    host: str
    api_key: str | None = None

    def __post_init__(self) -> None:
        require(
            self.api_key is None or re.fullmatch(r"[!-~]+", self.api_key),
            "--api-key: must be ASCII letters, digits or punctuation, with no space, and not empty. Choose another.",
        )
        require(
            self.is_local or self.api_key,
            f"--host {self.host}: other machines could use the server. Set CAP_API_KEY or give --api-key.",
        )

    @property
    def is_local(self) -> bool:
        return self.host in LOCAL_HOSTS

    def check(self, route: str, headers: Headers) -> None:
        if self.is_local:
            _refuse_other_sites(headers)
        if self.api_key and route not in OPEN_ROUTES:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(key.strip().encode(), self.api_key.encode()):
                message = "The API key is missing or wrong. Send it in the header `Authorization: Bearer KEY`."
                raise Refusal(401, "invalid_api_key", message)


def _refuse_other_sites(headers: Headers) -> None:
    """Any web page can make a browser send to 127.0.0.1, directly or by pointing its own name there."""
    host = headers.get("host", "").lower()
    if not _LOCAL_HOST_HEADER.fullmatch(host):
        raise Refusal(403, "foreign_host", "This server answers only to localhost, 127.0.0.1 and [::1]. Use one.")
    if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        raise Refusal(403, "foreign_origin", "This server answers no other site's pages. Call it from a program.")


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._access.check(scope["path"], Headers(scope=scope))
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)
