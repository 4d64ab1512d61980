"""The splits that the data states, and images that it lacks."""

from collections import Counter

import pytest
from builders import TEXT, numbered, said, splits, table, tokens

from cap.core.errors import CapError
from cap.dataset import DatasetSettings, Skipped
from cap.dataset.dataset import Selection, find_dataset


def test_a_set_without_train_is_pointed_out(make):
    dataset = find_dataset(make({"my_test.csv": table(numbered(30))}), need_images=False)
    assert set(splits(dataset).values()) == {"test"}
    assert said(dataset, "No image is in train")


def test_an_image_follows_its_groups_split(make):
    options = {"settings": DatasetSettings(group_column="product"), "need_images": False}
    rows = f"image,caption,product,split\na,{TEXT},P1,test\nb,{TEXT},P1,\n"
    assert splits(find_dataset(make({"captions.csv": rows}), **options)) == {"a": "test", "b": "test"}
    with pytest.raises(CapError, match=r"group in two splits: P1 \(test and train\)"):
        find_dataset(make({"captions.csv": rows + f"c,{TEXT},P1,train"}), **options)


def test_absent_images_are_skipped_until_too_many(make):
    folder = make({"train.txt": tokens([*numbered(29), "0.jpg.1"])}, *numbered(20))
    assert Skipped("0.jpg.1", "no such file", "train") in find_dataset(folder).skipped
    assert len(find_dataset(folder).skipped) == 10
    with pytest.raises(CapError, match=r"lacks 80 of the 100 .*--images.*--limit 20"):
        find_dataset(make({"train.txt": tokens(numbered(100))}))
    partial = find_dataset(folder, selection=Selection(limit=20))
    assert (sorted(splits(partial)), partial.skipped) == (sorted(numbered(20)), [])


def test_limit_spreads_over_the_splits(make):
    names = numbered(100)
    folder = make({"train.csv": table(names[:80]), "val.csv": table(names[80:90]), "test.csv": table(names[90:])})

    def counts(limit):
        return Counter(splits(find_dataset(folder, selection=Selection(limit=limit), need_images=False)).values())

    assert counts(1) == {"train": 1}
    assert counts(3) == {"train": 1, "val": 1, "test": 1}
    assert counts(20) == {"train": 16, "val": 2, "test": 2}
    assert counts(500).total() == 100
