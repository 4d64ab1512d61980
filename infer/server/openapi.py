"""`/openapi.json`. The parameters' schemas come from the classes that parse them."""

from importlib.metadata import version
from typing import Any

from .chat import TEXT_IS_NOT_READ, ChatRequest
from .parameters import Parameters

_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_FILE = {"type": "string", "format": "binary"}


def describe_api(*, has_key: bool) -> dict[str, Any]:
    parameters = Parameters.model_json_schema()["properties"]
    parameters["context"] = _array(_TEXT) | {"description": "For a run that reads context: NAME=VALUE for each column."}
    chat = ChatRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas = chat.pop("$defs") | {"ChatRequest": chat}
    security = [{"key": []}] if has_key else []

    form = _object(image=_FILE, **parameters) | {"required": ["image"]}
    scored = _object(caption=_TEXT, score=_NUMBER, confidence=_NUMBER)
    captioned = _object(caption=_TEXT, confidence=_NUMBER, captions=_array(scored), notes=_array(_TEXT))
    caption = _operation("caption", "Caption one image.", {"application/json": captioned}) | {
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in parameters.items()],
        "requestBody": _body({"application/octet-stream": _FILE, "multipart/form-data": form}),
        "security": security,
    }
    completions = {"application/json": _object(), "text/event-stream": _TEXT}
    complete = _operation("chat", f"Caption one image, in OpenAI's format. {TEXT_IS_NOT_READ}", completions) | {
        "requestBody": _body({"application/json": {"$ref": "#/components/schemas/ChatRequest"}}),
        "security": security,
    }
    models = _operation("models", "List the one model, in OpenAI's format.", {"application/json": _object()})
    health = _operation("health", "Say that the server is ready.", {"application/json": _object(status=_TEXT)})
    return {
        "openapi": "3.1.0",
        "info": {"title": "cap", "version": version("cap-captioning")},
        "paths": {
            "/caption": {"post": caption},
            "/v1/chat/completions": {"post": complete},
            "/v1/models": {"get": models | {"security": security}},
            "/health": {"get": health},
        },
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(name: str, summary: str, answers: dict[str, Any]) -> dict[str, Any]:
    nullable = {"type": ["string", "null"]}
    error = _object(error=_object(message=_TEXT, type=_TEXT, param=nullable, code=_TEXT))
    responses = {
        "200": {"description": "Done.", "content": _content(answers)},
        "4XX": {"description": "Refused.", "content": _content({"application/json": error})},
    }
    return {"operationId": name, "summary": summary, "responses": responses}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    return {"required": True, "content": _content(schemas)}


def _content(schemas: dict[str, Any]) -> dict[str, Any]:
    return {media_type: {"schema": schema} for media_type, schema in schemas.items()}
