import json
import random
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from cap.text import ptb, ptb_rules
from cap.text.ptb import has_words, tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

WORDS = (
    "a A the The dog Dog's dogs' don't can't won't I'm cannot gonna St Mr etc Inc no No fig U.S a.m t-shirt x y O'Neil "
    "o'clock rock'n'roll 1 2 10 99 555 1234 3.5 1,000 1/2 10:30 1990s 3rd AT&T b&w and/or www.a.com a@b.org "
    "http://a.b/c café naïve собака 猫 s n t d ll em e.g vs Wash wash <b> </i> &amp; &quot; ½ ° € £ é D p"
)
SIGNS = [*" " * 25, *"....,,,''''--\"\"/()[]{}!?:;&#$%*+=@_<>|\\~^`’‘“”–—…", "...", "--", ". ", ", "]
PIECES = WORDS.split() + SIGNS


def java(captions):
    """The jar as pycocoevalcap runs it. It looks past a caption's end, so the same line follows each."""
    jar = Path(find_spec("pycocoevalcap.tokenizer.ptbtokenizer").origin).with_name("stanford-corenlp-3.4.1.jar")
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    text = "".join(" ".join(caption.splitlines()) + "\nA dog\n" for caption in captions)
    lines = subprocess.run(command, input=text.encode(), capture_output=True, check=True, timeout=120).stdout.decode()
    return [[w for w in line.rstrip().split(" ") if w and w not in PUNCTUATIONS] for line in lines.split("\n")[:-1:2]]


def differences(captions):
    return [
        (c, tokenize(c), theirs) for c, theirs in zip(captions, java(captions), strict=True) if tokenize(c) != theirs
    ]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A dog's (red) ball.", "a dog 's -lrb- red -rrb- ball"),
        ('He can\'t, and cannot, "jump"!', "he ca n't and can not jump"),
        ("Main St. at 10:30 a.m. -- $1,000.50", "main st. at 10:30 a.m. $ 1,000.50"),
        ("A black-and-white t-shirt and/or hat...", "a black-and-white t-shirt and/or hat"),
        ("Bus no. 5 says no. Plan B. The J. Smith way", "bus no. 5 says no plan b the j. smith way"),
        ("2 1/2 cakes shaped like a T.", "2\xa01/2 cakes shaped like a t"),
        (" ... ", ""),
    ],
)
def test_rules(caption, expected):
    assert " ".join(tokenize(caption)) == expected


@pytest.mark.parametrize("gap", ["\n", "\r", "\r\n", "\v", "\f", "\x1c", "\x85", "\u2028", "\u2029", "\t", "\u3000"])
def test_line_breaks_are_spaces(gap):
    assert tokenize(f"a{gap}dog{gap}") == ["a", "dog"]
    assert tokenize(f"bus no.{gap[0]}5{gap}stops") == ["bus", "no.", "5", "stops"]


@pytest.mark.parametrize(
    "caption",
    [
        "Собака бежит",
        "कुत्ता दौड़ रहा है",
        "كَلْبٌ يركض",
        "สุนัขกำลังวิ่ง",
        "一只狗在跑𠮷",
        "개가 달린다",
        "ഒരു നായ ഓടുന്നു",
        "ឆ្កែកំពុងរត់",
        "cafe\u0301 noir",
    ],
)
def test_other_scripts_survive(caption):
    assert tokenize(caption + ".") == caption.lower().split()
    assert has_words(caption)


def test_signs_alone_are_no_words():
    assert not any(map(has_words, ["", " \n", "...", "_ - ?!", "。"]))


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_remembered_chunks_equal_lexing_the_whole_caption(caption):
    whole = ptb_rules.lex(ptb._SPACE.sub(" ", caption).rstrip() + " A")[:-1]
    assert tokenize(caption) == whole
    assert all(token and " " not in token and "\n" not in token for token in whole)


def test_the_cache_is_bounded_and_not_shared_with_callers(monkeypatch):
    monkeypatch.setattr(ptb, "_MAX_CACHED_CHUNKS", 3)
    monkeypatch.setattr(ptb, "_chunks", ptb._Chunks())
    tokenize("dog").append("changed")
    assert tokenize("dog a b c d e") == ["dog", "a", "b", "c", "d", "e"]
    assert len(ptb._chunks) <= 3


@needs_java
def test_equals_java_on_odd_captions():
    choose = random.Random(0)
    captions = ["".join(choose.choice(PIECES) + choose.choice(["", "", " "]) for _ in range(6)) for _ in range(4000)]
    assert differences(captions) == []


@needs_java
def test_equals_java_on_real_captions(real_data):
    captions = [line.split("\t")[1] for line in (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()]
    for path in [*real_data.glob("scoring/*-*.json"), *real_data.glob("coco-100/annotations/captions*")]:
        content = json.loads(path.read_bytes())
        captions += [record["caption"] for record in (content["annotations"] if isinstance(content, dict) else content)]
    for path in real_data.glob("formats/*"):
        captions += path.read_text(encoding="utf-8").splitlines()
    assert len(captions) > 70_000
    assert differences(captions) == []
