"""Who wrote a caption: review files, and the files that `cap caption` wrote."""

import csv
import io
import json
import os
import shutil

import pytest

from cap.core.errors import CapError
from cap.core.model_captions import record_model_sidecar, record_model_table
from cap.dataset import read_annotations
from cap.dataset.dataset import Selection, find_dataset
from cap.evaluate import score

DOG, CAT, FIXED = "A dog runs.", "A cat sits, alone.", "A fox runs by a café."
HEADER = ["image", "caption", "status", "confidence", "checksum", "checked_at", "model_caption", "brand"]
MONDAY, TUESDAY = "2026-01-05T10:00:00.000Z", "2026-01-06T09:00:00.000Z"


def row(image, caption, status, shown=DOG, at=MONDAY):
    return [image, caption, status, "0.5", "ab12", "" if status == "unchecked" else at, shown, "Acme"]


def csv_of(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


REVIEW = [
    HEADER,
    row("a.jpg", DOG, "accepted"),
    row("b.jpg", FIXED, "edited"),
    row("c.jpg", CAT, "unchecked", CAT),
    row("d.jpg", "", "removed"),
]
REVIEWED = {
    "a.jpg": ((DOG,), (), False),
    "b.jpg": ((FIXED,), (), False),
    "c.jpg": ((), (CAT,), False),
    "d.jpg": ((), (), True),
}


def authors(entries):
    return {entry.file: (entry.captions, entry.machine_captions, entry.removed) for entry in entries}


def read(*paths):
    return authors(read_annotations(paths).entries)


def found(folder):
    return authors(find_dataset(folder, selection=Selection(machine_captions=False, uncaptioned=True)).images)


SAVED = {
    "as the page saves it": csv_of(REVIEW),
    "by a German Excel": csv_of(REVIEW, ";").replace("0.5", "0,5").replace(MONDAY, "05.01.2026").encode("cp1252"),
    "as Unicode text": csv_of(REVIEW, "\t").encode("utf-16"),
    "with a title and capitals": csv_of([["My review"], [], [name.title() for name in HEADER], *REVIEW[1:]]),
    "with statuses in capitals": csv_of([[*cells[:2], cells[2].upper(), *cells[3:]] for cells in REVIEW]),
    "in another order": csv_of([cells[::-1] for cells in REVIEW]),
    "without its bookkeeping": csv_of([cells[:3] for cells in REVIEW]),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_review_file_however_it_was_saved(make, content):
    assert read(make({"r.csv": content}) / "r.csv") == REVIEWED


def test_only_the_users_own_columns_are_kept(make):
    entries = read_annotations([make({"r.csv": csv_of(REVIEW)}) / "r.csv"]).entries
    assert entries[0].columns == {"brand": "Acme"}


def test_an_edit_in_a_spreadsheet_outranks_a_stale_status(make):
    rows = [HEADER, row("a.jpg", FIXED, "unchecked"), row("b.jpg", "", "accepted"), row("c.jpg", DOG, "ask Ann")]
    assert read(make({"r.csv": csv_of(rows)}) / "r.csv") == {
        "a.jpg": ((FIXED,), (), False),
        "b.jpg": ((), (), True),
        "c.jpg": ((), (DOG,), False),
    }


def test_a_shops_status_is_no_reviews(make):
    rows = [["image", "caption", "status"], ["a.jpg", DOG, "active"], ["b.jpg", CAT, "removed"]]
    entries = read_annotations([make({"shop.csv": csv_of(rows)}) / "shop.csv"]).entries
    assert [(entry.captions, entry.columns) for entry in entries] == [
        ((DOG,), {"status": "active"}),
        ((CAT,), {"status": "removed"}),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_checked_rows_beat_unchecked_ones_and_the_newest_wins(make, order):
    later = [HEADER, row("a.jpg", CAT, "unchecked", CAT), row("b.jpg", CAT, "edited", FIXED, TUESDAY)]
    later += [row("c.jpg", "", "removed", CAT, TUESDAY), row("d.jpg", CAT, "unchecked", CAT)]
    folder = make({"1.csv": csv_of(REVIEW), "2.csv": csv_of(later)})
    expected = REVIEWED | {"b.jpg": ((CAT,), (), False), "c.jpg": ((), (), True)}
    assert read(*[folder / "1.csv", folder / "2.csv"][::order]) == expected


def test_a_review_corrects_the_table_beside_it(make):
    table = csv_of([["image", "caption"], ["a.jpg", DOG], ["b.jpg", DOG], ["c.jpg", CAT], ["d.jpg", DOG]])
    folder = make({"captions.csv": table, "captions-reviewed.csv": csv_of(REVIEW)}, *REVIEWED)
    assert found(folder) == REVIEWED | {"c.jpg": ((CAT,), (), False)}


def test_sidecars_that_a_model_wrote_are_known_after_a_move(make, tmp_path):
    folder = make({"a.txt": DOG, "b.txt": DOG + "\r\n", "c.txt": FIXED}, "a.jpg", "b.jpg", "c.jpg")
    for name in "bc":
        (folder / f"{name}.jpg").write_text(name)
        record_model_sidecar(folder / f"{name}.txt", folder / f"{name}.jpg", [DOG])
    moved = shutil.move(folder, tmp_path / "moved")
    images = find_dataset(moved, selection=Selection(machine_captions=True)).images
    assert authors(images) == {
        "a.jpg": ((DOG,), (), False),
        "b.jpg": ((), (DOG,), False),
        "c.jpg": ((FIXED,), (), False),
    }


@pytest.fixture
def written(make):
    """A table that a model wrote."""
    rows = [("set/a.jpg", DOG), ("set/b.jpg", CAT)]
    path = make({"new.csv": csv_of([["image", "caption"], *rows])}, "a.jpg", "b.jpg") / "new.csv"
    record_model_table(path, rows)
    return path


def test_only_the_changed_rows_of_a_models_table_are_a_persons(written):
    written.write_text(csv_of([["Image", "Caption"], ["set/a.jpg", CAT], ["set/b.jpg", CAT]], ";"))
    assert read(written) == {"set/a.jpg": ((CAT,), (), False), "set/b.jpg": ((), (CAT,), False)}


def test_a_models_table_is_no_reference_under_any_name(written, tmp_path):
    renamed = written.rename(tmp_path / "truth.csv")
    with pytest.raises(CapError, match="a model wrote these captions"):
        score({"a.jpg": DOG}, renamed, metrics="bleu")


def test_a_models_table_is_no_rival_to_the_owners(written):
    (written.parent / "new.json").write_text(json.dumps({"a.jpg": [DOG, FIXED]}))
    assert found(written.parent) == {"a.jpg": ((DOG, FIXED), (), False), "b.jpg": ((), (), False)}


def test_what_was_shown_never_stands_in_for_a_deleted_caption_column(make):
    with pytest.raises(CapError, match="--caption-column"):
        read(make({"r.csv": csv_of([[cells[0], *cells[2:]] for cells in REVIEW])}) / "r.csv")


def test_a_models_sidecar_is_known_under_another_name_without_the_hidden_file(make):
    first = make({"a.jpg": "one image"}, folder="first")
    record_model_sidecar(first / "a.txt", first / "a.jpg", [DOG])
    folder = make({"x.jpg": "one image", "x.txt": DOG, "a.jpg": "another image", "a.txt": DOG})
    assert found(folder) == {"a.jpg": ((DOG,), (), False), "x.jpg": ((), (), False)}
    os.utime(folder / "x.txt", (0, 0))  # a person wrote it first, and the model has learnt it by heart
    assert found(folder)["x.jpg"] == ((DOG,), (), False)


@pytest.mark.parametrize(
    ("edited", "header", "is_older", "unchecked"),
    [(1, "note", False, 4), (4, "confidence", False, 1), (4, "note", False, 0), (0, "note", True, 0)],
)
def test_a_models_table_saved_under_another_name(make, edited, header, is_older, unchecked):
    rows = [(f"set/{number}.jpg", DOG) for number in range(5)]
    record_model_table(make({"new.csv": csv_of([["image", "caption"], *rows])}) / "new.csv", rows)
    changed = [[name, FIXED if place < edited else text, "0,5"] for place, (name, text) in enumerate(rows)]
    copy = make({"fixed.csv": csv_of([["image", "caption", header], *changed], ";")}, folder="other") / "fixed.csv"
    if is_older:
        os.utime(copy, (0, 0))
    entries = read_annotations([copy]).entries
    assert [bool(entry.captions) for entry in entries] == [True] * (5 - unchecked) + [False] * unchecked
    assert sum(len(entry.machine_captions) for entry in entries) == unchecked
