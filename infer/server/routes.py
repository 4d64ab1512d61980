"""The routes, from a request to its answer."""

import asyncio
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...core.errors import CapError, is_out_of_memory
from ...evaluate.split_captions import caption_record
from ...vision.images import UnreadableImage
from ..pipeline import CaptionResult, Pipeline
from . import limits
from .access import Access, AccessMiddleware
from .batching import BatchQueue, Job
from .chat import ChatRequest, chat_response
from .draining import DrainingMiddleware
from .openapi import describe_api
from .page import page_response
from .parameters import Parameters, decoding_options, refusing_mistakes, settings_for
from .refusals import Refusal
from .uploads import check_image, read_body, read_upload


def build_app(pipeline: Pipeline, access: Access) -> Starlette:
    service = _Service(pipeline, access)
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
    def __init__(self, pipeline: Pipeline, access: Access) -> None:
        self._pipeline = pipeline
        self._has_key = bool(access.api_key)
        self._queue = BatchQueue(pipeline)
        self._in_hand = 0
        self._name = pipeline.runs[0].folder.resolve().name
        self._model = {"id": self._name, "object": "model", "created": int(time.time()), "owned_by": "cap"}

    async def caption(self, request: Request) -> Response:
        with self._taking_a_place(), refusing_mistakes():
            image, fields = await read_upload(request)
            parameters = Parameters.model_validate(dict(fields))
            settings = settings_for(decoding_options(parameters), self._pipeline.settings)
            result = await self._caption(request, Job(image, settings, parameters.confidence))
        return JSONResponse(_record_of(result))

    async def chat(self, request: Request) -> Response:
        with self._taking_a_place(), refusing_mistakes():
            chat = ChatRequest.model_validate_json(await read_body(request))
            chat.refuse_unsupported()
            settings = settings_for(chat.options(self._pipeline.settings), self._pipeline.settings)
            result = await self._caption(request, Job(chat.image(), settings, chat.confidence))
        return chat_response(chat, result, settings, self._name)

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
        return page_response(self._name, has_key=self._has_key)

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
        except CapError as error:  # the run's path is not the client's business
            raise CapError(str(error).replace(f"{self._pipeline.runs[0].folder}:", f"{self._name}:")) from error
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


def _record_of(result: CaptionResult) -> dict[str, Any]:
    """As `cap caption --json` gives it."""
    record = caption_record(result.captions)
    if result.confidences:
        record["confidence"] = result.confidences[0]
        for caption, confidence in zip(record.get("captions", []), result.confidences, strict=False):
            caption["confidence"] = confidence
    return record
