"""Letting a client finish its upload after an early refusal."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MOST_SECONDS = 5


class DrainingMiddleware:
    """Closing a connection with unread data resets it, and the client then never reads the answer.

    uvicorn discards the rest of a body by itself, except for a client that sent `Connection: close`, as urllib does.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        more_body = Headers(scope=scope).get("connection", "").lower() == "close"

        async def receive_and_note() -> Message:
            nonlocal more_body
            message = await receive()
            more_body = more_body and message.get("more_body", False)
            return message

        async def send_and_drain(message: Message) -> None:
            if message["type"] != "http.response.body" or not more_body:
                return await send(message)
            await send({**message, "more_body": True})  # every answer here is one message
            with suppress(TimeoutError):
                async with asyncio.timeout(_MOST_SECONDS):
                    while more_body:
                        await receive_and_note()
            await send({"type": "http.response.body"})

        await self._app(scope, receive_and_note, send_and_drain)
