"""Splits that the data lacks, and images that it lacks."""

from collections import Counter

import pytest
from builders import TEXT, numbered, said, splits, table, tokens

from cap.core.errors import CapError
from cap.dataset import DatasetSettings, Skipped
from cap.dataset.dataset import find_dataset


def hashed(make, names, name="captions.csv"):
    return find_dataset(make({name: table(names)}), need_photographs=False)


def test_hashed_split_is_stable_as_the_data_grows(make):
    small, large = hashed(make, numbered(200)), hashed(make, numbered(4000)[::-1])
    assert splits(small).items() <= splits(large).items()
    counts = Counter(splits(large).values())
    assert counts["val"] == pytest.approx(200, abs=45)
    assert counts["test"] == pytest.approx(200, abs=45)
    assert said(large, "90% train")
    folder = make({"captions.csv": table(range(200))}, *(f"x/{name}" for name in numbered(200)))
    assert list(splits(find_dataset(folder)).values()) == list(splits(small).values())


def test_val_is_carved_from_train(make):
    small, large = hashed(make, numbered(200), "train.csv"), hashed(make, numbered(2000), "train.csv")
    assert splits(small).items() <= splits(large).items()
    assert Counter(splits(large).values()) == pytest.approx({"train": 1900, "val": 100}, abs=30)
    assert said(large, "5% of train")


def test_a_set_without_train_is_pointed_out(make):
    dataset = hashed(make, numbered(30), "my_test.csv")
    assert set(splits(dataset).values()) == {"test"}
    assert said(dataset, "No image is in train")


def test_small_sets_can_train_and_validate(make):
    for start in range(40):
        assert set(splits(hashed(make, [f"{start}.jpg"])).values()) == {"train"}
        assert {"train", "val"} <= set(splits(hashed(make, [f"{start}.jpg", "a.jpg"])).values())


def test_groups_stay_together(make):
    rows = "image,caption,product\n" + "".join(f"{index}.jpg,{TEXT},P{index // 4}\n" for index in range(400))
    options = {"settings": DatasetSettings(group_column="product"), "need_photographs": False}
    images = find_dataset(make({"captions.csv": rows}), **options).images
    assert len({(image.group, image.split) for image in images}) == 100
    assert {image.split for image in images} == {"train", "val", "test"}

    rows = f"image,caption,product,split\na,{TEXT},P1,test\nb,{TEXT},P1,\n"
    assert splits(find_dataset(make({"captions.csv": rows}), **options)) == {"a": "test", "b": "test"}
    with pytest.raises(CapError, match=r"group in two splits: P1 \(test and train\)"):
        find_dataset(make({"captions.csv": rows + f"c,{TEXT},P1,train"}), **options)


def test_absent_photographs_are_skipped_until_too_many(make):
    folder = make({"train.txt": tokens([*numbered(29), "0.jpg.1"])}, *numbered(20))
    assert Skipped("0.jpg.1", "no such file", "train") in find_dataset(folder).skipped
    assert len(find_dataset(folder).skipped) == 10
    with pytest.raises(CapError, match=r"lacks 80 of the 100 .*--images.*--limit 20"):
        find_dataset(make({"train.txt": tokens(numbered(100))}))
    partial = find_dataset(folder, limit=20)
    assert (sorted(splits(partial)), partial.skipped) == (sorted(numbered(20)), [])


def test_limit_spreads_over_the_splits(make):
    names = numbered(100)
    folder = make({"train.csv": table(names[:80]), "val.csv": table(names[80:90]), "test.csv": table(names[90:])})

    def counts(limit):
        return Counter(splits(find_dataset(folder, limit=limit, need_photographs=False)).values())

    assert counts(1) == {"train": 1}
    assert counts(3) == {"train": 1, "val": 1, "test": 1}
    assert counts(20) == {"train": 16, "val": 2, "test": 2}
    assert counts(500).total() == 100
    with pytest.raises(CapError, match="--limit 0"):
        counts(0)


def shared(make, name="captions.csv", **shares):
    return find_dataset(make({name: table(numbered(1000))}), DatasetSettings(**shares), need_photographs=False)


def test_shares_set_the_sizes_of_val_and_test(make):
    dataset = shared(make, val_share=0.2, test_share=0.1)
    assert Counter(splits(dataset).values()) == pytest.approx({"train": 700, "val": 200, "test": 100}, abs=35)
    assert said(dataset, "70% train, 20% val, 10% test")
    assert set(splits(shared(make, val_share=0.2, test_share=0)).values()) == {"train", "val"}
    assert set(splits(shared(make, val_share=0)).values()) == {"train", "test"}


def test_shares_are_carved_from_a_published_train_split(make):
    dataset = shared(make, "train.csv", test_share=0.2)
    assert Counter(splits(dataset).values()) == pytest.approx({"train": 750, "val": 50, "test": 200}, abs=35)


def test_shares_that_cannot_be_honoured_are_refused(make):
    make({"val.csv": table(["a.jpg"])})
    with pytest.raises(CapError, match="--val-share: the data has a val split of its own"):
        shared(make, "train.csv", val_share=0.2)
    with pytest.raises(CapError, match="nothing to train on"):
        DatasetSettings(val_share=0.5, test_share=0.5)
    with pytest.raises(CapError, match="between 0 and 1"):
        DatasetSettings(val_share=20)
