"""What captions are like, apart from how well they score."""

from collections.abc import Iterable, Sequence

from ..text.stop_words import ARTICLES, PREPOSITIONS
from ..text.vocabulary import split_words


def bad_endings(captions: Sequence[str]) -> float:
    """The share of captions that end in an English article or preposition, as "a man with a" does."""
    endings = [words[-1] for words in map(split_words, captions) if words]
    return sum(word in ARTICLES or word in PREPOSITIONS for word in endings) / max(len(captions), 1)


def caption_statistics(captions: Sequence[str], training: Iterable[str]) -> dict[str, float]:
    """Mean length, words used, and the shares that are distinct, copied from `training` or badly ended."""
    split = [tuple(split_words(caption)) for caption in captions]
    count = max(len(split), 1)
    copied = set(split).intersection(tuple(split_words(caption)) for caption in training)
    return {
        "length": sum(map(len, split)) / count,
        "vocabulary": len({word for words in split for word in words}),
        "distinct": len(set(split)) / count,
        "copied": sum(words in copied for words in split) / count,
        "bad_endings": bad_endings(captions),
    }
