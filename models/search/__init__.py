"""Greedy search, sampling and beam search, for a whole batch at once and for any decoder or ensemble."""

from .beam import Beams, beam_search, beam_stages, best_of_beams
from .rules import Rules
from .sampling import Sampler, hypotheses, sample, sampling_stages
from .spelling import Spelling
from .state import Hypothesis, RecordedSearch, SearchState

__all__ = [
    "Beams",
    "Hypothesis",
    "RecordedSearch",
    "Rules",
    "Sampler",
    "SearchState",
    "Spelling",
    "beam_search",
    "beam_stages",
    "best_of_beams",
    "hypotheses",
    "sample",
    "sampling_stages",
]
