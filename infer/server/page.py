"""The page at `/`. It is one response, and its policy lets it talk to this server alone."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import jinja2
from starlette.responses import HTMLResponse

from ...core.console import printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def page_response(name: str, context_columns: Sequence[str], *, has_key: bool) -> HTMLResponse:
    nonce = secrets.token_hex(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    page = _TEMPLATES.get_template("page.html").render(name=name, columns=context_columns, has_key=has_key, nonce=nonce)
    return HTMLResponse(printable(page), headers={"Content-Security-Policy": policy})
