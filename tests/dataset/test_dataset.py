"""Folders as people have them. Nothing here decodes a image, so they are empty files."""

import json
import os
import sys
from collections import Counter

import pytest
from builders import TEXT, numbered, said, splits, table, tokens

from cap.core.errors import CapError
from cap.dataset import Entry, Skipped
from cap.dataset.dataset import find_dataset
from cap.dataset.folders import list_images


def name_2014(id):
    return f"COCO_val2014_{id:012}.jpg"


def coco(names):
    images = [{"id": id, "file_name": name} for id, name in names.items()]
    return {"images": images, "annotations": [{"id": id, "image_id": id, "caption": "COCO's own."} for id in names]}


def karpathy(images):
    return {"images": [{**image, "sentences": [{"raw": TEXT}]} for image in images]}


KARPATHY = {1: "restval", 2: "val", 3: "test"}
COCO_FILES = {
    "dataset_coco.json": karpathy(
        {"filepath": "val2014", "filename": name_2014(id), "cocoid": id, "split": KARPATHY[id]} for id in KARPATHY
    ),
    "dataset_flickr8k.json": karpathy([{"filename": "1_a.jpg", "split": "train"}]),
    "annotations/captions_val2014.json": coco({id: name_2014(id) for id in KARPATHY}),
    # Cut short, so that parsing it would fail.
    "annotations/instances_val2014.json": '{"info": {"description": "COCO"}, "licenses": [{"url": "x"}], '
    '"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "bbox": [1, 2',
}


@pytest.mark.parametrize(
    "pattern", ["val2014/COCO_val2014_{:012}.jpg", "images/val2014/COCO_val2014_{:012}.jpg", "train2017/{:012}.jpg"]
)
def test_karpathys_file_wins_for_coco(make, pattern):
    folder = make(COCO_FILES, *map(pattern.format, KARPATHY))
    dataset = find_dataset(folder)
    assert dataset.images == [
        Entry(pattern.format(id), id, split, (TEXT,)) for id, split in enumerate(["train", "val", "test"], 1)
    ]
    assert (dataset.root, dataset.karpathy, dataset.sources) == (folder, True, [folder / "dataset_coco.json"])


def test_coco_takes_the_files_of_its_images_year(make):
    files = {
        "annotations/captions_val2014.json": coco({1: name_2014(1), 2: name_2014(2)}),
        "annotations/captions_train2017.json": coco({1: f"{1:012}.jpg"}),
        "annotations/captions_val2017.json": coco({2: f"{2:012}.jpg"}),
        "annotations/image_info_test-dev2017.json": {"images": [{"id": 3, "file_name": f"{3:012}.jpg"}]},
        "annotations/instances_val2017.json": COCO_FILES["annotations/instances_val2014.json"],
        "predictions.json": [{"image_id": 1, "caption": "A guess."}],
    }
    dataset = find_dataset(make(files, f"train2017/{1:012}.jpg", f"val2017/{2:012}.jpg", f"test2017/{3:012}.jpg"))
    found = [(image.id, image.split, len(image.captions)) for image in dataset.images]
    assert found == [(3, "test", 0), (1, "train", 1), (2, "val", 1)]
    assert not dataset.karpathy
    assert said(dataset, "Passed over annotations/captions_val2014.json")


def test_cocos_ids_do_not_claim_flickrs_numbers(make):
    dataset = find_dataset(make(COCO_FILES, {"results.csv": table(numbered(4))}, *numbered(4)))
    assert [path.name for path in dataset.sources] == ["results.csv"]


FLICKR = ["1_a.jpg", "2_b.jpg", "3_c.jpg"]
LISTS = {f"text/Flickr_8k.{name}Images.txt": FLICKR[index] for index, name in enumerate(["train", "dev", "test"])}
ARCHIVE = {
    "text/Flickr8k.token.txt": tokens([*FLICKR, "4_d.jpg", "5_e.jpg.1"]),
    "text/Flickr8k.lemma.token.txt": tokens(FLICKR, "A dog run on grass ."),
    "text/ExpertAnnotations.txt": "1_a.jpg\t2_b7c8d.jpg#2\t1\t1\t2\n",
    "text/CrowdFlowerAnnotations.txt": "1_a.jpg\t2_b7c8d.jpg#2\t0.0\t0\t3\n",
    "text/readme.txt": "If you use this corpus, cite us.\n\nFlickr8k.token.txt - the raw captions, image#number\n",
    "__MACOSX/text/._Flickr8k.token.txt": "junk",
}
KAGGLE = {"captions.txt": table(FLICKR)}
HIS = {"dataset.json": karpathy({"filename": n, "split": s} for n, s in zip(FLICKR, KARPATHY.values(), strict=True))}


@pytest.mark.parametrize("files", [ARCHIVE | LISTS, KAGGLE | LISTS, KAGGLE | HIS, KAGGLE | ARCHIVE | LISTS])
def test_flickr8k(make, files):
    dataset = find_dataset(make(files, *(f"Images/{name}" for name in FLICKR)))
    assert dataset.images == [
        Entry(f"Images/{name}", None, split, (TEXT,))
        for name, split in zip(FLICKR, ["train", "val", "test"], strict=True)
    ]
    assert dataset.karpathy == ("dataset.json" in files)
    assert not dataset.skipped
    assert said(dataset, "2 images that no split list names") == (ARCHIVE.keys() <= files.keys())


def test_kaggles_flickr30k_holds_everything_twice(make):
    results = "image_name| comment_number| comment\n" + "".join(f"{name}| 0| {TEXT}\n" for name in numbered(3))
    files = {"f/results.csv": results, "f/f/results.csv": results}
    dataset = find_dataset(make(files, *(f"{folder}/{name}" for folder in ("f/f", "f/f/f") for name in numbered(3))))
    assert [(image.file, image.captions) for image in dataset.images] == [(f"f/f/{n}", (TEXT,)) for n in numbered(3)]


def test_hugging_face_folders(make):
    files = {f"{name}/metadata.jsonl": {"file_name": "1.jpg", "text": f"In {name}."} for name in ("train", "test")}
    files["validation/metadata.csv"] = table(["1.jpg", "2.jpg"], "file_name,text")
    folder = make(files, "train/1.jpg", "train/2.jpg", "validation/1.jpg", "test/1.jpg")
    dataset = find_dataset(folder)
    assert [(image.file, image.split, *image.captions) for image in dataset.images] == [
        ("test/1.jpg", "test", "In test."),
        ("train/1.jpg", "train", "In train."),
        ("validation/1.jpg", "val", TEXT),
    ]
    assert dataset.skipped == [Skipped("validation/2.jpg", "no such file", "val")]
    assert said(dataset, "1 image without captions: train/2.jpg")
    assert len(find_dataset(folder, need_images=False).images) == 4


def test_paragraphs(make):
    records = [{"url": f"https://example.org/{id}.jpg", "image_id": id, "paragraph": TEXT} for id in (1, 2, 3)]
    files = {"paragraphs_v1.json": records, "train_split.json": [1], "val_split.json": [2], "test_split.json": [3]}
    dataset = find_dataset(make(files, "VG_100K/1.jpg", "VG_100K_2/2.jpg", "VG_100K/3.jpg", "VG_100K/4.jpg"))
    assert splits(dataset) == {"VG_100K/1.jpg": "train", "VG_100K/3.jpg": "test", "VG_100K_2/2.jpg": "val"}


def test_sidecars(make):
    files = {"train/a.txt": "One dog.\r\nTwo dogs.", "train/train.txt": "Locomotive", "val/B.png.TXT": TEXT}
    dataset = find_dataset(make(files, "train/a.jpg", "train/train.jpg", "val/b.png", "val/c.jpg", "val/c.txt"))
    assert dataset.images == [
        Entry("train/a.jpg", None, "train", ("One dog.", "Two dogs.")),
        Entry("train/train.jpg", None, "train", ("Locomotive",)),
        Entry("val/b.png", None, "val", (TEXT,)),
    ]
    assert dataset.skipped == [Skipped("val/c.jpg", "no caption", "val")]
    apart = find_dataset(make({"texts/a.txt": TEXT}, "images/a.jpg", folder="apart"))
    assert apart.images == [Entry("images/a.jpg", None, None, (TEXT,))]


def test_images_alone_have_no_captions_and_no_split(make):
    others = {"b.txt": "0 0.5 0.5 0.2 0.2", "labels.csv": "image,label\nb.jpg,dog", "requirements-dev.txt": "pytest"}
    junk = ["._b.jpg", "Thumbs.db", "__MACOSX/b.jpg", ".cache/c.jpg", "set.shards/d.jpg"]
    folder = make(others, *junk, "b.jpg", "train/Café 猫.JPG", "train/x/b.jpg")
    assert list_images(folder) == ["b.jpg", "train/Café 猫.JPG", "train/x/b.jpg"]
    assert find_dataset(folder).images == [Entry(file) for file in list_images(folder)]


def test_strays_do_not_disturb_captions(make):
    strays = {
        "requirements-dev.txt": "pytest",
        "credits.csv": "file,by\n0.jpg,Ann Lee",
        "old.csv.bak": table(["0.jpg"]),
    }
    dataset = find_dataset(make(strays, {"captions.dat.txt": table(numbered(3))}, *numbered(3)))
    assert [image.captions for image in dataset.images] == [(TEXT,)] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes and names of any bytes")
def test_links_pipes_and_broken_names(make, tmp_path):
    folder, disk = make("real/a.jpg", os.fsdecode(b"caf\xe9.jpg")), make("b.jpg", folder="disk")
    for name, target in {"again": folder / "real", "far": disk, "real/loop": folder, "up": tmp_path}.items():
        (folder / name).symlink_to(target)
    (disk / "back").symlink_to(folder)
    os.mkfifo(folder / "pipe.txt")
    dataset = find_dataset(folder)
    assert list(splits(dataset)) == ["far/b.jpg", "real/a.jpg"]
    assert dataset.skipped == [Skipped("caf\\udce9.jpg", "the name is not UTF-8")]


@pytest.mark.parametrize(
    ("written", "file"),
    [
        ("photo", "x/photo.JPEG"),
        ("v1.2", "x/v1.2.png"),
        ("PHOTO.JPG", "x/photo.jpg"),
        ("caf\u00e9.jpg", "x/cafe\u0301.jpg"),
        ("C:\\Users\\ann\\shoot\\a.jpg", "x/a.jpg"),
        ("1234.0", "x/1234.jpg"),
        ("42", "x/00042.jpg"),
        ("scan.dat", "x/scan.dat"),
    ],
)
def test_names_as_people_write_them(make, written, file):
    assert list(splits(find_dataset(make({"captions.csv": table([written])}, file)))) == [file]


def test_namesakes(make):
    folder = make({"captions.csv": table(["a/1.jpg", "b\\1.jpg", "a/2.jpg"])}, "a/1.jpg", "b/1.jpg", "b/2.jpg")
    dataset = find_dataset(folder)
    assert (list(splits(dataset)), [item.file for item in dataset.skipped]) == (["a/1.jpg", "b/1.jpg"], ["a/2.jpg"])
    with pytest.raises(CapError, match=r"1\.jpg could mean a/1\.jpg, b/1\.jpg"):
        find_dataset(make({"captions.csv": table(["1.jpg"])}))
    assert list(splits(find_dataset(folder, images=folder / "b"))) == ["1.jpg"]
    with pytest.raises(CapError, match=r"2 could mean b/2\.jpg, b/2\.png"):
        find_dataset(make({"captions.csv": table(["2"])}, "b/2.png"))


def test_a_split_tells_namesakes_apart(make):
    files = {"train.csv": table(["1.jpg"]), "val.csv": table(["1.jpg"])}
    assert splits(find_dataset(make(files, "train/1.jpg", "val/1.jpg"))) == {"train/1.jpg": "train", "val/1.jpg": "val"}


def test_a_class_called_train_is_no_split(make):
    names = ["train/a.jpg", "bus/b.jpg", "test/c.jpg"]
    assert set(splits(find_dataset(make({"captions.csv": table(names)}, *names))).values()) == {None}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": table(["0.jpg"]), "test.csv": table(["0"])}, r"two splits: 0\.jpg"),
        ({"train.json": coco({5: "0.jpg"}), "val.json": coco({5: "1.jpg"})}, r"5 \(0\.jpg, 1\.jpg\)"),
        ({"new.csv": table(["0.jpg"]), "old.txt": tokens(["0.jpg"], "A cat.")}, "different captions for 0.jpg"),
        ({"shop.csv": table(["0"], "sku,description")}, "--image-column"),
        ({"captions.csv": table(["other.jpg"])}, "lacks 1 of the 1 image named in captions.csv"),
        ({"dataset.json": json.dumps(HIS["dataset.json"])[:-5]}, "not valid JSON"),
    ],
)
def test_refusals(make, files, message):
    with pytest.raises(CapError, match=message):
        find_dataset(make(files, *numbered(2)))


def test_folders_that_hold_nothing(make, tmp_path):
    with pytest.raises(CapError, match="no such folder"):
        find_dataset(tmp_path / "absent")
    with pytest.raises(CapError, match="no images"):
        find_dataset(make("notes.txt"))
    with pytest.raises(CapError, match="no annotations"):
        find_dataset(make("a.jpg"), need_images=False)


def test_named_annotations_and_images_may_lie_anywhere(make, tmp_path):
    notes, disk = make({"c.csv": table(["a.jpg"])}, folder="notes"), make("x/a.jpg", folder="disk")
    dataset = find_dataset(tmp_path / "absent", annotations=[notes / "c.csv"], images=disk)
    assert (dataset.root, list(splits(dataset))) == (disk, ["x/a.jpg"])


def test_without_images_names_stay_as_annotated(make):
    dataset = find_dataset(make(COCO_FILES, folder="coco"), need_images=False)
    assert list(splits(dataset)) == [f"val2014/{name_2014(id)}" for id in KARPATHY]
    with pytest.raises(CapError, match="several data sets"):
        find_dataset(make(COCO_FILES), need_images=False)


def test_real_folders(real_data):
    flickr = find_dataset(real_data / "flickr8k")
    assert Counter(splits(flickr).values()) == {"train": 6000, "val": 1000, "test": 1000}
    assert (flickr.karpathy, flickr.skipped, said(flickr, "92 images")) == (True, [], True)
    assert Counter(splits(find_dataset(real_data / "coco-100")).values()) == {"train": 50, "val": 50}
