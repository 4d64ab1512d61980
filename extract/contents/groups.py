"""Groups of images that must share a split: copies of one image, and those with one value of `--group-column`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ...core.store.near_duplicates import FEATURELESS, UNKNOWN, are_copies, as_array, find_copies
from ...core.store.records import ImageRecord

Group = list[ImageRecord]


def find_groups(records: Sequence[ImageRecord]) -> list[Group]:
    """Every record is in one group, if only by itself."""
    from scipy.cluster.hierarchy import DisjointSet

    originals = _find_originals([record.signature for record in records])
    rows = DisjointSet(range(len(records)))
    firsts: dict[Hashable, int] = {}
    for row, record in enumerate(records):
        keys = {"checksum": record.checksum, "original": originals.get(record.signature), "column": record.group}
        for kind, value in keys.items():
            if value:
                rows.merge(firsts.setdefault((kind, value), row), row)
    groups = defaultdict(list)
    for row, record in enumerate(records):
        groups[rows[row]].append(record)
    return list(groups.values())


def _find_originals(signatures: Sequence[bytes]) -> dict[bytes, bytes]:
    """For each signature, the one that stands for it and its copies.

    Two clusters merge only if those that stand for them are copies too. Otherwise images that each resemble the
    next, such as the frames of a video, would chain into one group.
    """
    from scipy.cluster.hierarchy import DisjointSet

    distinct = sorted(set(signatures) - {UNKNOWN, FEATURELESS})
    array = as_array(distinct)
    clusters = DisjointSet(range(len(distinct)))
    for first, second in find_copies(array).tolist():
        if are_copies(array[clusters[first]], array[clusters[second]]):
            clusters.merge(first, second)
    return {signature: distinct[clusters[place]] for place, signature in enumerate(distinct)}
