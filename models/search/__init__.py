"""Greedy search, sampling and beam search, for a whole batch at once and for any decoder or ensemble."""

from .beam import Beams, beam_stages, best_of_beams
from .loops import describe_loop_rule, fit_repeats, unrepeated_run
from .rules import Rules
from .sampling import Sampler, hypotheses, sample, sampling_stages
from .state import Hypothesis, RecordedSearch, SearchState
from .word_boundaries import WordBoundaries

__all__ = [
    "Beams",
    "Hypothesis",
    "RecordedSearch",
    "Rules",
    "Sampler",
    "SearchState",
    "WordBoundaries",
    "beam_stages",
    "best_of_beams",
    "describe_loop_rule",
    "fit_repeats",
    "hypotheses",
    "sample",
    "sampling_stages",
    "unrepeated_run",
]
