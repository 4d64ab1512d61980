"""The automatic split, and the duplicates that it keeps together."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from batches import caption, make_store, write_table
from PIL import Image, ImageDraw

from cap.core.errors import CapError
from cap.core.store.index import Source
from cap.core.store.near_duplicates import HASH_BYTES, SIGNATURE_BYTES, find_copies
from cap.core.store.records import ImageRecord
from cap.dataset import DatasetSettings, Entry
from cap.dataset.dataset import Dataset
from cap.extract.contents.contents import Contents
from cap.extract.contents.fingerprints import compute_signature
from cap.extract.contents.groups import find_groups
from cap.extract.contents.sources import Batch
from cap.extract.contents.splitting import SplitRule
from cap.extract.contents.update import BatchUpdate


def entries(numbers, split=None, group_size=0):
    return [Entry(f"{n}.jpg", None, split, ("A dog.",), f"P{n // group_size}" if group_size else None) for n in numbers]


def read(images, contents=None, **flags):
    """Applies a table to `contents`, as `cap import` does, without any image files."""
    contents = contents or Contents()
    BatchUpdate(contents, Batch(0, [Source(flags=flags)], Dataset(Path(), images)), None).apply()
    return contents


def splits(contents):
    return {record.file: record.split for record in contents.present}


def sizes(contents):
    counts = Counter(splits(contents).values())
    return counts["train"], counts["val"], counts["test"]


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (1, (1, 0, 0)),
        (2, (1, 1, 0)),
        (100, (70, 15, 15)),
        (200, (140, 30, 30)),
        (400, (340, 30, 30)),
        (2000, (1800, 100, 100)),
    ],
)
def test_small_sets_hold_out_thirty_and_thirty_and_large_ones_a_twentieth(images, expected):
    assert sizes(read(entries(range(images)))) == expected


def test_shares_apply_to_new_images_only():
    contents = read(entries(range(200)))
    before = splits(contents)
    read(entries(range(1200)[::-1]), contents, val_share=0.2, test_share=0)
    assert before.items() <= splits(contents).items()
    assert sizes(contents) == (940, 230, 30)


def test_images_that_come_one_by_one_are_held_out_too():
    contents = Contents()
    for count in range(1, 120):
        read(entries(range(count)), contents, val_share=0.2, test_share=0.2)
    assert sizes(contents) == pytest.approx((71, 24, 24), abs=12)


def test_val_is_carved_from_a_published_train_split_and_stays():
    contents = read(entries(range(1000), "train"))
    assert sizes(contents) == (950, 50, 0)
    before = splits(contents)
    assert splits(read(entries(range(1000), "train"), contents)) == before
    assert sizes(read(entries(range(1000), "train"), test_share=0.2)) == (750, 50, 200)


def test_one_stated_row_neither_moves_the_others_nor_stops_the_draw():
    contents = read(entries(range(200)))
    before = splits(contents)
    table = entries(range(200)) + entries([200], "test")
    assert splits(read(table, contents)) == before | {"200.jpg": "test"}
    assert sizes(read(table)) == (141, 30, 30)


def test_a_stated_split_is_followed_and_its_share_refused():
    contents = read(entries(range(50), "train") + entries(range(50, 55), "val") + entries(range(55, 58)))
    assert sizes(contents) == (53, 5, 0)
    with pytest.raises(CapError, match="--val-share: the data has a val split of its own"):
        SplitRule.of(0, contents.sources, contents.records).check(DatasetSettings(val_share=0.2))
    with pytest.raises(CapError, match="nothing to train on"):
        DatasetSettings(val_share=0.5, test_share=0.5)


def test_groups_stay_together():
    contents = read(entries(range(400), group_size=4))
    assert len({(record.group, record.split) for record in contents.records}) == 100
    assert sizes(contents) == (336, 32, 32)


def group_sizes(signatures):
    records = [ImageRecord(source=0, file="", checksum=f"{n}", signature=value) for n, value in enumerate(signatures)]
    return sorted(map(len, find_groups(records)))


def test_copies_are_found_among_many():
    generator = np.random.default_rng(0)
    originals = generator.integers(256, size=(5000, SIGNATURE_BYTES), dtype=np.uint8)
    copies = originals[:500].copy()
    copies[:, :HASH_BYTES] ^= np.packbits(generator.random((500, 256)) < 8 / 256, axis=1)
    assert sorted(find_copies(np.concatenate([originals, copies])).tolist()) == [[n, 5000 + n] for n in range(500)]


def test_images_that_each_resemble_the_next_do_not_chain():
    generator = np.random.default_rng(0)
    bits = generator.integers(2, size=256, dtype=np.uint8)
    frames = []
    for _ in range(200):
        bits[generator.choice(256, 6, replace=False)] ^= 1
        frames.append(np.packbits(bits).tobytes() + bytes([128] * (SIGNATURE_BYTES - HASH_BYTES)))
    assert 1 < group_sizes(frames)[-1] <= 20


def test_blank_images_and_one_product_in_many_colours_are_no_copies():
    images = [Image.new("RGB", (64, 64), (255 - shade,) * 3) for shade in range(30)]
    for shade in range(0, 200, 20):
        images.append(Image.new("RGB", (64, 64), "white"))
        ImageDraw.Draw(images[-1]).polygon([(9, 7), (50, 12), (58, 40), (30, 60), (5, 44)], fill=(shade, 40, 90))
    assert set(group_sizes(map(compute_signature, images))) == {1}


@pytest.mark.slow
def test_resaved_and_resized_copies_of_real_images_share_their_twins_split(real_data, tmp_path):
    generator = random.Random(0)
    for number, path in enumerate(sorted((real_data / "flickr8k/images").iterdir())[-300:]):
        shutil.copy(path, tmp_path / f"{number}.jpg")
        side = generator.choice([224, 224, 96, 112, 160, 448])
        Image.open(path).resize((side, side)).save(
            tmp_path / f"{number + 300}.jpg", quality=generator.randrange(40, 95)
        )
    write_table(tmp_path / "captions.csv", [{"image": f"{n}.jpg", "caption": caption(n)} for n in range(600)])
    store = make_store(tmp_path, tmp_path / "s.h5", shard_size=256)
    rows = np.array([store.index.files.index(f"{number}.jpg") for number in range(600)])
    together = (store.groups[rows[:300]] == store.groups[rows[300:]]).sum()
    print(f"{together} of 300 copies are in their twin's group")
    assert together >= 297
    assert len(set(zip(store.groups, store.index.splits, strict=True))) == len(set(store.groups)) >= 300


@pytest.mark.slow
def test_real_aerial_tiles_do_not_chain(real_data, tmp_path):
    records = json.loads((real_data / "ucm/dataset_ucm.json").read_text())["images"]
    table = write_table(tmp_path / "tiles.csv", [{"image": row["filename"], "caption": caption(0)} for row in records])
    about = make_store(real_data / "ucm", tmp_path / "s.h5", annotations=[table], shard_size=256).describe()
    print(f"{about['groups']} groups, of up to {about['largest_group']} tiles")
    assert about["splits"] == pytest.approx({"train": 1890, "val": 105, "test": 105}, abs=2)
    assert about["largest_group"] <= 20
