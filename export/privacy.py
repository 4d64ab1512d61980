"""Models that hold training captions themselves, and so need `--with-captions`."""

from ..core.errors import require
from ..models.search.word_boundaries import count_words, spaced
from .source import Export

_LONGEST_TERM = 4  # words, or characters of a script without spaces; a token up to this long is only vocabulary


def check_captions(export: Export) -> None:
    """Refuses an export that would hold training captions unasked, and `--with-captions` where it would add none."""
    run = export.run
    settings = export.settings
    retrieves = "retrieved" in run.config.reads
    spelled = _tokens_that_are_captions(export)
    if settings.with_captions:
        require(
            retrieves or spelled or settings.format == "cap",
            f"--with-captions: this model needs none, and the format {settings.format} has no other use for "
            "them. Leave it out.",
        )
        return
    require(
        not retrieves,
        f"{run.folder}: this model retrieves training captions, so its export would hold them. "
        "Give --with-captions to allow that, or train it again without retrieval.",
    )
    require(
        not spelled,
        f"{run.folder}: its vocabulary holds whole training captions ({len(spelled):,}), since they have no spaces. "
        "Give --with-captions to allow that, or train it again with the tokenizer chars.",
    )


def _tokens_that_are_captions(export: Export) -> set[str]:
    """Without the store to tell, every token that is long enough counts as one."""
    if export.decoder_class.pretrained:  # its vocabulary is published
        return set()
    tokenizer = export.run.tokenizer
    texts = (tokenizer.decode([token]) for token in range(len(tokenizer)))
    phrases = {normalise(text) for text in texts if count_words(text) > _LONGEST_TERM}
    if not phrases or export.training_captions is None:
        return phrases
    return phrases.intersection(map(normalise, export.training_captions))


def normalise(caption: str) -> str:
    """The caption's words, without case or punctuation."""
    return " ".join(spaced(caption).split())
