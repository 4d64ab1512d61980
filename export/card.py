"""Filling a model card's template."""

from pathlib import Path
from typing import Any

import jinja2

from ..core.console import printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"commas": "{:,}".format, "points": lambda score: f"{100 * score:.1f}"}


def fill(template: str, **values: Any) -> bytes:
    return printable(_TEMPLATES.get_template(template).render(values)).encode()
