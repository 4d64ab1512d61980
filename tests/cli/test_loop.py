"""The owner's loop on real photographs, three times over: caption, review, add, train again and compare."""

import csv
import shlex
import shutil
from pathlib import Path

import pytest
import toys
from PIL import Image

from cap.core.store import FeatureStore

STORE = "data/mine.h5"


@pytest.fixture
def flickr8k(real_data):
    """Pairs of a photograph's path and one of its captions, to be taken one by one."""
    captions = {}
    for line in (real_data / "flickr8k/Flickr8k.token.txt").read_text("utf-8").splitlines()[:2000]:
        name, caption = line.split("\t")
        captions.setdefault(real_data / "flickr8k/images" / name.partition("#")[0], caption)
    return iter([(path, caption) for path, caption in captions.items() if path.exists()])


def read_rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def fill_folder(folder, flickr8k, count):
    """Every batch is numbered from 0000.jpg, as a camera's would be. Returns each file's true caption."""
    folder.mkdir()
    truth = {}
    for number in range(count):
        source, truth[f"{number:04}.jpg"] = next(flickr8k)
        shutil.copyfile(source, folder / f"{number:04}.jpg")
    return truth


def save_review(name, truth):
    """Writes what the review page would: a quarter of the rows unchecked, and the rest corrected."""
    rows = read_rows(f"{name}.csv")
    for number, row in enumerate(rows):
        row["status"] = "unchecked"
        if number % 4 and Path(row["image"]).name in truth:
            row |= {"caption": truth[Path(row["image"]).name], "status": "edited"}
    write_rows(f"{name}-reviewed.csv", rows)
    return {Path(row["image"]).resolve(): row["caption"] for row in rows if row["status"] == "edited"}


def contents(store):
    """Each image's split and captions, by its path."""
    return {
        store.image_path(row).resolve(): (store.index.splits[row], store.captions(row)) for row in range(len(store))
    }


def go_round_three_times(cap, flickr8k, model, extract_flags, train_flags, first_batch, later_batches):
    truth = fill_folder(Path("photos"), flickr8k, first_batch)
    write_rows("photos/captions.csv", [{"image": name, "caption": caption} for name, caption in truth.items()])
    cap("extract", "photos", "--out", STORE, *extract_flags)
    cap("train", model, "--features", STORE, "--out", "runs/v1", *train_flags)
    human = {Path("photos", name).resolve(): caption for name, caption in truth.items()}
    splits = {path: split for path, (split, _) in contents(FeatureStore(STORE)).items()}

    for version in (1, 2, 3):
        batch, parent, child = f"new{version}", f"runs/v{version}", f"runs/v{version + 1}"
        truth = fill_folder(Path(batch), flickr8k, later_batches)
        held_out = [path for path, split in splits.items() if split == "test"][version - 1]
        Image.open(held_out).resize((160, 160)).save(f"{batch}/copy.jpg", quality=60)

        hint = cap("caption", batch, "--run", parent, "--confidence", "--out", f"{batch}.csv").err
        cap(*shlex.split(hint.rpartition("Next: cap ")[2]))
        human |= save_review(batch, truth)
        cap("add", STORE, batch, "--annotations", f"{batch}-reviewed.csv")
        cap("train", "--from", parent, "--features", STORE, "--out", child, *train_flags)
        compared = cap("compare", parent, child, "--metrics", "cider", "--json").json

        found = contents(FeatureStore(STORE))
        assert {path: found[path][0] for path in splits} == splits
        assert {path: captions for path, (_, captions) in found.items() if captions} == {
            path: [caption] for path, caption in human.items()
        }
        assert len(found) == first_batch + version * (later_batches + 1)
        splits = {path: found[path][0] for path in human}
        assert compared["images"] == list(splits.values()).count("val")

    cap("extract", "photos", "--out", STORE)
    assert contents(FeatureStore(STORE)) == found


def test_the_loop_with_han(cap, flickr8k):
    train_flags = toys.flags({"width": 8, "epochs": 1, "scst_epochs": 0, "max_words": 8})
    go_round_three_times(cap, flickr8k, "han", toys.flags(toys.EXTRACT | {"concepts": 3}), train_flags, 40, 16)


@pytest.mark.slow
def test_the_loop_with_smolvlm(cap, flickr8k):
    go_round_three_times(cap, flickr8k, "vlm", ["--preset", "vlm"], ["--epochs", 1], 24, 8)
