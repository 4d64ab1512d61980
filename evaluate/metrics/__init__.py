"""The metrics. Each is a subclass of `base.Metric` in a file of its own, which is imported only when asked for."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from ...core.errors import require, require_choice, short_list

if TYPE_CHECKING:
    from .base import Metric

# Each name's module and class, in the order of reporting.
METRICS = {
    "bleu": (".bleu", "Bleu"),
    "meteor": (".meteor", "Meteor"),
    "rouge": (".rouge", "RougeL"),
    "cider": (".cider", "CiderD"),
    "spice": (".spice", "Spice"),
    "clipscore": (".clipscore", "ClipScore"),
    "chair": (".chair", "Chair"),
    "diversity": (".diversity", "Diversity"),
}
DEFAULT_METRICS = ("bleu", "meteor", "rouge", "cider")


def choose_metrics(metrics: str | Sequence[str] | None) -> list[str]:
    """Checks metric names, given as a sequence or with commas, and puts them in the order of reporting."""
    if metrics is None:
        metrics = DEFAULT_METRICS
    elif isinstance(metrics, str):
        metrics = metrics.split(",")
    names = [name.strip().lower() for name in metrics if name.strip()]
    require(names, f"--metrics: none given. Choose from {short_list(METRICS, len(METRICS))}.")
    for name in names:
        require_choice("--metrics", name, METRICS)
    return [name for name in METRICS if name in names]


def load_metric(name: str) -> "type[Metric]":
    module, class_name = METRICS[name]
    return getattr(import_module(module, __package__), class_name)
