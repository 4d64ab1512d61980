"""`--prefix`, `--ban`, `--min-words` and `--no-loop` with every kind of token, against what the text itself shows."""

import itertools
import re

import pytest
import tokenizers
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from cap.core.errors import CapError
from cap.models import Decoder, Features, Memory, Shapes
from cap.models.fast.graphs import finish
from cap.models.search import (
    Beams,
    Rules,
    SearchState,
    WordBoundaries,
    beam_stages,
    best_of_beams,
    describe_loop_rule,
    fit_repeats,
    unrepeated_run,
)
from cap.models.search.loop_rule import LoopRule
from cap.text.cider import Cider
from cap.text.tokenizers import END, TOKENIZERS, SpecialTokens, Subwords
from cap.trained.decoding import DecodeSettings, Ensemble, TrainedModel
from cap.trained.settings import TrainSettings

CPU = torch.device("cpu")
TEXTS = ["A boy in a hat and a cat.", "a man on onions, many cattle in a café", "The boy's t-shirt is on a man."] * 3


def byte_pairs():
    """Like a pretrained model's: bytes, spaces inside the tokens, and markup at the far end of the ids."""
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    plain = [text.replace("é", "") for text in TEXTS]
    model.train_from_iterator(plain, tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    model.add_special_tokens(["<start>", "<image>", "<stop>"])
    ids, size = model.get_vocab(), model.get_vocab_size()
    special = SpecialTokens(size - 3, size - 1, (range(size - 3, size - 1),))
    return Subwords(sorted(ids, key=ids.get), special=special, definition=model.to_str())


KINDS = {
    "words": TOKENIZERS["words"].fit(TEXTS),
    "sentences": TOKENIZERS["words"].fit(TEXTS, sentences=True),
    "chars": TOKENIZERS["chars"].fit(TEXTS),
    "subword": TOKENIZERS["subword"].fit(TEXTS, size=48),
    "bytes": byte_pairs(),
}
SEARCHES = [{"beam": 1}, {"beam": 3}, {"sample": True, "captions": 3}, {"consensus": 3}, {"groups": 2, "captions": 2}]
kinds = pytest.mark.parametrize("kind", KINDS)


class Scripted(Decoder):
    """Its logits are any function of the tokens so far."""

    def __init__(self, tokenizer, logits):
        super().__init__(Shapes(vocabulary=len(tokenizer), special=tokenizer.special), None)
        self.logits, self.output = logits, nn.Identity()

    def encode(self, features):
        return {"mean": features.mean}

    def start(self, memory):
        return (torch.zeros(len(memory), 0, dtype=torch.long),)

    def step(self, memory, state, words):
        history = torch.cat([state[0], words[:, None]], dim=1)
        return torch.stack([self.logits(row[1:]) for row in history.tolist()]), (history,)


def at_random(tokenizer, seed):
    table = torch.randn(101, len(tokenizer), generator=torch.Generator().manual_seed(seed))
    return lambda tokens: table[hash(tuple(tokens)) % len(table)]


def reciting(tokenizer, text):
    """Wants to write the text and end, and takes it up again wherever it has been led astray."""
    wanted, noise = [*tokenizer.encode(text), tokenizer.special.end], at_random(tokenizer, 0)
    return lambda tokens: noise(tokens).index_fill(0, torch.tensor(wanted[min(len(tokens), len(wanted) - 1)]), 30)


def written(tokenizer, logits, allowed_repeats="", **flags):
    ensemble = Ensemble(
        [TrainedModel(Scripted(tokenizer, logits))],
        tokenizer,
        CPU,
        "fp32",
        "none",
        allowed_repeats=allowed_repeats,
        load_frequencies=lambda: Cider([[[2, 3]], [[3, 4]]]),
    )
    return ensemble.decode([Features(mean=torch.zeros(1, 1))], DecodeSettings(**{"max_words": 45} | flags))[0]


def every_search(tokenizer, text, **flags):
    return [x.text for search in SEARCHES for x in written(tokenizer, reciting(tokenizer, text), **search, **flags)]


def words_of(text):
    return re.findall(r"\w+", text.lower())


def has_loop(words, run):
    """Some run of `run` words comes twice, or a shorter one twice in a row."""
    pairs = itertools.combinations(range(len(words)), 2)
    return any(words[a : a + min(b - a, run)] == words[b : b + min(b - a, run)] for a, b in pairs)


def obeys(tokenizer, tokens, prefix, ban, min_words, no_loop):
    words, forced = tokenizer.decode(tokens).split(), tokenizer.encode(prefix)
    begins = tokens[: len(forced)] == forced and words[: len(prefix.split())] == prefix.split()
    clean = not set(words) & set(words_of(ban)) and not (no_loop and has_loop(words, no_loop))
    return begins and clean and len(words) >= min_words


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    prefix=st.sampled_from(["", "a", "b a"]),
    ban=st.sampled_from(["", "c", "ab,C"]),
    min_words=st.integers(0, 3),
    no_loop=st.integers(0, 3),
)
@pytest.mark.parametrize(("kind", "text", "longest"), [("words", "a b c", 4), ("chars", "a b", 5)])
def test_a_wide_beam_finds_exactly_the_captions_that_obey(kind, text, longest, seed, prefix, ban, min_words, no_loop):
    flags = {"prefix": prefix, "ban": ban, "min_words": min_words, "no_loop": no_loop}
    tokenizer = TOKENIZERS[kind].fit([text])
    logits, rules = at_random(tokenizer, seed), Rules.of(WordBoundaries(tokenizer), CPU, **flags)
    start = SearchState.of([Scripted(tokenizer, logits)], [Memory.of({"mean": torch.zeros(1)}, 1)])
    beams = Beams(width=999, count=999)
    (found,) = best_of_beams(finish(beam_stages(start, longest, beams, rules)), beams, END)

    def tidy(tokens):  # how stray spaces count is of no interest
        return tokenizer.encode(tokenizer.decode(tokens)) == tokens

    every = (list(x) for n in range(longest) for x in itertools.product(range(2, len(tokenizer)), repeat=n + 1))
    allowed = [tokens for tokens in every if tidy(tokens) and obeys(tokenizer, tokens, **flags)]
    found = [caption for caption in found if caption.finished and tidy(caption.tokens)]
    assert sorted(caption.tokens for caption in found) == sorted(allowed)
    for caption in found[:3]:
        chances = [logits(caption.tokens[:n]).log_softmax(0)[x].item() for n, x in enumerate([*caption.tokens, END])]
        assert caption.score == pytest.approx(sum(chances), abs=1e-4)


@kinds
def test_every_caption_begins_with_the_prefix_as_whole_words(kind):
    found = every_search(KINDS[kind], "a many cattle", prefix=" a  man")
    assert all(words_of(text)[:2] == ["a", "man"] for text in found), found


@kinds
def test_the_users_prefix_stands_even_if_it_loops(kind):
    found = every_search(KINDS[kind], "a boy a boy in a hat", prefix="a boy a boy", no_loop=3, no_repeat=4)
    assert all(text.startswith("a boy a boy") for text in found), found


@kinds
def test_a_banned_word_never_comes_in_any_case_or_place(kind):
    tokenizer, text = KINDS[kind], "The cat, a boy's t-shirt in a café"
    assert words_of(written(tokenizer, reciting(tokenizer, text))[0].text) == words_of(text)
    for ban in ("the,CAT", "boy t-shirt", "café"):
        for found in every_search(tokenizer, text, ban=ban)[:5]:
            assert not any(re.search(rf"\b{word}\b", found, re.IGNORECASE) for word in re.split("[, ]+", ban)), found


@pytest.mark.parametrize("kind", ["words", "chars", "bytes"])
def test_a_ban_spares_longer_words_and_those_that_are_unknown(kind):
    (found,) = written(KINDS[kind], reciting(KINDS[kind], "many cattle and onions"), ban="an,cat,a,on,ions,zebra")
    assert found.text == "many cattle and onions"


def test_steering_in_a_script_without_spaces():
    tokenizer = TOKENIZERS["chars"].fit(["爸爸和一只小猫在小河边"])
    logits = reciting(tokenizer, "爸爸和一只小猫")
    assert written(tokenizer, logits, no_loop=3, ban="小河")[0].text == "爸爸和一只小猫"
    (found,) = written(tokenizer, logits, prefix="爸爸在", ban="小猫", min_words=9)
    assert found.text.startswith("爸爸在一只") and "小猫" not in found.text and len(found.text) >= 9


@kinds
def test_the_least_length_is_in_words(kind):
    tokenizer = KINDS[kind]
    wanted, cut = reciting(tokenizer, "The boy's t-shirt is on a man"), torch.tensor(tokenizer.special.end)
    for search in SEARCHES:
        found = written(tokenizer, lambda tokens: wanted(tokens).index_fill(0, cut, 45), min_words=4, **search)
        assert all(len(caption.text.split()) >= 4 for caption in found) and len(found[0].text.split()) == 4


@kinds
@pytest.mark.parametrize(
    "text", ["A boy in a boy in a boy in a hat", "a hat hat hat", "a man on a cat and a man on a hat"]
)
def test_no_loop_is_written(kind, text):
    assert has_loop(words_of(written(KINDS[kind], reciting(KINDS[kind], text))[0].text), 3)
    for found in every_search(KINDS[kind], text, no_loop=3):
        assert not has_loop(re.findall(r"[\w\ufffd'-]+|\S", found.lower()) if kind != "words" else found.split(), 3), (
            found
        )


@pytest.mark.parametrize("kind", ["sentences", "chars", "subword", "bytes"])
def test_what_only_looks_like_a_loop_is_written(kind):
    tokenizer = KINDS[kind]
    for text in ("a man on onions", "many cattle and a cat", "a hat on a boy. a boy in a café", "a man and a man"):
        assert written(tokenizer, reciting(tokenizer, text), no_loop=3)[0].tokens == tokenizer.encode(text)


def test_the_rule_against_loops_reads_no_value_back():
    meta, tokenizer = torch.device("meta"), KINDS["subword"]
    rules, logs = (
        Rules.of(WordBoundaries(tokenizer), meta, no_loop=3, prefix="a", allowed_repeats="AAAB"),
        torch.zeros(2, len(tokenizer), device=meta),
    )
    rules.forbid(logs, torch.zeros(2, 5, dtype=torch.long, device=meta), tokenizer.special)
    assert not rules.on_text


def test_the_default_leaves_room_for_what_the_training_captions_repeat():
    assert unrepeated_run(["a dog and a dog", "a cat"]) == 3
    assert unrepeated_run(["a small red circle on the left. A small red circle on top."] * 2) == 6
    assert unrepeated_run(["a cat"] * 999 + ["one two three four one two three four"]) == 3


REPEATING = ["a beach in Bora Bora", "a box of 10 x 10 x 10 cm", "a man in a hat and a man in a café"]


@pytest.mark.parametrize("kind", ["words", "chars", "subword", "bytes"])
def test_what_one_training_caption_in_thousands_repeats_is_written(kind):
    texts = [*REPEATING, "a box of 25 cm"]
    tokenizer = KINDS[kind] if kind == "bytes" else TOKENIZERS[kind].fit(TEXTS + texts, size=70)
    allowed = fit_repeats(map(tokenizer.encode, TEXTS * 300 + texts), tokenizer, 3)

    def can_write(text, **flags):
        (found,) = written(tokenizer, reciting(tokenizer, text), allowed, no_loop=3, beam=1, **flags)
        return found.tokens == tokenizer.encode(text)

    assert all(map(can_write, [*REPEATING, "a man on Bora Bora beach", "a box of 25 x 25 x 25 cm"]))
    loops = ["a beach in Bora Bora Bora", "10 x 10 x 10 x 10 cm", "a man in a man in a hat", "a hat hat"]
    assert not any(map(can_write, loops))
    assert not any(can_write(text, strict_loops=True) for text in REPEATING)


@kinds
@settings(max_examples=15)
@given(
    st.lists(st.lists(st.sampled_from(["a", "A", "on", "onions", "man", "café", ".", ","]), max_size=14), max_size=4)
)
def test_the_rule_allows_its_training_captions_and_is_the_same_in_numpy_and_torch(kind, phrases):
    tokenizer = KINDS[kind]
    captions = [tokenizer.encode(" ".join(words)) for words in phrases]
    allowed = fit_repeats(captions[1:], tokenizer, 3)
    in_numpy = LoopRule(**describe_loop_rule(tokenizer, 3, allowed))
    in_torch = Rules.of(WordBoundaries(tokenizer), CPU, no_loop=3, allowed_repeats=allowed).loops
    for number, tokens in enumerate(captions):
        for length, following in enumerate([*tokens, tokenizer.special.end][1:], 1):
            history = torch.tensor([tokens[:length]])
            ours, theirs = torch.zeros(2, 1, len(tokenizer))
            in_torch.forbid(ours, history, forced=False)
            in_numpy.forbid(theirs.numpy(), history.numpy())
            assert ours.equal(theirs)
            assert number == 0 or ours[0, following] == 0


def test_the_allowed_repeats_do_not_single_out_a_word():
    tokenizer = TOKENIZERS["words"].fit([f"w{number}" for number in range(8000)])
    rule = LoopRule(**describe_loop_rule(tokenizer, 3, fit_repeats([[77, 77]], tokenizer, 3)))
    ruled_out, _ = rule.ruled_out(torch.arange(2, 8002)[:, None].numpy())
    may_be_doubled = (ruled_out[:, 0] < 0).nonzero()[0] + 2
    assert 77 in may_be_doubled
    assert 5 < len(may_be_doubled) < 8000 / 32


def test_a_size_that_is_asked_for_has_no_exceptions():
    training = TrainSettings(max_words=9, no_loop=3)
    assert not DecodeSettings.for_run(training, {}).strict_loops
    assert DecodeSettings.for_run(training, {"no_loop": 3}).strict_loops


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("words", {"prefix": "a zebra in a tutu"}, "cannot write zebra, tutu"),
        ("chars", {"prefix": "a ζ"}, "cannot write ζ"),
        ("words", {"prefix": "?"}, "holds no words"),
        ("chars", {"prefix": "a man", "max_words": 4}, "takes 5 tokens, and --max-words is 4"),
        ("subword", {"prefix": "a man", "ban": "MAN"}, "--prefix holds man"),
        ("words", {"ban": "cat,?"}, r"\? is no word"),
        ("words", {"min_words": 46}, "more than --max-words"),
        ("words", {"ban": " ".join(words_of(" ".join(TEXTS)))}, "leave no word"),
        ("words", {"ban": " ".join(words_of(" ".join(TEXTS))), "consensus": 2}, "leave no word"),
        ("words", {"diversity": 1}, "Give --groups too"),
        ("words", {"groups": 2, "top_k": 3}, "is for beam search"),
    ],
)
def test_steering_that_cannot_be_followed_is_refused(kind, flags, message):
    with pytest.raises(CapError, match=message):
        written(KINDS[kind], at_random(KINDS[kind], 0), **flags)


def test_the_signature_names_the_steering():
    steered = DecodeSettings(prefix="a|b\n", ban="c,d", min_words=2, no_loop=3, groups=3)
    expected = r'beam:3|max_words:30|min_words:2|prefix:"a\u007cb\n"|ban:"c,d"|no_loop:3|groups:3|diversity:0.5'
    assert steered.signature() == expected
