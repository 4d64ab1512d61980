"""Older indexes, brought up to today's format in memory. No other code knows what they lack."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from .index import Index, SkippedImage, Source
from .records import Mention, encode_history, hash_captions


def from_version_1(fields: dict[str, Any]) -> Index:
    """Version 1 had one folder, and recorded no reading flags, signatures, groups or authors.

    So the flags stay unknown, only identical files form groups, and every caption counts as a person's.
    """
    source = Source(folder=fields.pop("dataset"), root=fields.pop("photographs"))
    skipped = [SkippedImage(image["file"], image["reason"], image["split"]) for image in fields["skipped"]]
    contents = [checksum or file for checksum, file in zip(fields["checksums"], fields["files"], strict=True)]
    splits = fields["splits"]
    sets = dict(fields["sets"])
    for features in fields["sets"].values():
        if features.kind == "concepts":
            grid = features.provenance.source
            sets[grid] = replace(sets[grid], concepts=features.provenance.concepts)
    changes = {
        "sources": [_with_images_flag(source)],
        "groups": np.unique(contents, return_inverse=True)[1],
        "histories": _histories(fields),
        "skipped": skipped,
        "sets": sets,
        "early_train": [contents[row] for row in np.unique(fields["caption_images"]) if splits[row] == "train"],
    }
    return Index.plain(**fields | changes)


def before_rewriting(index: Index) -> Index:
    """Notes the content hashes that runs of version 1 may have recorded, while the index still has them."""
    if index.early_hashes or not index.early_train:
        return index
    kinds = sorted({features.kind for features in index.sets.values()})
    choices = [[None, *(features for features in index.sets.values() if features.kind == kind)] for kind in kinds]
    chosen = ({features.kind: features for features in sets if features} for sets in product(*choices))
    return replace(index, early_hashes=[index.content_hash(sets) for sets in chosen])


def training_rows_at(index: Index, content: str) -> np.ndarray | None:
    """The rows of what `train` held under version 1, if the store then had this content hash."""
    if content not in before_rewriting(index).early_hashes:
        return None
    trained = set(index.early_train)
    contents = (checksum or file for checksum, file in zip(index.checksums, index.files, strict=True))
    return np.flatnonzero([content in trained for content in contents])


def _with_images_flag(source: Source) -> Source:
    """The folder was recorded with its links resolved and the root without, which must not pass for `--images`."""
    if source.folder and source.root and Path(source.root).resolve() == Path(source.folder):
        return replace(source, folder=source.root)
    return source


def _histories(fields: dict[str, Any]) -> list[str]:
    texts = fields["caption_texts"]
    starts = np.searchsorted(fields["caption_images"], np.arange(len(fields["files"]) + 1)).tolist()
    histories = []
    for row, file in enumerate(fields["files"]):
        # Only of Karpathy's split is it known that the data stated it.
        stated = fields["splits"][row] if fields["karpathy"] else None
        mention = Mention(file, hash_captions(texts[starts[row] : starts[row + 1]]), stated)
        # Without any captions, all images were put in `test`. That was no choice that has to last.
        split = fields["splits"][row] if texts else None
        histories.append(encode_history(split, None, 0, {0: mention}))
    return histories
