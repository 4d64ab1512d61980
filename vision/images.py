"""Decodes a photograph, whatever its name or format, to upright RGB."""

import io
import os
import stat
import struct
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from ..core import limits
from ..core.errors import CapError

# Named one by one, since Pillow would also hand EPS to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(CapError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)  # both, so that it survives pickling between processes
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}. Replace it or leave it out."


def load_image(source: str | Path | bytes | Image.Image) -> Image.Image:
    """The whole first frame at full size, turned upright, with anything transparent laid on white."""
    with _opened(source) as image:
        image.load()
        turn = _turn(image)  # after loading, since Pillow turns a TIFF itself
        picture = _rgb(image)
    picture = picture if turn is None else picture.transpose(turn)
    picture.info = {}  # or loading the result again would turn it twice
    return picture


def check_image(path: str | Path) -> str | None:
    """Why `load_image` would fail, as far as the file's two ends show; None if it looks sound."""
    try:
        with _opened(path) as image:
            if not _ends_whole(path, image.format):
                image.load()  # phones append videos to whole photographs, so only decoding can tell
            return None
    except UnreadableImage as error:
        return error.reason


def _ends_whole(path: str | Path, format: str | None) -> bool:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - 64, 0))
        return _END_MARKS.get(format or "", b"") in file.read()


@contextmanager
def _opened(source: str | Path | bytes | Image.Image) -> Generator[Image.Image]:
    """Yields the image with only its header read; whatever goes wrong in the block becomes `UnreadableImage`."""
    name = str(source) if isinstance(source, str | os.PathLike) else "The image"
    try:
        if isinstance(source, Image.Image):
            yield _within_limit(source, name)
        else:
            with _stream(source, name) as file:
                yield _within_limit(_identify(file, name), name)
    except UnreadableImage:
        raise
    except Exception as error:  # Pillow's decoders raise nearly every kind
        raise UnreadableImage(name, _reason(error)) from error


def _stream(source: str | Path | bytes, name: str) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not stat.S_ISREG(os.stat(source).st_mode):
        raise UnreadableImage(name, "not a file")
    return open(source, "rb")


@cache
def _formats() -> list[str]:
    Image.init()
    with suppress(ImportError):
        import_module("pillow_heif").register_heif_opener()
    return [format for format in _FORMATS if format in Image.OPEN]


def _identify(file: IO[bytes], name: str) -> Image.Image:
    """`Image.open` without its limit on pixels, which is lower than ours and can only be changed for all threads."""
    start = file.read(16)
    reason = "not a photograph in a known format" if start else "the file is empty"
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and "HEIF" not in _formats():
        reason = "HEIC needs a decoder (pip install pillow-heif)"
    for format in _formats() if start else ():
        factory, accepts = Image.OPEN[format]
        if accepts and accepts(start) is True:
            file.seek(0)
            try:
                return factory(file, "")
            except (SyntaxError, IndexError, TypeError, struct.error):
                reason = reason if "HEIC" in reason else f"a damaged {format} file"
    raise UnreadableImage(name, reason)


def _within_limit(image: Image.Image, name: str) -> Image.Image:
    width, height = image.size
    if width * height > limits.MAX_PIXELS:
        raise UnreadableImage(name, f"{width:,} × {height:,} pixels, over the limit of {limits.MAX_PIXELS:,}")
    if not width * height:
        raise UnreadableImage(name, "no pixels")
    return image


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if isinstance(error, OSError) and error.errno:
        return f"cannot be read ({os.strerror(error.errno)})"
    if isinstance(error, Image.DecompressionBombError):
        return "over the decoder's limit on pixels"
    if isinstance(error, MemoryError):
        return "too large for the memory"
    return "the file is cut short" if "truncated" in str(error).lower() else "the file is damaged"


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF says nothing about the pixels
        return None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    picture = Image.new("RGB", image.size, "white")
    picture.paste(layer, mask=layer)
    return picture


def _eight_bits(image: Image.Image) -> Image.Image:
    """Rescales deep grey, which Pillow would clip. 32-bit modes state no range, so the values have to show it."""
    stored = np.asarray(image)
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        high = 65535
    elif low == 0:
        high = next((top for top in (1, 255, 65535)[image.mode == "I" :] if high <= top), high)
    values = values / (high - low or 1) - low / (high - low or 1)
    grey = Image.fromarray((values * 255).round().astype(np.uint8))
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(stored != clear).convert("L"))
    return grey
