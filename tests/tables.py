"""Drawn scenes whose captions are in a table with other columns."""

import csv
import json

import toys


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def make_table_store(folder, columns, train, val, test, **options):
    """`columns(number, caption)` gives an image's other cells, and may replace its `caption`."""
    toys.make_scenes(folder, train, val, test)
    records = json.loads((folder / "captions.json").read_text())["images"]
    (folder / "captions.json").unlink()
    rows = []
    for number, record in enumerate(records):
        caption = record["sentences"][0]["raw"]
        row = {"image": record["filename"], "caption": caption, "split": record["split"]}
        rows.append(row | columns(number, caption))
    write_rows(folder / "captions.csv", rows)
    return toys.make_store(folder, folder.with_suffix(".h5"), **options)
