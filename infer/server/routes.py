"""The routes, from a request to its answer."""

import asyncio
import time
from collections.abc import Generator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...core.errors import is_out_of_memory
from ...vision.images import UnreadableImage
from ..bulk import record_of
from ..pipeline import CaptionResult, Pipeline
from . import limits
from .access import Access, AccessMiddleware
from .batching import BatchQueue, Job
from .chat import ChatRequest, chat_response
from .draining import DrainingMiddleware
from .openapi import describe_api
from .page import page_response
from .parameters import context_values, decoding_options, parse_fields, refusing_mistakes, settings_for
from .refusals import Refusal
from .uploads import check_image, read_body, read_upload


def build_app(pipeline: Pipeline, access: Access, model_thread: Executor) -> Starlette:
    service = _Service(pipeline, access, model_thread)
    routes = [
        Route("/caption", service.caption, methods=["POST"]),
        Route("/v1/chat/completions", service.chat, methods=["POST"]),
        Route("/v1/models", service.models),
        Route("/v1/models/{name}", service.model),
        Route("/health", service.health),
        Route("/openapi.json", service.openapi),
        Route("/", service.page),
    ]
    handlers = dict.fromkeys([Refusal, HTTPException, ClientDisconnect, Exception], _error_response)
    middleware = [Middleware(DrainingMiddleware), Middleware(AccessMiddleware, access)]
    return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)


class _Service:
    def __init__(self, pipeline: Pipeline, access: Access, model_thread: Executor) -> None:
        self._pipeline = pipeline
        self._has_key = bool(access.api_key)
        self._queue = BatchQueue(pipeline, model_thread)
        self._in_hand = 0
        self._folder = pipeline.runs[0].folder
        self._name = self._folder.resolve().name
        self._model = {"id": self._name, "object": "model", "created": int(time.time()), "owned_by": "cap"}

    async def caption(self, request: Request) -> Response:
        with self._taking_a_place(), refusing_mistakes(self._folder, self._name):
            image, fields = await read_upload(request)
            parameters = parse_fields(fields)
            job = self._job(image, parameters, decoding_options(parameters))
            result = await self._caption(request, job)
        return JSONResponse(record_of(result) | self._notes(job))

    async def chat(self, request: Request) -> Response:
        with self._taking_a_place(), refusing_mistakes(self._folder, self._name):
            chat = ChatRequest.model_validate_json(await read_body(request))
            chat.refuse_unsupported()
            job = self._job(chat.image(), chat, chat.options(self._pipeline.settings))
            result = await self._caption(request, job)
        return chat_response(chat, result, job.settings, {"model": self._name} | self._notes(job))

    async def models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._model]})

    async def model(self, request: Request) -> Response:
        if request.path_params["name"] != self._name:
            raise Refusal(404, "model_not_found", f"This server's one model is called {self._name}.", param="model")
        return JSONResponse(self._model)

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok", "requests": self._in_hand})

    async def openapi(self, request: Request) -> Response:
        return JSONResponse(describe_api(has_key=self._has_key))

    async def page(self, request: Request) -> Response:
        return page_response(self._name, self._pipeline.context_columns, has_key=self._has_key)

    @contextmanager
    def _taking_a_place(self) -> Generator[None]:
        """A request counts from before its body is read, so the limit also bounds the memory of uploads."""
        if self._in_hand >= limits.MAX_REQUESTS:
            message = f"The server has {limits.MAX_REQUESTS} requests in hand, which is its limit. Try again shortly."
            raise Refusal(429, "queue_full", message)
        self._in_hand += 1
        try:
            yield
        finally:
            self._in_hand -= 1

    def _job(self, image: bytes, parameters: Any, options: dict[str, Any]) -> Job:
        settings = settings_for(options, self._pipeline.settings)
        context = self._pipeline.check_context(context_values(parameters.context))
        return Job(image, settings, context, parameters.confidence)

    def _notes(self, job: Job) -> dict[str, Any]:
        """For the answer, if the model could not read all of the context."""
        notes = self._pipeline.context_notes([job.context])
        return {"notes": notes} if notes else {}

    async def _caption(self, request: Request, job: Job) -> CaptionResult:
        """Waits for the caption, or for the client to hang up. Once the body is read, it can send nothing else."""
        await asyncio.to_thread(check_image, job.image)
        captioning = asyncio.create_task(self._queue.caption(job))
        hanging_up = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([captioning, hanging_up], return_when=asyncio.FIRST_COMPLETED)
            if not captioning.done():
                raise ClientDisconnect
            return captioning.result()
        except UnreadableImage as error:
            raise Refusal(400, "invalid_image", f"The image cannot be read: {error.reason}. Send another.") from error
        finally:
            captioning.cancel()
            hanging_up.cancel()


def _error_response(request: Request, error: Any) -> Response:
    match error:
        case Refusal():
            return error.response()
        case ClientDisconnect():
            return Response(status_code=499)  # which nobody reads
        case HTTPException():
            code = error.detail.lower().replace(" ", "_")
            response = Refusal(error.status_code, code, f"{error.detail}. /openapi.json lists the routes.").response()
            response.headers.update(error.headers or {})
            return response
    cause = "ran out of memory" if is_out_of_memory(error) else "failed"
    return Refusal(500, "server_error", f"The server {cause}. Its log has the details.").response()
