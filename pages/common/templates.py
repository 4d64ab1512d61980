"""Filling the templates that lie beside the pages' code. They are named from `pages/`."""

import base64
import hashlib
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from ...core.console import printable

_FOLDER = Path(__file__).parents[1]
_COMMON_STYLES = ("common/page.css",)
_COMMON_SCRIPTS = ("common/dom.js", "common/search.js", "common/gallery.js")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"commas": "{:,}".format, "points": lambda score: f"{100 * score:.1f}"}


class _Inlined(NamedTuple):
    source: str
    hash: str  # by which the page's Content-Security-Policy admits the source


def fill(template: str, *, styles: Sequence[str], scripts: Sequence[str], **values: Any) -> bytes:
    """A whole page. Its scripts follow the common ones in a single module, so they share their top-level names."""
    style = _inline(*_COMMON_STYLES, *styles)
    script = _inline(*_COMMON_SCRIPTS, *scripts)
    return printable(_TEMPLATES.get_template(template).render(values, style=style, script=script)).encode()


def deflated(content: bytes) -> str:
    """What `inflate` in `dom.js` unpacks. It is base64, so no caption can end the element that holds it."""
    return base64.b64encode(zlib.compress(content)).decode()


def _inline(*names: str) -> _Inlined:
    source = "\n".join((_FOLDER / name).read_text("utf-8") for name in names)
    sha256 = hashlib.sha256(source.encode()).digest()
    return _Inlined(source, f"sha256-{base64.b64encode(sha256).decode()}")
