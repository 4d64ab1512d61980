"""Decodes an image, whatever its name or format, to upright RGB."""

import io
import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from ..core import limits
from ..core.errors import CapError
from ..dataset.packed import open_image, stat_image
from .pixels import readable_formats, upright_rgb

ImageSource = str | Path | bytes | IO[bytes] | np.ndarray | Image.Image


class UnreadableImage(CapError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)  # both, so that it survives pickling between processes
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}. Replace it or leave it out."


class _Refused(Exception):
    """Its message is the reason."""


def load_image(source: ImageSource) -> Image.Image:
    """The whole first frame at full size, turned upright, with anything transparent laid on white."""
    try:
        with _open(source) as image:
            width, height = image.size  # only the header has been read
            if width * height > limits.MAX_PIXELS:
                raise _Refused(f"{width:,} × {height:,} pixels, over the limit of {limits.MAX_PIXELS:,}")
            if not width * height:
                raise _Refused("no pixels")
            return upright_rgb(image)
    except Exception as error:  # Pillow's decoders raise nearly every kind
        name = str(source) if isinstance(source, str | os.PathLike) else "The image"
        raise UnreadableImage(name, _reason(error)) from error


@contextmanager
def _open(source: ImageSource) -> Generator[Image.Image]:
    if isinstance(source, Image.Image | np.ndarray):
        yield source if isinstance(source, Image.Image) else Image.fromarray(source)
    elif isinstance(source, str | os.PathLike):
        if not stat_image(source).st_size:  # which pipes and devices lack too
            raise _Refused("the file is empty")
        with open_image(source) as file:
            yield Image.open(file, formats=readable_formats())
    else:
        file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
        yield Image.open(file, formats=readable_formats())


def _reason(error: Exception) -> str:
    match error:
        case _Refused():
            return str(error)
        case Image.UnidentifiedImageError():
            return "not an image in a known format (for HEIC, pip install pillow-heif)"
        case FileNotFoundError():
            return "no such file"
        case OSError(strerror=str(cause)):
            return f"cannot be read ({cause})"
        case Image.DecompressionBombError():
            return "over the decoder's limit on pixels"
        case MemoryError():
            return "too large for the memory"
    return "the file is cut short" if "truncated" in str(error).lower() else "the file is damaged"
