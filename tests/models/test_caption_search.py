"""Search against enumeration, on a decoder whose every prediction is looked up in a random table."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cap.models import Decoder, Memory, Shapes
from cap.models.captions import Captions
from cap.models.fast.graphs import finish
from cap.models.search import (
    Beams,
    Rules,
    Sampler,
    SearchState,
    beam_stages,
    best_of_beams,
    hypotheses,
    sample,
    sampling_stages,
)
from cap.text.tokenizers import END, UNKNOWN

WORDS, LONGEST = 5, 4
seeds = st.integers(0, 10_000)


class Table(Decoder):
    """The state spells the caption so far as a number, which picks a row of the image's table."""

    def __init__(self):
        super().__init__(Shapes(vocabulary=WORDS), None)
        self.output = nn.Identity()

    def start(self, memory):
        return (torch.zeros(len(memory), dtype=torch.long),)

    def step(self, memory, state, words):
        node = state[0] * WORDS + words
        return memory["table"][memory.owner, node], (node,)


def tables(seed, images=3):
    return 2 * torch.randn(images, WORDS**LONGEST, WORDS, generator=torch.Generator().manual_seed(seed))


def writer(*members, per_image=1):
    return SearchState.of([Table() for _ in members], [Memory.of({"table": table}, 1) for table in members], per_image)


def beam_search(search, max_words, beams, rules=None):
    return best_of_beams(finish(beam_stages(search, max_words, beams, rules or Rules())), beams, END)


def log_chance(log_probs, tokens):
    node, total = 0, 0.0
    for token in tokens:
        total, node = total + log_probs[node, token], node * WORDS + token
    return total


def repeats(tokens, n):
    grams = [tuple(tokens[at : at + n]) for at in range(len(tokens) - n + 1)]
    return n > 0 and len(set(grams)) < len(grams)


def exhaustive(log_probs, longest, penalty=0.0, no_repeat=0):
    """Every allowed caption with its score, best first."""
    captions = [
        list(caption) for n in range(1, longest + 1) for caption in itertools.product(range(2, WORDS), repeat=n)
    ]
    scored = [(log_chance(log_probs, [*caption, END]) / (len(caption) + 1) ** penalty, caption) for caption in captions]
    return sorted((pair for pair in scored if not repeats(pair[1], no_repeat)), reverse=True)


def log_probs_of(table):
    return table.double().log_softmax(-1).numpy()


def assert_found(found, expected):
    assert [caption.tokens for caption in found] == [tokens for _, tokens in expected]
    assert [caption.score for caption in found] == pytest.approx([score for score, _ in expected], abs=1e-4)


@given(seeds, st.integers(1, LONGEST), st.integers(1, 6), st.sampled_from([0, 0.7, 2]), st.integers(0, 3))
def test_a_wide_beam_equals_exhaustive_search(seed, longest, count, penalty, no_repeat):
    table = tables(seed, 2)
    found = beam_search(
        writer(table), longest, Beams(width=200, count=count, length_penalty=penalty), Rules(no_repeat=no_repeat)
    )
    for own, log_probs in zip(found, log_probs_of(table), strict=True):
        assert_found(own, exhaustive(log_probs, longest, penalty, no_repeat)[:count])
        assert all(caption.finished for caption in own)


@given(seeds, st.integers(1, 4), st.sampled_from([0, 1]))
def test_a_narrow_beam_equals_one_that_sorts_everything_and_never_stops_early(seed, beam, penalty):
    table = tables(seed)
    found = beam_search(writer(table), LONGEST, Beams(width=beam, count=beam, length_penalty=penalty))
    for own, log_probs in zip(found, log_probs_of(table), strict=True):
        going, ended = [[]], []
        for step in range(LONGEST + 1):
            longer = [[*caption, word] for caption in going for word in [*range(2, WORDS), *[END] * (step > 0)]]
            ranked = sorted(((log_chance(log_probs, caption), caption) for caption in longer), reverse=True)
            ended += [
                (score / len(caption) ** penalty, caption[:-1])
                for score, caption in ranked[:beam]
                if caption[-1] == END
            ]
            unfinished, going = going, [caption for _, caption in ranked if caption[-1] != END][:beam]
        ended = ended or [(log_chance(log_probs, caption) / LONGEST**penalty, caption) for caption in unfinished]
        assert_found(own, sorted(ended, reverse=True)[:beam])


@given(seeds, st.integers(1, 2), st.integers(2, 3), st.sampled_from([0.3, 2, 50]))
def test_diverse_beams_equal_the_papers_algorithm(seed, width, groups, diversity):
    table, longest = tables(seed, 2), LONGEST - 1
    table[..., END] += 3
    beams = Beams(width=width, count=groups, groups=groups, diversity=diversity)
    for own, log_probs in zip(beam_search(writer(table), longest, beams), log_probs_of(table), strict=True):
        going, ended = [[[]] for _ in range(groups)], [[] for _ in range(groups)]
        for step in range(longest + 1):
            taken = []
            for group in range(groups):
                longer = [
                    [*caption, word] for caption in going[group] for word in [*range(2, WORDS), *[END] * (step > 0)]
                ]
                longer.sort(key=lambda caption: diversity * taken.count(caption[-1]) - log_chance(log_probs, caption))
                ended[group] += [
                    (log_chance(log_probs, caption), caption[:-1]) for caption in longer[:width] if caption[-1] == END
                ]
                going[group] = [caption for caption in longer if caption[-1] != END][:width]
                taken += [caption[-1] for caption in going[group]]
        ranks = sorted(
            (rank, -score, x) for caption in ended for rank, (score, x) in enumerate(sorted(caption)[::-1][:groups])
        )
        distinct = {tuple(tokens): (-loss, tokens) for _, loss, tokens in ranks}
        if distinct:
            assert_found(own, sorted(list(distinct.values())[:groups], reverse=True))


def test_a_strong_diversity_gives_each_group_its_own_first_word():
    table = tables(6, 10)
    table[:, 1:, END] += 20
    table[:, 0, 2] += 30
    beams = Beams(width=1, count=3, groups=3, diversity=99)
    assert all(sorted(x.tokens[0] for x in own) == [2, 3, 4] for own in beam_search(writer(table), LONGEST, beams))


@pytest.mark.parametrize("no_repeat", [0, 1, 2])
def test_beam_one_equals_greedy(no_repeat):
    table = tables(0, 40)
    greedy = hypotheses(*sample(writer(table), LONGEST, rules=Rules(no_repeat=no_repeat)), 0.0)
    found = [own for (own,) in beam_search(writer(table), LONGEST, Beams(width=1), Rules(no_repeat=no_repeat))]
    assert_found(found, [(caption.score, caption.tokens) for caption in greedy])
    assert [caption.finished for caption in found] == [caption.finished for caption in greedy]


def test_a_model_that_never_ends_gives_its_best_unfinished_caption():
    table = tables(1)
    table[..., END] = -math.inf
    for (own,), log_probs in zip(beam_search(writer(table), 3, Beams(width=30)), log_probs_of(table), strict=True):
        best = max(
            (log_chance(log_probs, caption), list(caption)) for caption in itertools.product(range(2, WORDS), repeat=3)
        )
        assert_found([own], [best])
        assert not own.finished
    greedy = hypotheses(*sample(writer(table), 3), 0.0)
    assert [(len(caption.tokens), caption.finished) for caption in greedy] == [(3, False)] * 3


def every_search(table, **options):
    found = [
        caption for own in beam_search(writer(table), LONGEST, Beams(width=4, count=4), **options) for caption in own
    ]
    for sampler in (None, Sampler(), Sampler(top_k=WORDS + 1), Sampler(top_p=0.5), Sampler(temperature=50)):
        found += hypotheses(*sample(writer(table, per_image=20), LONGEST, sampler=sampler, **options), 0.0)
    return found


def test_no_caption_is_empty_or_holds_the_unknown_word():
    table = tables(2)
    table[..., [END, UNKNOWN]] += 20
    assert all(caption.tokens and not {END, UNKNOWN} & set(caption.tokens) for caption in every_search(table))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_no_ngram_repeats(n):
    table = tables(3)
    table[..., 2] += 8
    assert any(repeats(caption.tokens, n) for caption in every_search(table))
    assert not any(repeats(caption.tokens, n) for caption in every_search(table, rules=Rules(no_repeat=n)))


def test_an_ensemble_averages_probabilities():
    first, second = tables(4), tables(5)
    mean = np.log((np.exp(log_probs_of(first)) + np.exp(log_probs_of(second))) / 2)
    for own, log_probs in zip(beam_search(writer(first, second), 3, Beams(width=100, count=3)), mean, strict=True):
        assert_found(own, exhaustive(log_probs, 3)[:3])


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0, 10, 50, 15, 25, 0]),
        ({"temperature": 0.5}, [0, 10**2, 50**2, 15**2, 25**2, 0]),
        ({"top_k": 2}, [0, 0, 50, 0, 25, 0]),
        ({"top_p": 0.8}, [0, 0, 50, 15, 25, 0]),
        ({"top_p": 0.01}, [0, 0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.8}, [0, 0, 50, 0, 25, 0]),
        ({"temperature": 0.5, "top_p": 0.8}, [0, 0, 50**2, 0, 25**2, 0]),
    ],
    ids=str,
)
def test_the_samplers_frequencies_match_the_probabilities(options, shares):
    draws, expected = 20_000, np.array(shares) / sum(shares)
    log_probs = torch.tensor([0, 0.1, 0.5, 0.15, 0.25, 0]).log().expand(draws, -1)
    found = Sampler(**options)(log_probs).bincount(minlength=6).numpy() / draws
    assert (abs(found - expected) <= 4 * np.sqrt(expected * (1 - expected) / draws)).all()


def sharpened(case):
    """Untrained decoders would give every image much the same caption, and never end it."""
    with torch.no_grad():
        case.model.output[-1].weight.mul_(4)[END].mul_(2)
    return case.model.eval()


@pytest.mark.parametrize("sampler", [None, Sampler(temperature=2)], ids=["greedy", "sampled"])
def test_written_scores_equal_teacher_forced_ones(make_case, sampler):
    case = make_case()
    model = sharpened(case)
    tokens, lengths, scores = sample(
        SearchState.of([model], [model.encode_images(case.features)], 6), 7, sampler=sampler
    )
    captions = Captions.of(tokens.numpy(), lengths.numpy(), np.ones(len(tokens)))
    log_probs = model.output(model(model.encode_images(case.features, 6), captions)).log_softmax(-1)
    torch.testing.assert_close(scores, captions.pad(log_probs.gather(1, captions.targets[:, None])).sum((1, 2)))


def test_a_batch_equals_its_images_one_at_a_time(make_case):
    case = make_case()
    model = sharpened(case)

    def search(features):
        start = SearchState.of([model], [model.encode_images(features)])
        greedy = hypotheses(*sample(start, 6), 0.0)
        return [
            [first, *own] for first, own in zip(greedy, beam_search(start, 6, Beams(width=3, count=2)), strict=True)
        ]

    for image, together in enumerate(search(case.features)):
        (alone,) = search(type(case.features)(**{k: v[image, None] for k, v in case.features.tensors().items()}))
        assert_found(together, [(caption.score, caption.tokens) for caption in alone])


@pytest.mark.parametrize("groups", [1, 2])
def test_fixed_shapes_find_what_a_shrinking_batch_does(make_case, groups):
    case = make_case()
    model, rules = sharpened(case), Rules(no_repeat=2)
    start, beams = (
        SearchState.of([model], [model.encode_images(case.features)]),
        Beams(width=2, count=2, groups=groups, diversity=1),
    )
    fixed = best_of_beams(finish(beam_stages(start, 11, beams, rules, fixed=True)), beams, END)
    for own, expected in zip(fixed, beam_search(start, 11, beams, rules), strict=True):
        assert_found(own, [(caption.score, caption.tokens) for caption in expected])
    greedy = finish(sampling_stages(start, 11, sampler=None, rules=rules, fixed=True))
    torch.testing.assert_close(greedy, sample(start, 11, rules=rules))


def test_fixed_shapes_read_no_value_back(make_case):
    """Tensors on the meta device have no values, so whatever a graph could not hold raises."""
    case = make_case().to(torch.device("meta"))
    start = SearchState.of([case.model], [case.model.encode_images(case.features)])
    *_, (_, beams) = beam_stages(start, 1, Beams(width=2), Rules(no_repeat=1), fixed=True)
    *_, (_, samples) = sampling_stages(start, 1, sampler=Sampler(), fixed=True)
    assert (beams[0].shape, samples[0].shape) == ((3, 1, 1, 1), (3, 2))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_search_on_cuda_equals_the_cpu(make_case):
    case = make_case()
    model, found = sharpened(case), []
    for device in ("cpu", "cuda"):
        features = case.to(torch.device(device)).features
        start = SearchState.of([model], [model.encode_images(features)])
        beams = beam_search(start, 12, Beams(width=3), Rules(no_repeat=2))
        found.append(hypotheses(*sample(start, 12, rules=Rules(no_repeat=2)), 0.0) + [own[0] for own in beams])
    assert_found(found[1], [(caption.score, caption.tokens) for caption in found[0]])
