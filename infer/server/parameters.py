"""A request's parameters: its context and the decoding flags of `cap caption`, with limits on the costly ones."""

import dataclasses
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from ...core.errors import CapError
from ...models.context_text import parse_pairs
from ...trained.decoding import DecodeSettings
from . import limits
from .refusals import Refusal

_SETTINGS = [field for field in dataclasses.fields(DecodeSettings) if not field.metadata["hidden"]]
_NAMES = ["context", *(field.name for field in _SETTINGS)]
_FLAG = re.compile(r"(?<![\w-])(?<!cap train )--(" + "|".join(_NAMES).replace("_", "-") + r")\b")


def without_flags(text: str) -> str:
    """The command line's wording for a client, who knows `--max-words` as `max_words`."""
    return _FLAG.sub(lambda match: match[1].replace("-", "_"), text)


class _Common(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    confidence: bool = Field(False, description="Add a number from 0 to 1 that is low for doubtful captions.")
    context: list[str] | dict[str, Any] | None = Field(
        None, description="For a run that reads context: its columns' values, or NAME=VALUE for each."
    )


def _optional(field: dataclasses.Field[Any]) -> Any:
    return type(field.default) | None, Field(None, description=without_flags(field.metadata["help"]))


Parameters: Any = create_model("Parameters", __base__=_Common, **{field.name: _optional(field) for field in _SETTINGS})


def parse_fields(fields: Sequence[tuple[str, str]]) -> Any:
    """The `Parameters` in a query or a form, where `context` may be repeated."""
    context = [value for name, value in fields if name == "context"]
    return Parameters.model_validate({**dict(fields), "context": context})


def context_values(context: list[str] | dict[str, Any] | None) -> Mapping[str, object]:
    if len(str(context)) > limits.MAX_CONTEXT_CHARACTERS:
        message = f"context: is over this server's limit of {limits.MAX_CONTEXT_CHARACTERS:,} characters. Shorten it."
        raise Refusal(413, "setting_too_costly", message, param="context")
    try:
        return context if isinstance(context, dict) else parse_pairs(context or [])
    except ValueError as error:
        raise Refusal(400, "invalid_value", without_flags(str(error)), param="context") from error


def decoding_options(parameters: BaseModel) -> dict[str, Any]:
    """The decoding settings that a request gave."""
    return parameters.model_dump(include={field.name for field in _SETTINGS}, exclude_none=True)


def settings_for(options: dict[str, Any], defaults: DecodeSettings) -> DecodeSettings:
    """A request's options over the server's defaults."""
    for name, value in options.items():
        if name in limits.MAX_SETTINGS and value > (most := max(limits.MAX_SETTINGS[name], getattr(defaults, name))):
            message = f"{name} {value:,}: is over this server's limit of {most:,}. Ask for less."
            raise Refusal(413, "setting_too_costly", message, param=name)
        if isinstance(value, str) and len(value) > limits.MAX_TEXT_CHARACTERS:
            message = f"{name}: is over this server's limit of {limits.MAX_TEXT_CHARACTERS:,} characters. Shorten it."
            raise Refusal(413, "setting_too_costly", message, param=name)
    return defaults.with_options(options)


@contextmanager
def refusing_mistakes(folder: Path, name: str) -> Generator[None]:
    """Turns a failure to parse or to accept a request into its refusal. Clients know the run's `folder` as `name`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        param = ".".join(map(str, first["loc"]))[:200] or None
        cause = "no such parameter. /openapi.json lists them" if first["type"] == "extra_forbidden" else first["msg"]
        raise Refusal(400, "invalid_value", f"{param or 'The body'}: {cause}.", param=param) from error
    except CapError as error:
        message = without_flags(str(error).replace(f"{folder}:", f"{name}:"))
        raise Refusal(400, "invalid_value", message) from error
