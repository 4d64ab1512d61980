"""Features that need not be computed again: those in a run's store, and those in the feature cache."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..core.errors import CapError
from ..core.store import FeatureStore
from ..core.store.feature_cache import FeatureCache
from ..core.store.provenance import Provenance
from ..trained.run import Run

Arrays = dict[str, np.ndarray]


def open_stores(runs: Sequence[Run]) -> list[FeatureStore]:
    """Those of the runs' stores that are at hand. Captioning needs none of them."""
    stores = {}
    for run in runs:
        with suppress(CapError):
            if run.config.store.id not in stores:
                stores[run.config.store.id] = run.open_store()
    return list(stores.values())


class KnownFeatures:
    """One network's features, by the checksum of an image's file."""

    def __init__(self, provenance: Provenance, stores: Sequence[FeatureStore]) -> None:
        self.cache = FeatureCache(provenance)
        self._sets = [
            (store, feature_set)
            for store in stores
            for feature_set in store.sets_of(provenance.kind)
            if not provenance.differences(feature_set.provenance)
        ]

    def get(self, checksum: str) -> Arrays | None:
        for store, feature_set in self._sets:
            row = store.row_of(checksum)
            if row is not None:
                with suppress(CapError):  # the store is damaged, or is being extracted again
                    return {name: store.read(feature_set.name, name, [row])[0] for name in feature_set.arrays}
        return self.cache.get(checksum)
