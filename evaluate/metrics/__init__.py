"""The metrics. Each is a module that fits `base.Metric`, and is imported only when it is asked for."""

from collections.abc import Sequence

from ...core.errors import require, require_choice, some

# Each name's module, in the order of reporting.
METRICS = {
    "bleu": ".bleu",
    "meteor": ".meteor",
    "rouge": ".rouge",
    "cider": ".cider",
    "spice": ".spice",
}
DEFAULT_METRICS = ("bleu", "meteor", "rouge", "cider")


def choose_metrics(metrics: str | Sequence[str] | None) -> list[str]:
    """Checks metric names, given as a sequence or with commas, and puts them in the order of reporting."""
    if metrics is None:
        metrics = DEFAULT_METRICS
    elif isinstance(metrics, str):
        metrics = metrics.split(",")
    names = [name.strip().lower() for name in metrics if name.strip()]
    require(names, f"--metrics: none given. Choose from {some(METRICS)}.")
    for name in names:
        require_choice("--metrics", name, METRICS)
    return [name for name in METRICS if name in names]
