"""Stage 1: photographs and their captions into a feature store."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .assembly import drop
    from .importing import import_features
    from .pipeline import extract
    from .tuning import tunable

__all__ = ["drop", "extract", "import_features", "tunable"]

_HOMES = {"drop": ".assembly", "extract": ".pipeline", "import_features": ".importing", "tunable": ".tuning"}


def __getattr__(name: str) -> Any:
    """Imports on demand, so that reading annotations or downloading does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name], __name__), name)
