"""OpenAI's chat completions, as far as they make sense for a captioner."""

import base64
import json
import secrets
import time
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import JSONResponse, Response

from ...trained.decoding import DecodeSettings
from ..pipeline import CaptionResult
from .parameters import Parameters, decoding_options
from .refusals import NEVER_FETCHES, Refusal

TEXT_IS_NOT_READ = "The messages' text is not read, since the model keeps to the task and the prompt of its training."

_FOR_OPENAI_ITSELF = ("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key")
# Options that a captioner lacks, each with the values that ask for nothing. Many clients always send those.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "stop": ([], ""),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "parallel_tool_calls": (False, True),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
}


class ImageUrl(BaseModel):
    url: str = Field(description="data:image/jpeg;base64,...")


class Part(BaseModel):
    type: str
    image_url: ImageUrl | str | None = None


class Message(BaseModel):
    role: str
    content: list[Part] | str | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(Parameters):
    model_config = ConfigDict(extra="allow")  # for `refuse_unsupported` to judge

    model: str | None = Field(None, description="Any name: the server has one model.")
    messages: list[Message] = Field(description=f"With one image, in an image_url part. {TEXT_IS_NOT_READ}")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = Field(None, ge=1, description="How many captions to give.")
    max_tokens: int | None = Field(None, ge=1, description="Lowers max_words.")
    max_completion_tokens: int | None = Field(None, ge=1, description="The same as max_tokens.")
    temperature: float | None = Field(None, ge=0, le=2, description="0 searches. Above 0, the caption is sampled.")

    def refuse_unsupported(self) -> None:
        for name, value in self.model_extra.items():
            if value is not None and name not in _FOR_OPENAI_ITSELF and value not in _UNSUPPORTED.get(name, ()):
                message = f"{name[:200]}: a captioner has no such option. Leave it out."
                raise Refusal(400, "unsupported_parameter", message, param=name[:200])

    def options(self, defaults: DecodeSettings) -> dict[str, Any]:
        """OpenAI's parameters and cap's own, as decoding settings."""
        options = decoding_options(self)
        if self.temperature == 0:
            options |= {"sample": False, "temperature": 1.0, "top_k": 0, "top_p": 1.0}
        elif self.temperature:
            options |= {"sample": True, "temperature": max(self.temperature, 0.01)}
        if self.n:
            options.setdefault("captions", self.n)
        if most_tokens := self.max_completion_tokens or self.max_tokens:
            options["max_words"] = min(most_tokens, options.get("max_words", defaults.max_words))
        return options

    def image(self) -> bytes:
        """The one image since the last answer. Clients send the whole conversation each time."""
        turn = takewhile(lambda message: message.role != "assistant", reversed(self.messages))
        parts = [part for message in turn if isinstance(message.content, list) for part in message.content]
        images = [part.image_url for part in parts if part.type == "image_url" and part.image_url]
        if len(images) != 1:
            message = (
                f"The last turn has {len(images)} images. Send exactly one, as a data: URL in an image_url part. "
                "This model captions an image, and cannot answer questions."
            )
            raise Refusal(400, "one_image_needed", message, param="messages")
        return _decode_data_url(images[0] if isinstance(images[0], str) else images[0].url)


def _decode_data_url(url: str) -> bytes:
    header, _, data = url.partition(",")
    header = header.lower()
    if not (header.startswith("data:") and header.endswith(";base64")):
        message = f"{NEVER_FETCHES} Send the image itself, as data:image/jpeg;base64,..."
        raise Refusal(400, "invalid_image_url", message, param="messages")
    try:
        return base64.b64decode(data, altchars="-_")  # line breaks and the URL-safe alphabet are common
    except ValueError as error:
        message = "The image's data: URL is not valid base64. Encode the whole file."
        raise Refusal(400, "invalid_image_url", message, param="messages") from error


def chat_response(
    request: ChatRequest, result: CaptionResult, settings: DecodeSettings, about: dict[str, Any]
) -> Response:
    """`about` has the model's name, and whatever else the answer and each of its chunks should say."""
    choices = []
    for index, caption in enumerate(result.captions):
        choice = {
            "index": index,
            "message": {"role": "assistant", "content": caption.text},
            "logprobs": None,
            "finish_reason": "length" if len(caption.tokens) >= settings.max_words else "stop",
        }
        if result.confidences:
            choice["confidence"] = result.confidences[index]
        choices.append(choice)
    tokens = sum(len(caption.tokens) for caption in result.captions)
    usage = {"prompt_tokens": 0, "completion_tokens": tokens, "total_tokens": tokens}
    heading = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), **about}
    if not request.stream:
        return JSONResponse(heading | {"object": "chat.completion", "choices": choices, "usage": usage})

    chunks: list[dict[str, Any]] = [{"choices": [delta]} for choice in choices for delta in _deltas(choice)]
    if request.stream_options and request.stream_options.include_usage:
        chunks.append({"choices": [], "usage": usage})
    events = [json.dumps(heading | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return Response("".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]), media_type="text/event-stream")


def _deltas(choice: dict[str, Any]) -> list[dict[str, Any]]:
    """A caption comes in one piece: until beam search ends, even its first word may change."""
    content = {"index": choice["index"], "delta": choice["message"], "finish_reason": None}
    ending = {key: value for key, value in choice.items() if key != "message"}
    return [content, ending | {"delta": {}}]
