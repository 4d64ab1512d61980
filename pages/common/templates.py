"""Filling the templates that lie beside the pages' code. They are named from `pages/`."""

import base64
import hashlib
import zlib
from pathlib import Path
from typing import Any

import jinja2

from ...core.console import printable

_FOLDER = Path(__file__).parents[1]
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"commas": "{:,}".format, "points": lambda score: f"{100 * score:.1f}"}


def fill(template: str, **values: Any) -> bytes:
    return printable(_TEMPLATES.get_template(template).render(values)).encode()


def deflated(content: bytes, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> str:
    """What `inflate` in `page.js` unpacks. It is base64, so no caption can end the element that holds it."""
    compressor = zlib.compressobj(strategy=strategy)
    return base64.b64encode(compressor.compress(content) + compressor.flush()).decode()


def inline(*names: str) -> tuple[str, str]:
    """Styles or scripts as one text, and the hash by which a Content-Security-Policy admits it."""
    source = "".join((_FOLDER / name).read_text("utf-8") for name in names)
    return source, "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
