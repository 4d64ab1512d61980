"""Folders of distinct images with a table of captions, and questions about a store."""

import csv
from pathlib import Path

import numpy as np
import toys
from PIL import Image

OPTIONS = toys.EXTRACT | {"detector": "none", "objects": None, "shard_size": 16}


def picture(number):
    """A smooth pattern that no other number has."""
    cells = np.random.default_rng(number).integers(256, size=(12, 12, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((64, 64), Image.Resampling.BICUBIC)


def write_table(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def make_batch(folder, numbers, *, captioned=True):
    """Writes 0.png, 1.png and so on, whatever the numbers are. Returns the table's rows."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows = []
    for place, number in enumerate(numbers):
        picture(number).save(Path(folder, f"{place}.png"))
        rows.append({"image": f"{place}.png", "caption": caption(number)})
    if captioned:
        write_table(Path(folder, "captions.csv"), rows)
    return rows


def caption(number):
    return f"A pattern with the number {number}."


def make_store(folder, path="s.h5", **options):
    return toys.extract(folder, out=path, **OPTIONS | options)


def splits_by_content(store):
    return dict(zip(store.index.checksums, store.index.splits, strict=True))


def facts(store, key):
    """The split and captions of the image with this id."""
    row = store.index.ids.index(key)
    return store.index.splits[row], store.captions(row)


def first_in(store, split):
    return store.index.files[store.rows(split)[0]]
