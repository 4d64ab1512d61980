"""Reading a request's body, and the image in it, within the limits."""

import asyncio
import io
from collections.abc import AsyncGenerator

from PIL import Image
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ...core.console import size
from ...vision.pixels import readable_formats
from . import limits
from .refusals import NEVER_FETCHES, Refusal


async def read_body(request: Request) -> bytes:
    _check_length(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(limits.MAX_UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_length(len(body))
    except TimeoutError:
        message = f"The body did not arrive within {limits.MAX_UPLOAD_SECONDS} seconds. Send a smaller image."
        raise Refusal(408, "upload_too_slow", message) from None
    return bytes(body)


def _check_length(length: int) -> None:
    if length > limits.MAX_BODY_BYTES:
        message = f"The body is over the limit of {size(limits.MAX_BODY_BYTES)}. Send a smaller image."
        raise Refusal(413, "body_too_large", message)


async def read_upload(request: Request) -> tuple[bytes, list[tuple[str, str]]]:
    """The image, which is the body or a form's one file, and the parameters in the query and the form."""
    body = await read_body(request)
    fields = request.query_params.multi_items()
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return body, fields

    async def chunks() -> AsyncGenerator[bytes]:
        yield body

    try:
        form = await MultiPartParser(request.headers, chunks(), max_files=1, max_fields=limits.MAX_FIELDS).parse()
    except (MultiPartException, FormParserError) as error:
        raise Refusal(400, "invalid_form", f"The form cannot be read ({error}). Send one image file.") from error
    files = [await value.read() for _, value in form.multi_items() if isinstance(value, UploadFile)]
    await form.close()
    if not files:
        raise Refusal(400, "no_image", f"The form holds no file. {NEVER_FETCHES} With curl, write -F image=@cat.jpg.")
    return files[0], fields + [(name, value) for name, value in form.multi_items() if isinstance(value, str)]


def check_image(content: bytes) -> None:
    """Reads only the header, so that a refusal waits for no model and decodes no pixel."""
    too_large = f"The image is over the limit of {limits.MAX_PIXELS:,} pixels. Scale it down."
    try:
        with Image.open(io.BytesIO(content), formats=readable_formats()) as image:
            width, height = image.size
    except Image.DecompressionBombError as error:
        raise Refusal(413, "image_too_large", too_large) from error
    except Exception as error:  # Pillow's decoders raise nearly every kind
        formats = ", ".join(readable_formats())
        message = f"Not an image in a known format ({formats}). Send the file's own bytes. {NEVER_FETCHES}"
        raise Refusal(400, "invalid_image", message) from error
    if width * height > limits.MAX_PIXELS:
        raise Refusal(413, "image_too_large", too_large)
