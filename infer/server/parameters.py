"""A request's parameters: the decoding flags of `cap caption`, with limits on the costly ones."""

import dataclasses
import re
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from ...core.errors import CapError
from ...trained.decoding import DecodeSettings
from . import limits
from .refusals import Refusal

_SETTINGS = [field for field in dataclasses.fields(DecodeSettings) if not field.metadata["hidden"]]
_FLAG = re.compile(r"(?<![\w-])--(" + "|".join(field.name.replace("_", "-") for field in _SETTINGS) + r")\b")


def without_flags(text: str) -> str:
    """The command line's wording for a client, who knows `--max-words` as `max_words`."""
    return _FLAG.sub(lambda match: match[1].replace("-", "_"), text)


class _Common(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    confidence: bool = Field(False, description="Add a number from 0 to 1 that is low for doubtful captions.")


def _optional(field: dataclasses.Field[Any]) -> Any:
    return type(field.default) | None, Field(None, description=without_flags(field.metadata["help"]))


Parameters: Any = create_model("Parameters", __base__=_Common, **{field.name: _optional(field) for field in _SETTINGS})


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
def refusing_mistakes() -> Generator[None]:
    """Turns a failure to parse or to accept a request into its refusal."""
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        name = ".".join(map(str, first["loc"]))[:200] or None
        cause = "no such parameter. /openapi.json lists them" if first["type"] == "extra_forbidden" else first["msg"]
        raise Refusal(400, "invalid_value", f"{name or 'The body'}: {cause}.", param=name) from error
    except CapError as error:
        raise Refusal(400, "invalid_value", without_flags(str(error))) from error
