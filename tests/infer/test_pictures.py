import io
import string

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.font_manager import fontManager
from PIL import Image

from cap.infer.explain import pictures
from cap.infer.explain.explanation import Explanation
from cap.infer.explain.pictures import draw_explanation

GREEN = (0, 200, 0)


@pytest.fixture
def draw():
    def draw(words=("dog",), size=(300, 200), **parts):
        explanation = Explanation(" ".join(words), list(words), **parts)
        content = draw_explanation(Image.new("RGB", size, GREEN), explanation)
        return np.asarray(Image.open(io.BytesIO(content)).convert("RGB")).astype(np.int16)

    return draw


def extent(mask):
    ys, xs = np.nonzero(mask)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def painted(page, colour):
    return (page == np.round(np.array(to_rgb(colour)) * 255)).all(-1)


def cards(page):
    """What lies below the image at the top and the legend beside it."""
    return page[np.argmax(np.diff((page == GREEN).all(-1).any(1).astype(int)) < 0) + 20 :]


def first_image(page):
    """The first card's image: green, lit or not, has much less blue than green."""
    left, top, right, bottom = extent(cards(page) @ [0, 1, -1] > 20)
    return cards(page)[top:bottom, left:right]


@pytest.mark.parametrize(("size", "row", "column"), [((300, 200), 1, 5), ((100, 400), 6, 2)])
def test_the_attended_cell_is_lit_in_an_image_of_the_same_shape(draw, size, row, column):
    shown = first_image(draw(size=size, patches=np.eye(49)[[row * 7 + column]]))
    height, width, _ = shown.shape
    ys, xs = np.nonzero(shown.sum(-1) > 0.9 * shown.sum(-1).max())
    assert (set(ys * 7 // height), set(xs * 7 // width)) == ({row}, {column})
    assert width / height == pytest.approx(size[0] / size[1], rel=0.02)


def test_even_attention_looks_even(draw):
    shown = first_image(draw(patches=np.linspace(0.99, 1.01, 49)[None] / 49))
    assert np.ptp(shown, axis=(0, 1)).max() < 5


def test_the_attended_box_is_outlined_in_its_place(draw):
    boxes = np.array([[0, 0, 50, 50], [150, 50, 270, 150]])
    shown = first_image(draw(objects=np.array([[0.001, 0.9]]), boxes=boxes, labels=["cat", "dog"]))
    outline = extent(painted(shown, pictures.OBJECT_COLOURS[0]))
    assert outline * 300 / shown.shape[1] == pytest.approx(boxes[1], abs=4)
    assert not painted(shown, pictures.OBJECT_COLOURS[1]).any()


def test_concept_bars_are_in_proportion_and_heaviest_first(draw):
    page = cards(draw(concepts=np.array([[0.1, 0.01, 0.6, 0.2]]), concept_words=list("abcd")))
    lengths = painted(page, pictures.CONCEPT_COLOUR).sum(1)
    bars = np.array(list(dict.fromkeys(lengths[lengths > 0])))
    assert bars == pytest.approx(bars[0] * np.array([1, 1 / 3, 1 / 6]), abs=1.5)


def test_the_gate_shows_each_side_in_its_colour(draw):
    page = cards(draw(gate=np.array([[1, 0, 1, 1] * 8], np.float16)))
    low, high = painted(page, pictures.PATCH_COLOUR).sum(), painted(page, pictures.CONCEPT_COLOUR).sum()
    assert high / low == pytest.approx(3, rel=0.1)


def test_a_model_without_attention_gets_just_its_caption(draw):
    page = draw()
    assert (cards(page) == 255).all()
    assert painted(page, "black").any()


def test_a_paragraph_stays_within_the_margins(draw):
    page = draw(["dogs"] * 44 + ["w" * 300], patches=np.full((45, 4), 0.25))
    _, _, right, bottom = extent((page < 255).any(-1))
    assert right < page.shape[1] - 5 and bottom < page.shape[0] - 5
    green = cards(page) @ [0, 1, -1] > 150
    assert (green[1:, 1:] & ~green[:-1, 1:] & ~green[1:, :-1]).sum() == 45  # top left corners


@pytest.mark.filterwarnings("error")
def test_odd_text_and_weights_draw_without_warnings(draw, capsys, caplog):
    pictures.warn_of_missing_font.cache_clear()
    words = [r"$\nonsense{$", "猫", "कुत्ता", "\U0010fffd", "\x1b\ud800\n", "", string.punctuation]
    weights = np.full((len(words), 4), np.nan)
    page = draw(words, patches=weights, objects=weights, boxes=weights[:4], concepts=weights, concept_words=words[:4])
    assert painted(cards(page), "black").any()
    assert capsys.readouterr().err.count("No installed font") == 1
    assert all(record.name == "cap" for record in caplog.records)


def test_chinese_is_drawn_where_a_font_has_it(draw, capsys):
    if not any(font.name.startswith(("Droid Sans Fallback", "Noto Sans CJK")) for font in fontManager.ttflist):
        pytest.skip("needs a Chinese font")
    pictures.warn_of_missing_font.cache_clear()
    assert not np.array_equal(draw(["小猫"]), draw(["小河"]))
    assert "No installed font" not in capsys.readouterr().err


def test_a_sliver_of_an_image_with_no_words_is_drawn():
    assert draw_explanation(Image.new("L", (1, 900)), Explanation("", [])).startswith(b"\x89PNG")
