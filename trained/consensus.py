"""`--consensus`: choosing among an image's beams and samples by how well each agrees with the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.limits import MAX_BEAM
from ..models.search import Hypothesis
from ..text.cider import Cider
from ..text.vocabulary import Encoded
from .decode_settings import DecodeSettings

_TEMPERATURE = 0.7  # label smoothing spreads the plain distribution over every word


def beam_settings(settings: DecodeSettings) -> DecodeSettings:
    """The search that gives every beam as a candidate."""
    searching = replace(settings, consensus=0, sample=False, temperature=1.0, top_k=0, top_p=1.0)
    return replace(searching, captions=min(searching.rows, MAX_BEAM))


def sample_settings(settings: DecodeSettings) -> DecodeSettings:
    """The sampling that gives the other candidates."""
    sampling = settings if settings.sampler else replace(settings, temperature=_TEMPERATURE)
    return replace(sampling, consensus=0, captions=settings.consensus, groups=1, diversity=DecodeSettings.diversity)


def rank_by_agreement(pools: Sequence[Sequence[Hypothesis]], frequencies: Cider, end: int) -> list[list[Hypothesis]]:
    """Each image's distinct candidates, best first. A candidate's score becomes its CIDEr against all of them."""
    tokens = [[[*found.tokens, end] if found.finished else found.tokens for found in pool] for pool in pools]
    flat = Encoded.of(caption for pool in tokens for caption in pool)
    images = np.repeat(np.arange(len(pools)), [len(pool) for pool in pools])
    scores = iter(frequencies.against(tokens).score_flat(flat.tokens, np.diff(flat.offsets), images).tolist())
    ranked = []
    for pool in pools:
        distinct = {tuple(found.tokens): replace(found, score=next(scores)) for found in pool}
        ranked.append(sorted(distinct.values(), key=lambda found: -found.score))
    return ranked
