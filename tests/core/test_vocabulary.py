import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cap.models.registry import tokenizer_from_json
from cap.text.tables import render
from cap.text.tokenizers import END, TOKENIZERS, UNKNOWN, Subwords, Words
from cap.text.vocabulary import lacks_spaces

TEXT = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters="▁"), min_size=1, max_size=30)


def test_words_are_ranked_counted_and_capped():
    captions = ["A dog runs.", "A dog's ball (red).", "The dog"]
    assert Words.fit(captions, min_count=2).tokens[2:] == ["dog", "a"]
    vocabulary = Words.fit(captions)
    assert vocabulary.decode(vocabulary.encode(captions[1])) == "a dog's ball red"
    assert Words.fit(captions, size=3).encode("a dog") == [UNKNOWN, 2]


def test_sentence_ends_survive_as_a_token():
    paragraph = "A 2.5 m wall. It is red!  Is it? Yes"
    vocabulary = Words.fit([paragraph], sentences=True)
    assert vocabulary.decode(vocabulary.encode(paragraph)) == "a 2.5 m wall. it is red. is it. yes."


def test_subwords_keep_case_punctuation_brands_and_sizes():
    vocabulary = Subwords.fit(["Levi's 501® jeans, W32/L34 (32\").", "iPhone 15 Pro, 256GB."])
    unseen = "Levi's iPhone, W34/L32 (15GB)."
    assert vocabulary.decode(vocabulary.encode(unseen)) == unseen


@pytest.mark.parametrize("tokenizer", ["chars", "subword"])
@given(captions=st.lists(TEXT | st.just("the <end> of it"), min_size=1, max_size=4))
def test_captions_come_back_as_written(tokenizer, captions):
    vocabulary = TOKENIZERS[tokenizer].fit(captions)
    saved = tokenizer_from_json(json.loads(json.dumps(vocabulary.to_json())))
    for caption in captions:
        ids = saved.encode(caption)
        assert not {END, UNKNOWN} & set(ids)
        assert saved.decode(ids) == " ".join(unicodedata.normalize("NFC", caption).split())


@pytest.mark.parametrize("caption", ["собака бежит по траве", "कुत्ता घास पर दौड़ता है", "كلب يجري", "개가 달린다"])
def test_other_scripts_survive_as_words(caption):
    vocabulary = Words.fit([caption])
    assert vocabulary.decode(vocabulary.encode(caption)) == caption
    assert not lacks_spaces([caption])


def test_scripts_without_spaces_are_noticed():
    assert all(lacks_spaces([caption]) for caption in ("一只狗在草地上跑", "犬が走っている", "สุนัขวิ่ง"))


def test_tables_keep_hostile_text_as_text():
    rows = [["run", "x"], ["=1+1", "a|b_c%\x1b[2J"]]
    assert render(rows, "csv").splitlines()[1] == "'=1+1,a|b_c%\\x1b[2J"
    assert r"a\|b" in render(rows, "markdown")
    assert r"b\_c\%" in render(rows, "latex")
    assert "\x1b" not in render(rows)
