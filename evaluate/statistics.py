"""What captions are like, apart from how well they score."""

from collections.abc import Iterable, Sequence

from ..text.stop_words import ARTICLES, PREPOSITIONS
from ..text.vocabulary import split_words


def bad_endings(captions: Sequence[str]) -> float:
    """The share of captions that end in an English article or preposition, as "a man with a" does."""
    endings = [words[-1] for words in map(split_words, captions) if words]
    return sum(word in ARTICLES or word in PREPOSITIONS for word in endings) / max(len(captions), 1)


def caption_statistics(captions: Sequence[str], training: Iterable[str] | None = None) -> dict[str, float]:
    """Mean length, words used, and the shares that are distinct, badly ended or copied from `training`, if given."""
    split = [tuple(split_words(caption)) for caption in captions]
    count = max(len(split), 1)
    statistics = {
        "length": sum(map(len, split)) / count,
        "vocabulary": len({word for words in split for word in words}),
        "distinct": len(set(split)) / count,
        "bad_endings": bad_endings(captions),
    }
    if training is not None:
        copied = set(split).intersection(tuple(split_words(caption)) for caption in training)
        statistics["copied"] = sum(words in copied for words in split) / count
    return statistics
