"""A page to draw on in pixels, measured from its top left corner."""

import io
from bisect import bisect_right
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Affine2D
from PIL import Image

from ...core.console import printable

INK = "#1c2330"


class Canvas:
    """Pictures are pasted as arrays and shapes go straight to Agg: an Axes for each word would be slow.

    Text is never parsed as mathtext or TeX.
    """

    def __init__(self, families: list[str]) -> None:
        self._families = families
        self._figure = Figure(figsize=(1, 1), dpi=72)  # so that a point is a pixel
        self._canvas = FigureCanvasAgg(self._figure)
        self._flip = Affine2D()
        self._pictures: list[tuple[int, int, np.ndarray]] = []
        self._marks: list[Rectangle | Text] = []

    def _font(self, size: int, bold: bool) -> FontProperties:
        return FontProperties(family=self._families, size=size, weight="bold" if bold else "normal")

    def fitting(self, text: str, room: float, size: int, *, bold: bool = False) -> int:
        """How many of the first characters fit into `room`; at least one."""
        renderer, font = self._canvas.get_renderer(), self._font(size, bold)

        def width(count: int) -> float:
            return renderer.get_text_width_height_descent(_plain(text[:count]), font, ismath=False)[0]

        return 1 + bisect_right(range(2, min(len(text), int(room)) + 1), room, key=width)

    def shorten(self, text: str, room: float, size: int, *, bold: bool = False) -> str:
        if self.fitting(text, room, size, bold=bold) >= len(text):
            return text
        return text[: self.fitting(text, room - size, size, bold=bold)] + "…"

    def wrap(self, text: str, room: float, size: int) -> list[str]:
        """Breaks at spaces or, in a script without them, anywhere."""
        lines, text = [], " ".join(text.split())
        while text:
            end = self.fitting(text, room, size)
            if end < len(text) and " " in text[: end + 1]:
                end = text.rindex(" ", 0, end + 1)
            lines.append(text[:end])
            text = text[end:].lstrip()
        return lines

    def text(
        self, x: float, y: float, text: str, size: int, colour: str = INK, *, bold: bool = False, ha: Any = "left"
    ) -> None:
        mark = Text(x, y, _plain(text), color=colour, fontproperties=self._font(size, bold), parse_math=False)
        mark.set(horizontalalignment=ha, usetex=False)
        self._marks.append(mark)

    def box(self, x: float, y: float, width: float, height: float, colour: str, *, line: float = 0) -> None:
        """A filled rectangle or, given a line's width, its outline."""
        self._marks.append(Rectangle((x, y), width, height, color=colour, fill=not line, linewidth=line))

    def picture(self, x: int, y: int, pixels: np.ndarray) -> None:
        """Takes [height, width, 3] uint8. Pictures lie under all boxes and text."""
        self._pictures.append((x, y, pixels))

    def to_png(self, width: int, height: int) -> bytes:
        self._figure.set_size_inches((width + 0.01) / 72, (height + 0.01) / 72)  # Agg rounds down
        self._flip.scale(1, -1).translate(0, height)
        renderer = self._canvas.get_renderer()
        page = np.asarray(renderer.buffer_rgba())
        page[:] = 255
        for x, y, pixels in self._pictures:
            page[y : y + pixels.shape[0], x : x + pixels.shape[1], :3] = pixels
        for mark in self._marks:
            mark.set(figure=self._figure, transform=self._flip)
            mark.draw(renderer)
        content = io.BytesIO()
        Image.fromarray(page).convert("RGB").save(content, "PNG", compress_level=3)
        return content.getvalue()


def _plain(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")
