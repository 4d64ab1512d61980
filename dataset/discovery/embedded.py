"""Captions inside the images' own files, where Lightroom, Photoshop and exiftool keep them: XMP, IPTC and EXIF."""

import html
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...core.console import Progress
from ..entries import Item
from ..packed import open_image
from ..parsing.cells import is_sentence
from ..parsing.columns import OWN_IMAGE
from ..parsing.records import Placed, read_objects
from ..settings import ReadSettings

COLUMN = "exif"  # what --caption-column calls them
_XMP_DESCRIPTION = re.compile(r"<dc:description[^>]*>\s*<rdf:Alt[^>]*>\s*<rdf:li[^>]*>([^<]*)<")
_IPTC_CAPTION = (2, 120)
_EXIF_DESCRIPTION = 270
_CAMERA_DEFAULT = re.compile(r"(?i)(\w+ )*(digital camera|dsc)|default|dcim[\\/].*")
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF")
_PROBED = 30


def read_embedded(root: Path, images: Sequence[str], settings: ReadSettings) -> Iterator[Item]:
    def rows() -> Iterator[Placed]:
        with Progress("reading captions", len(images)) as progress:
            for image in images:
                if caption := _embedded_caption(root / image):
                    yield image, {OWN_IMAGE: PurePosixPath(image), COLUMN: (caption,)}
                progress.advance()

    return read_objects(root, rows(), settings)


def point_to_embedded(root: Path, images: Sequence[str]) -> list[str]:
    """A notice, if a sample of the images has captions inside."""
    for image in images[:: max(len(images) // _PROBED, 1)]:
        caption = _embedded_caption(root / image)
        if is_sentence(caption):
            where = f"{image} has a caption in its EXIF, IPTC or XMP metadata ({caption!r:.80})."
            return [f"{where} To use such captions, give --caption-column {COLUMN}."]
    return []


def _embedded_caption(path: Path) -> str:
    from PIL import Image, IptcImagePlugin

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            open_image(path) as file,
            Image.open(file, formats=_FORMATS) as image,
        ):
            xmp = _XMP_DESCRIPTION.search(_decode(image.info.get("xmp")))
            iptc = IptcImagePlugin.getiptcinfo(image) or {}
            exif = image.getexif().get(_EXIF_DESCRIPTION)
    except Exception:  # Pillow's parsers raise many kinds of error; extraction reports the image as unreadable
        return ""
    # Pillow takes EXIF's bytes for Latin-1, although programs write UTF-8.
    exif = exif.encode("latin-1", "replace") if isinstance(exif, str) else exif
    texts = (html.unescape(xmp[1]).strip() if xmp else "", _decode(iptc.get(_IPTC_CAPTION)), _decode(exif))
    return next((text for text in texts if text and not _CAMERA_DEFAULT.fullmatch(text)), "")


def _decode(value: Any) -> str:
    if not isinstance(value, bytes):
        return value if isinstance(value, str) else ""
    try:
        return value.decode().strip("\0 \n")
    except UnicodeDecodeError:
        return value.decode("cp1252", "replace").strip("\0 \n")
