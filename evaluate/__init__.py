"""Metrics, scoring a run, comparisons."""

from .scoring import Scores, score

__all__ = ["Scores", "score"]
