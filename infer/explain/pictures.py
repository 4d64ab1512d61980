"""Draws an explanation: the photograph and its caption, then a card for each word."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from .canvas import INK, Canvas
from .explanation import Explanation
from .fonts import families_for

_PATCH, _BALANCED, _CONCEPT = "#f59e0b", "#f1eeec", "#6d4fe0"
_OBJECTS = ("#12c9bb", "#fb7fa8")  # the first and the second
_MUTED, _TRACK = "#667085", "#eceef3"
_GATE = LinearSegmentedColormap.from_list("gate", [_PATCH, _BALANCED, _CONCEPT])
_GLOW, _SHADE = np.array([255, 200, 70]), np.array([0, 5, 18])

# In pixels.
_MARGIN, _GAP = 32, 22
_CARD, _NARROW_CARD = 232, 168
_WORD_HEIGHT, _BAR_HEIGHT, _GATE_HEIGHT, _KEY_HEIGHT = 32, 20, 44, 24

_MOST_CARDS = 300


class _Part(NamedTuple):
    """A band of every card."""

    height: int
    draw: Callable[[int, int, int], None]  # step, x, y


def draw_explanation(image: Image.Image, explanation: Explanation) -> bytes:
    """A PNG that shows, word by word, those parts of the explanation that exist."""
    texts = [explanation.caption, *explanation.words, *explanation.labels, *explanation.concept_words]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # said once instead
        canvas = Canvas(families_for("".join(texts)))
        return canvas.to_png(*_Page(canvas, image.convert("RGB"), explanation).draw())


class _Page:
    def __init__(self, canvas: Canvas, image: Image.Image, explanation: Explanation) -> None:
        self.canvas, self.image, self.shown = canvas, image, explanation
        self.steps = min(len(explanation.words), _MOST_CARDS)
        long = self.steps > 28
        self.card = _NARROW_CARD if long else _CARD
        self.columns = 10 if long else _columns(self.steps)
        self.thumbnail = _fit(image, self.card, self.card * 4 // 3)
        self.parts: list[_Part] = []
        self.keys: list[tuple[tuple[str, ...], str]] = []  # the legend's colours and text
        self._choose_parts()

    def _choose_parts(self) -> None:
        shown = self.shown
        objects = shown.objects if shown.objects is not None and shown.objects.size else None
        if shown.patches is not None or (objects is not None and shown.boxes is not None):
            self.parts.append(_Part(len(self.thumbnail) + 8, self._photograph))
        if shown.patches is not None:
            self.keys.append(((_PATCH,), "Patches: the brighter, the more attention"))
        if objects is not None:
            self.keys.append((_OBJECTS, "Objects: the two with the most attention"))
            numbered = [f"box {index + 1}" for index in range(objects.shape[1])]
            self._add_bars(objects, shown.labels or numbered, _OBJECTS)
        if shown.concepts is not None and shown.concept_words:
            self.keys.append(((_CONCEPT,), "Concepts: the three with the most attention"))
            self._add_bars(shown.concepts, shown.concept_words, (_CONCEPT,) * 3)
        if shown.gate is not None:
            self.keys.append(((_PATCH, _BALANCED, _CONCEPT), "Context gate: its channels, sorted, and their mean"))
            self.parts.append(_Part(_GATE_HEIGHT, self._gate))

    def draw(self) -> tuple[int, int]:
        """Returns the page's width and height."""
        width = 2 * _MARGIN + self.columns * (self.card + _GAP) - _GAP
        y = self._header(width)
        if self.parts and self.steps:
            self.canvas.box(_MARGIN, y + 22, width - 2 * _MARGIN, 2, _TRACK)
            y += 24
            pitch = _GAP + _WORD_HEIGHT + sum(part.height for part in self.parts)
            for step in range(self.steps):
                row, column = divmod(step, self.columns)
                self._card(step, _MARGIN + column * (self.card + _GAP), y + _GAP + row * pitch)
            y += math.ceil(self.steps / self.columns) * pitch
            if self.steps < len(self.shown.words):
                y += 32
                self.canvas.text(_MARGIN, y, f"The first {self.steps} of {len(self.shown.words):,} words", 16, _MUTED)
        return width, y + _MARGIN

    def _header(self, width: int) -> int:
        photograph = _fit(self.image, 360, 260)
        self.canvas.picture(_MARGIN, _MARGIN, photograph)
        x, y = _MARGIN + photograph.shape[1] + 28, _MARGIN
        size = 34 if len(self.shown.caption) < 160 else 20
        for line in self.canvas.wrap(self.shown.caption, width - _MARGIN - x, size):
            self.canvas.text(x, y + size, line, size)
            y += size * 4 // 3
        y = max(y + 16, _MARGIN + len(photograph) - len(self.keys) * _KEY_HEIGHT)
        for colours, text in self.keys:
            for index, colour in enumerate(colours):
                self.canvas.box(x + 30 * index / len(colours), y + 9, 30 / len(colours), 14, colour)
            self.canvas.text(x + 40, y + 22, text, 16, _MUTED)
            y += _KEY_HEIGHT
        return y

    def _card(self, step: int, x: int, y: int) -> None:
        size = 21 if self.card == _CARD else 17
        word = self.canvas.shorten(self.shown.words[step], self.card - 30, size, bold=True)
        self.canvas.text(x, y + 22, word, size, bold=True)
        self.canvas.text(x + self.card, y + 22, str(step + 1), 13, _MUTED, ha="right")
        y += _WORD_HEIGHT
        for part in self.parts:
            part.draw(step, x, y)
            y += part.height

    def _photograph(self, step: int, x: int, y: int) -> None:
        shown, (height, width) = self.shown, self.thumbnail.shape[:2]
        x += (self.card - width) // 2
        lit = self.thumbnail if shown.patches is None else _spotlight(self.thumbnail, shown.patches[step])
        self.canvas.picture(x, y, lit)
        if shown.objects is None or shown.boxes is None:
            return
        weights = np.nan_to_num(shown.objects[step])
        boxes = np.nan_to_num(shown.boxes / np.tile(self.image.size, 2)).clip(0, 1) * np.tile([width, height], 2)
        for rank, index in reversed(list(enumerate(_top(weights, len(_OBJECTS))))):
            if weights[index] >= max(0.01, weights.max() / 5):  # a box with a sliver of the attention would mislead
                left, upper, right, lower = boxes[index].tolist()
                self.canvas.box(x + left, y + upper, right - left, lower - upper, _OBJECTS[rank], line=3 - rank)

    def _add_bars(self, weights: np.ndarray, names: list[str], colours: tuple[str, ...]) -> None:
        """Adds a band with a bar of each colour, for the heaviest of `weights`, [words, names]."""
        start = self.card // 2 - 4
        length = self.card - start - 38

        def draw(step: int, x: int, y: int) -> None:
            row = np.nan_to_num(weights[step]).clip(0, 1)
            for index, colour in zip(_top(row, len(colours)), colours, strict=False):
                self.canvas.text(x, y + 14, self.canvas.shorten(names[index], start - 4, 14), 14)
                self.canvas.box(x + start, y + 4, length, 11, _TRACK)
                self.canvas.box(x + start, y + 4, length * float(row[index]), 11, colour)
                self.canvas.text(x + self.card, y + 14, f"{row[index]:.0%}", 13, _MUTED, ha="right")
                y += _BAR_HEIGHT

        self.parts.append(_Part(min(len(colours), len(names)) * _BAR_HEIGHT + 8, draw))

    def _gate(self, step: int, x: int, y: int) -> None:
        assert self.shown.gate is not None
        gate = np.nan_to_num(self.shown.gate[step], nan=0.5).clip(0, 1)
        mean = float(gate.mean())
        self.canvas.picture(x, y + 4, _strip(np.sort(gate), self.card, 14))
        self.canvas.box(x + mean * (self.card - 3), y + 1, 3, 20, INK)
        self.canvas.text(x, y + 35, "patches", 12, _MUTED)
        self.canvas.text(x + self.card / 2, y + 35, f"{mean:.2f}", 13, ha="center")
        self.canvas.text(x + self.card, y + 35, "concepts", 12, _MUTED, ha="right")


def _columns(cards: int) -> int:
    """From four to seven: the fewest rows, then the fullest last row."""
    rows = max(1, math.ceil(cards / 7))
    return max(4, math.ceil(cards / rows))


def _top(weights: np.ndarray, most: int) -> list[int]:
    return np.argsort(-weights, kind="stable")[:most].tolist()


def _fit(image: Image.Image, width: int, height: int) -> np.ndarray:
    scale = min(width / image.width, height / image.height)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return np.asarray(image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3))


def _spotlight(pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Dims the photograph where attention is low. The scale starts at zero, so even attention looks even."""
    side = math.isqrt(len(weights))
    grid = np.nan_to_num(weights).astype(np.float32).reshape(side, side)
    heat = np.asarray(Image.fromarray(grid).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))
    heat = (heat / max(heat.max(), 1e-12)).clip(0, 1)[..., None] ** 0.7
    dim = 0.25 * pixels.mean(axis=-1, keepdims=True) + 0.25 * pixels + _SHADE
    lit = 0.5 * pixels + 0.5 * _GLOW
    return (dim + heat * (lit - dim)).astype(np.uint8)


def _strip(values: np.ndarray, width: int, height: int) -> np.ndarray:
    columns = values[np.arange(width) * len(values) // width].astype(float)
    return np.broadcast_to(np.asarray(_GATE(columns, bytes=True))[:, :3], (height, width, 3))
