"""The second round and the tenth: batches, corrections, and what a store remembers."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from batches import caption, facts, first_in, make_batch, make_store, picture, splits_by_content, write_table
from PIL import Image

from cap.core.errors import CapError
from cap.core.store import FeatureStore, feature_cache
from cap.core.store.image_set import ImageSet
from cap.core.store.index import image_checksum
from cap.dataset.parsing.reviews import fingerprint
from cap.extract import add, extract
from cap.vision.backbones import Backbone

FIXED = "A person corrected this caption."
GUESSED = "A model guessed this caption."


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """The table of `photos`, a folder of 20 images."""
    monkeypatch.chdir(tmp_path)
    return make_batch("photos", range(20))


@pytest.fixture
def store(rows):
    return make_store("photos")


@pytest.fixture
def computed(monkeypatch):
    """Gets an item for each image that goes through a backbone."""
    images = []

    def counting(self, pixels, sizes, extract=Backbone.extract):
        images.extend(sizes)
        return extract(self, pixels, sizes)

    monkeypatch.setattr(Backbone, "extract", counting)
    return images


def review(path, *rows):
    return write_table(path, [dict(zip(["image", "caption", "status"], row, strict=True)) for row in rows])


def paste(cap, text, start):
    return cap(*shlex.split(re.search(rf"{start}[^`\n]*", text)[0])[1:])


@pytest.mark.parametrize("prefix", ["new/", "{here}/new/", ""])
def test_a_reviewed_batch_joins_with_only_the_checked_captions(store, cap, prefix, tmp_path):
    make_batch("new", range(100, 105), captioned=False)
    prefix = prefix.format(here=tmp_path)
    statuses = [(FIXED, "edited"), (caption(101), "accepted"), (GUESSED, "unchecked"), ("", "removed")]
    review("new-reviewed.csv", *[(f"{prefix}{place}.png", *row) for place, row in enumerate(statuses)])
    command = ["add", "s.h5", "new", "--annotations", "new-reviewed.csv"]
    before = Path("s.h5").read_bytes()
    assert cap(*command, "--dry-run", "--json").json["changes"]["added"] == 5
    assert Path("s.h5").read_bytes() == before
    assert "Added 5 images" in cap(*command).err
    grown = FeatureStore("s.h5")
    assert [facts(grown, f"new/{place}.png")[1] for place in range(5)] == [[FIXED], [caption(101)], [], [], []]
    assert grown.rows("unlabelled").tolist() == [22, 23, 24]
    assert grown.index.ids[:20] == store.index.ids
    assert grown.image_path(20) == tmp_path / "new/0.png"
    assert splits_by_content(store).items() <= splits_by_content(grown).items()
    assert "new-reviewed.csv" in cap("info", "s.h5").out


def test_the_hint_after_extracting_trains(rows, cap):
    said = cap("extract", "photos", "--out", "my store.h5", "--backbone", "toy:a", "--detector", "toy").err
    paste(cap, said.rstrip() + " --epochs 1 --scst-epochs 0 --width 8 --min-count 1", "cap train")
    assert Path("runs/han/config.json").exists()


def test_a_correction_outlasts_the_original_file_until_that_changes(rows, store):
    make_batch("new", range(100, 103))
    add("s.h5", "new")
    write_table("photos/fixes.csv", [{"image": name, "caption": FIXED} for name in ("1.png", "2.png")])
    add("s.h5", "photos", annotations=["photos/fixes.csv"])
    rows[2]["caption"] = "The owner changed the original."
    write_table("photos/captions.csv", rows)
    for again in (extract("photos", out="s.h5"), add("s.h5", "photos")):
        assert len(again) == 23
        assert facts(again, "1.png") == (facts(store, "1.png")[0], [FIXED])
        assert facts(again, "2.png")[1] == [rows[2]["caption"]]


def test_a_removed_image_comes_back_with_its_split_and_its_correction(rows, store):
    name = first_in(store, "test")
    add("s.h5", "photos", annotations=[review("r.csv", (name, FIXED, "edited"))])
    shutil.move(f"photos/{name}", "aside.png")
    assert len(extract("photos", out="s.h5")) == 19
    Image.open("aside.png").save("photos/back.jpg", quality=90)
    write_table("photos/captions.csv", [row | {"image": "back.jpg"} if row["image"] == name else row for row in rows])
    assert facts(extract("photos", out="s.h5"), "back.jpg") == ("test", [FIXED])


def test_restoring_a_resaved_file_keeps_the_correction_made_meanwhile(store):
    picture(3).resize((80, 80)).save("photos/3.png")
    add("s.h5", "photos", annotations=[review("r.csv", ("3.png", FIXED, "edited"))])
    picture(3).save("photos/3.png")
    assert facts(extract("photos", out="s.h5"), "3.png") == (facts(store, "3.png")[0], [FIXED])


def test_a_file_overwritten_with_a_held_out_image_does_not_train(store):
    name = first_in(store, "train")
    Image.open(Path("photos", first_in(store, "test"))).resize((80, 80)).save(Path("photos", name))
    assert facts(extract("photos", out="s.h5"), name)[0] == "test"


@pytest.mark.parametrize(("first", "checked"), [((FIXED, "edited"), [FIXED]), (("", "removed"), [])])
def test_reviewing_one_of_a_persons_captions_keeps_the_others(rows, first, checked):
    others = ["A second caption.", "A third caption."]
    write_table("photos/captions.csv", rows + [{"image": "3.png", "caption": text} for text in others])
    make_store("photos")
    file = review("r.csv", ("3.png", *first), *[("3.png", text, "unchecked") for text in [*others, GUESSED]])
    assert facts(add("s.h5", "photos", annotations=[file]), "3.png")[1] == checked + others
    assert facts(extract("photos", out="s.h5"), "3.png")[1] == checked + others


def test_renaming_moving_and_removing_compute_nothing(rows, store, computed):
    Path("photos/sub").mkdir()
    for place, row in enumerate(rows):
        Path("photos", row["image"]).rename(f"photos/sub/{99 - place}.png")
        row["image"] = f"sub/{99 - place}.png"
    write_table("photos/captions.csv", rows[::-1])
    Path("photos").rename("moved")
    moved = extract("moved", out="s.h5")
    assert (moved.sets, splits_by_content(moved)) == (store.sets, splits_by_content(store))
    assert all(moved.image_path(row).exists() for row in range(20))
    grids = moved.read("toy-a", "grid", range(1, 20))
    write_table("moved/captions.csv", rows[1:])
    assert np.array_equal(extract("moved", out="s.h5").read("toy-a", "grid", range(19)), grids)
    assert not computed


def test_one_folder_may_serve_for_batch_after_batch(store):
    for start in (100, 200):
        make_batch("new", range(start, start + 3))
        grown = add("s.h5", "new")
    assert sorted(grown.index.caption_texts[20:]) == [caption(number) for number in (100, 101, 102, 200, 201, 202)]
    assert len(set(grown.index.ids)) == 26
    assert [grown.image_path(row).exists() for row in range(20, 26)] == [False] * 3 + [True] * 3


def test_another_folder_is_not_taken_for_the_stores_own(store, cap):
    make_batch("new", range(100, 120))  # with the same file names
    said = cap("extract", "new", "--out", "s.h5", fails=True).err
    assert "--prune" in said
    paste(cap, said, "cap add")
    assert len(FeatureStore("s.h5")) == 40


def test_a_batch_that_has_gone_is_needed_only_for_a_new_network(store, cap):
    make_batch("new", range(100, 103))
    add("s.h5", "new")
    add("s.h5", "new", annotations=[review("r.csv", ("1.png", FIXED, "edited"))])
    Path("new").rename("archive")
    assert len(extract("photos", out="s.h5")) == 23
    command = shlex.split(store.extract_command(backbone="toy:b", concepts=0))[1:]
    assert "cap add" in cap(*command, fails=True).err
    cap("add", "s.h5", "archive")
    cap(*command)
    grown = FeatureStore("s.h5")
    assert (len(grown), set(grown.sets)) == (23, {"toy-a", "toy-b"})
    assert facts(grown, "archive/1.png")[1] == [FIXED]


def test_flags_that_are_left_out_are_as_recorded(rows, cap):
    Path("photos/captions.csv").unlink()
    table = [
        {"file": row["image"], "en": row["caption"], "de": "Ein buntes Muster hier.", "product": f"P{place // 2}"}
        for place, row in enumerate(rows)
    ]
    flags = {"caption_column": "en", "group_column": "product", "val_share": 0.2, "grid": 2}
    store = make_store("photos", annotations=[write_table("notes.csv", table)], **flags)
    before = Path("s.h5").read_bytes()
    assert "No image, caption or split has changed" in cap("extract", "photos", "--out", "s.h5").err
    assert Path("s.h5").read_bytes() == before
    assert len(set(store.groups)) == len(set(zip(store.groups, store.index.splits, strict=True))) == 10
    assert store.columns(0)["product"] == "P0"
    assert "product" in store.column_names

    make_batch("new", [100])
    write_table("new/captions.csv", [{"image": "0.png", "caption": FIXED, "product": "P0"}])
    assert add("s.h5", "new").groups[20] == store.groups[0]
    Path("notes.csv").unlink()
    assert "records --annotations" in cap("extract", "photos", "--out", "s.h5", fails=True).err


def test_losing_captions_needs_prune(store):
    Path("photos/captions.csv").unlink()
    with pytest.raises(CapError, match=r"20 of the store's 20 images would lose captions.*--prune"):
        extract("photos", out="s.h5")
    assert FeatureStore("s.h5").index.caption_texts == store.index.caption_texts
    assert not extract("photos", out="s.h5", prune=True).index.caption_texts


def test_a_models_caption_trains_but_replaces_nothing_and_is_no_reference(store):
    rows = make_batch("new", range(100, 130))
    for name, split in (("twin.jpg", "test"), ("same.png", "train")):
        Image.open(Path("photos", first_in(store, split))).save(Path("new", name))
        rows.append({"image": name})
    write_table("new/captions.csv", [row | {"caption": GUESSED} for row in rows])
    grown = add("s.h5", "new", machine_captions=True)
    assert facts(grown, "twin.jpg") == ("unlabelled", [])
    assert grown.index.caption_texts == store.index.caption_texts + [GUESSED] * 30
    assert grown.describe()["machine_captions"] == 30
    assert len(grown.rows("train")) == len(store.rows("train")) + 30

    checked = review(
        "r.csv", ("twin.jpg", FIXED, "edited"), ("0.png", FIXED, "edited"), ("1.png", "A b c.", "unchecked")
    )
    add("s.h5", "new", annotations=[checked], machine_captions=True)
    grown = add("s.h5", "new", annotations=["new/captions.csv"])
    assert facts(grown, "twin.jpg") == ("test", [FIXED])
    assert facts(grown, "new/0.png") == ("train", [FIXED])


def test_a_reviewers_removal_lasts_and_keeps_an_image_held_out(store):
    names = [first_in(store, "train"), first_in(store, "test")]
    add("s.h5", "photos", annotations=[review("r.csv", *[(name, "", "removed") for name in names])])
    again = extract("photos", out="s.h5")
    assert [facts(again, name) for name in names] == [("unlabelled", []), ("test", [])]


def test_a_folder_without_captions_is_a_test_split_until_it_gets_some(rows):
    Path("photos/captions.csv").unlink()
    assert set(make_store("photos").index.splits) == {"test"}
    assert set(make_store("photos", "other.h5", uncaptioned=True).index.splits) == {"unlabelled"}
    write_table("photos/captions.csv", rows[:14])
    assert extract("photos", out="s.h5").describe()["splits"] == {"train": 10, "val": 2, "test": 2, "unlabelled": 6}
    assert len(make_store("photos", "third.h5")) == 14


def test_identical_files_keep_their_own_captions_in_one_split(rows, store):
    name = first_in(store, "val")
    shutil.copy(f"photos/{name}", "photos/-first.png")
    write_table("photos/captions.csv", [{"image": "-first.png", "caption": FIXED}, *rows])
    grown = extract("photos", out="s.h5")
    assert facts(grown, "-first.png") == ("val", [FIXED])
    assert facts(grown, name) == facts(store, name)


def test_only_a_stated_change_or_resplit_moves_an_image(rows, store, cap):
    name = first_in(store, "train")
    write_table("photos/captions.csv", [row | {"split": "test"} if row["image"] == name else row for row in rows])
    command = ["extract", "photos", "--out", "s.h5", "--val-share", 0.4]
    assert "Would move 1 image to another split" in cap(*command, "--dry-run").out
    said = cap(*command).err
    assert "Moved 1 image to another split" in said
    assert len(splits_by_content(store).items() - splits_by_content(FeatureStore("s.h5")).items()) == 1
    assert "Moved" in paste(cap, said, "cap extract --out").err
    drawn = FeatureStore("s.h5")
    assert len(drawn.rows("val")) in (7, 8)
    assert facts(drawn, name)[0] == "test"


def test_integer_ids_stay_and_a_batch_gets_free_ones(rows):
    write_table("photos/captions.csv", [row | {"image_id": place} for place, row in enumerate(rows)])
    store = make_store("photos")
    make_batch("new", range(100, 103))
    ids = add("s.h5", "new").index.ids
    assert ids[:20] == store.index.ids
    assert sorted(ids[:20]) == list(range(20))
    assert len(set(ids)) == 23
    assert extract("photos", out="s.h5").index.ids == add("s.h5", "new").index.ids == ids


def test_cached_features_are_not_computed_again(store, computed):
    make_batch("new", range(100, 103))
    arrays = {name: store.read("toy-a", name, [5])[0] for name in ("grid", "global")}
    feature_cache.FeatureCache(store.sets["toy-a"].provenance).put(
        image_checksum(Path("new/1.png").read_bytes()), arrays
    )
    assert np.array_equal(add("s.h5", "new").read("toy-a", "grid", [21])[0], arrays["grid"])
    assert len(computed) == 2


def test_the_feature_cache_is_bounded(store, monkeypatch):
    monkeypatch.setattr(feature_cache, "MAX_BYTES", 10_000)
    monkeypatch.setattr(feature_cache, "cache_folder", lambda: Path("small"))
    for job in range(5):
        cache = feature_cache.FeatureCache(store.sets["toy-a"].provenance)
        for image in range(20):
            cache.put(f"{job}-{image}", {"grid": np.zeros(500, np.float16)})
    assert sum(path.stat().st_size for path in Path("small").rglob("*-*")) < 11_500
    assert cache.get("4-0")["grid"].shape == (500,)
    assert cache.get("0-0") is None


def test_an_image_set_knows_copies_in_another_store(store):
    make_batch("other", [3, 4, 100])
    picture(4).resize((96, 96)).save("other/1.png")
    other = make_store("other", "other.h5")
    images = ImageSet.of(store, range(15)) | ImageSet.of(store, range(10, 20))
    assert len(images) == 20
    assert ImageSet.from_arrays(images.to_arrays()).contains(other, range(3)).tolist() == [True, True, False]
    assert not ImageSet.of(store, []).contains(other, range(3)).any()
    assert not len(images.contains(other, []))


def test_images_are_found_where_their_folders_have_moved(store):
    make_batch("new", range(100, 103))
    grown = add("s.h5", "new")
    Path("disk").mkdir()
    for name in ("photos", "new"):
        Path(name).rename(Path("disk", name))
    for folder in ("disk", "disk/photos"):
        assert [grown.image_path(row, Path(folder)) for row in (0, 20)] == [
            Path("disk/photos/0.png"),
            Path("disk/new/0.png"),
        ]
    moved = extract("disk/photos", out="s.h5")
    assert all(moved.image_path(row).exists() for row in range(23))


@pytest.mark.parametrize("name", ["0.png", "other.png"])
def test_the_last_batchs_review_is_not_applied_to_the_next_batch_in_its_folder(store, name):
    make_batch("new", [100], captioned=False)
    add("s.h5", "new", annotations=[review("r.csv", ("0.png", FIXED, "edited"))])
    Path("new/0.png").unlink()
    picture(200).save(Path("new", name))
    for _ in range(2):
        grown = add("s.h5", "new")
        assert [grown.captions(row) for row in range(20, len(grown))] == [[FIXED], []]


def test_the_advice_for_missing_features_adds_just_those(store, cap):
    wanted = make_store("photos", "other.h5", grid=2, detector="toy", objects=3)
    for features in wanted.sets.values():
        with pytest.raises(CapError) as error:
            FeatureStore("s.h5").set_with(features.provenance)
        paste(cap, str(error.value), "cap extract")
        assert FeatureStore("s.h5").set_with(features.provenance).arrays == features.arrays
    assert len(FeatureStore("s.h5").sets_of("grid")) == 2


def test_the_advice_for_a_missing_shard_writes_it_again(store, cap):
    store.located(store.sets["toy-a"].shards[0]).unlink()
    paste(cap, cap("info", "s.h5", fails=True).err, "cap extract")
    assert FeatureStore("s.h5").sets == store.sets


def saved_review(path, folder, text, hour, edited_later=None):
    """As the page saves a correction of `folder/0.png`. `edited_later` is what a spreadsheet then made of it."""
    row = {
        "image": f"{folder}/0.png",
        "caption": edited_later or text,
        "status": "edited",
        "model_caption": GUESSED,
        "checked_at": f"2025-01-05T{hour:02}:00:00.000Z",
        "checksum": image_checksum(Path(folder, "0.png").read_bytes()),
        "fingerprint": fingerprint("edited", text),
    }
    return write_table(path, [row])


def test_a_review_is_not_applied_to_new_images_under_its_names(store, cap):
    make_batch("new", [100], captioned=False)
    saved_review("new/r.csv", "new", FIXED, 9)
    add("s.h5", "new")
    picture(200).save("new/0.png")
    assert "the files have changed" in cap("add", "s.h5", "new", "--annotations", "new/r.csv", fails=True).err
    assert len(FeatureStore("s.h5")) == 21
    for _ in range(2):
        assert "the files have changed" in cap("add", "s.h5", "new").err
        assert [FeatureStore("s.h5").captions(row) for row in (20, 21)] == [[FIXED], []]


def test_a_review_outlasts_saving_its_image_again(store):
    make_batch("new", [100], captioned=False)
    add("s.h5", "new", annotations=[saved_review("r.csv", "new", FIXED, 9)])
    for side in (80, 96):
        picture(100).resize((side, side)).save("new/0.png")
        assert extract("new", out="s.h5", annotations=["r.csv"]).index.caption_texts[20:] == [FIXED]


def test_an_older_review_does_not_undo_a_newer_one(store, cap):
    add("s.h5", "photos", annotations=[saved_review("new.csv", "photos", FIXED, 10)])
    older = saved_review("old.csv", "photos", "The first try.", 9)
    assert "Kept the newer corrections of 1 image" in cap("add", "s.h5", "photos", "--annotations", older).err
    assert FeatureStore("s.h5").captions(0) == [FIXED]
    saved_review(older, "photos", "The first try.", 9, edited_later="Typed into a spreadsheet.")
    assert add("s.h5", "photos", annotations=[older]).captions(0) == ["Typed into a spreadsheet."]


def test_an_unchecked_caption_learnt_by_heart_takes_none_away(rows):
    write_table("photos/captions.csv", [*rows, {"image": "3.png", "caption": FIXED}])
    make_store("photos")
    grown = add("s.h5", "photos", annotations=[review("r.csv", ("3.png", FIXED, "unchecked"))])
    assert facts(grown, "3.png")[1] == [caption(3), FIXED]


def test_a_batch_inside_the_first_folder_is_not_said_to_be_left_out(store, cap):
    make_batch("photos/more", [100], captioned=False)
    add("s.h5", "photos/more", annotations=[saved_review("r.csv", "photos/more", FIXED, 9)])
    assert "Left out" not in cap("extract", "photos", "--out", "s.h5").err
    assert FeatureStore("s.h5").captions(20) == [FIXED]


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_sources_follow_their_project_folder(tmp_path, carry):
    old = tmp_path / "old"
    rows = make_batch(old / "photos", range(5), captioned=False)
    make_store(old / "photos", old / "data/s.h5", annotations=[write_table(old / "labels.csv", rows)])
    for number, folder in enumerate([old / "new", tmp_path / "outside"]):
        make_batch(folder, [100 + number])
        add(old / "data/s.h5", folder)
    (tmp_path / "deeper").mkdir()
    new = Path(carry(old, tmp_path / "deeper/my project"))
    expected = [new / "photos/0.png", new / "new/0.png", tmp_path / "outside/0.png"]
    assert [FeatureStore(new / "data/s.h5").image_path(row) for row in (0, 5, 6)] == expected
    write_table(new / "labels.csv", [rows[0] | {"caption": FIXED}, *rows[1:]])
    assert extract(new / "photos", out=new / "data/s.h5").captions(0) == [FIXED]


def test_a_store_does_not_take_another_projects_folder_for_its_own(store, tmp_path):
    make_batch("other/photos", range(100, 120))
    shutil.copy("s.h5", "other")
    assert FeatureStore("other/s.h5").index.sources == store.index.sources


def test_the_hint_after_adding_goes_on_from_the_last_run(store, cap):
    quick = ["--epochs", "1", "--scst-epochs", "0", "--min-count", "1"]
    cap("train", "han", "--features", "s.h5", "--out", "runs/my v9", "--width", 8, *quick)
    make_batch("new", [100])
    said = cap("add", "s.h5", "new").err.rstrip()
    assert "Starting from runs/my v9" in paste(cap, f"{said} {shlex.join(quick)}", "cap train").err
    assert Path("runs/my v10/config.json").exists()


@pytest.mark.parametrize("names", [["b.tar/0.png"], ["a/0.png", "b/0.png"]])
def test_the_hint_after_a_review_adds_no_other_images_of_the_project(rows, cap, names):
    make_store("photos", "data/s.h5")
    for number, folder in enumerate(["a", "b", "unrelated"]):
        make_batch(folder, [100 + number], captioned=False)
    shutil.make_archive("b", "tar", "b", "0.png")
    write_table("new.csv", [{"image": name, "caption": GUESSED} for name in names])
    said = cap("review", "new.csv").err
    review("new-reviewed.csv", *[(name, FIXED, "edited") for name in names])
    paste(cap, said, "cap add")
    grown = FeatureStore("data/s.h5")
    assert grown.index.files[20:] == names
    assert grown.index.caption_texts[20:] == [FIXED] * len(names)
