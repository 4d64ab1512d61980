"""Parquet files and tars, read in place."""

import io
import json
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pytest
import torch
import toys
from builders import chat, said, splits, table
from PIL import Image
from pyarrow import parquet

from cap.core.errors import CapError
from cap.dataset import ReadSettings, packed, read_annotations
from cap.dataset.dataset import find_dataset
from cap.dataset.folders import list_images
from cap.vision.images import UnreadableImage, load_image


def png(grey):
    Image.new("L", (8, 8), grey).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def tar(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            data = json.dumps(data).encode() if isinstance(data, dict) else data
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def parquet_of(rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), content := io.BytesIO(), row_group_size=5)
    return content.getvalue()


def row(grey, path=None, **columns):
    return {"image": {"bytes": png(grey), "path": path}, **(columns or {"text": f"Grey number {grey}."})}


def samples(text):
    return tar(
        {f"./x/{n}.{end}": data for n in range(12) for end, data in (("png", png(n)), text(f"Grey number {n}."))}
    )


SETS = {
    "named.parquet": parquet_of([row(grey, f"{grey}.png") for grey in range(12)]),
    "unnamed.parquet": parquet_of([row(grey) for grey in range(12)]),
    "bytes.parquet": parquet_of([{"jpg": png(n), "captions": [f"Grey number {n}."]} for n in range(12)]),
    "text.tar": samples(lambda caption: ("txt", caption.encode())),
    "json.tar": samples(lambda caption: ("json", {"url": "https://example.org/a.jpg", "caption": caption})),
}


@pytest.mark.parametrize("name", SETS)
def test_each_caption_goes_with_its_own_pixels(make, name):
    folder = make({f"data/{name}": SETS[name]})
    for source in (folder, folder / "data" / name):
        dataset = find_dataset(source)
        assert [image.file for image in dataset.images] == [
            ("" if source.is_dir() else f"{name}/") + file for file in list_images(source)
        ]
        assert len(dataset.images) == 12
        for image in dataset.images:
            grey = load_image(dataset.root / image.file).getpixel((0, 0))[0]
            assert image.captions == (f"Grey number {grey}.",)
    assert [path.name for path in folder.rglob("*.*")] == [name]


def test_rows_in_any_order_from_any_thread(make, monkeypatch):
    monkeypatch.setattr(packed, "_WINDOW_BYTES", 200)
    path = make({"a.parquet": SETS["named.parquet"]}) / "a.parquet"
    names, order = list_images(path), random.Random(0).choices(range(12), k=60)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: packed.open_image(path / names[n]).read(), order)) == list(map(png, order))
    for absent in ("image/000012.jpg", "x.jpg"):
        with pytest.raises(UnreadableImage, match="no such file"):
            load_image(path / absent)
    assert packed.open_image(path / names[11]).read() == png(11)


def test_a_replaced_file_is_read_anew(make):
    for grey in (1, 200):
        folder = make(
            {"a.tar": tar({"b" * grey + ".txt": b"", "a.png": png(grey)}), "a.parquet": parquet_of([row(grey)])}
        )
        assert [packed.open_image(folder / name).read() for name in list_images(folder)] == [png(grey)] * 2


def test_splits_come_from_names_and_repeated_rows_are_one_image(make):
    coco = "COCO_val2014_000000000007.jpg"
    files = {
        "data/train-00000-of-00002.parquet": [row(1, "x.jpg", text="One.", image_id=0), row(2, "x.jpg"), row(3, coco)],
        "data/train-00001-of-00002.parquet": [row(3, coco, text="Again."), row(3, coco, text="And again.")],
        "data/validation-00000-of-00001.parquet": [row(4, text="Four.", image_id=0)],
    }
    dataset = find_dataset(make({name: parquet_of(rows) for name, rows in files.items()}))
    assert [(image.split, *image.captions) for image in dataset.images] == [
        ("train", "One."),
        ("train", "Grey number 2."),
        ("train", "Grey number 3.", "Again.", "And again."),
        ("val", "Four."),
    ]


def test_unusual_columns_are_asked_for(make):
    rows = [row(n, en=f"Grey number {n}.", de="Ein graues Feld.") for n in range(3)]
    folder = make({"a.parquet": parquet_of(rows)})
    with pytest.raises(CapError, match="--caption-column: en, de"):
        find_dataset(folder)
    assert find_dataset(folder, ReadSettings(caption_column="en")).images[2].captions == ("Grey number 2.",)


def test_without_captions_they_are_images(make):
    folder = make({"a.parquet": parquet_of([row(1, label=3)]), "b.tar": tar({"1.png": png(1), "1.cls": b"3"})})
    assert list(splits(find_dataset(folder))) == ["a.parquet/image/000000.jpg", "b.tar/1.png"]
    assert list(splits(find_dataset(make({"c.csv": table(["1.png"])})))) == ["b.tar/1.png"]
    assert list(splits(find_dataset(make("unpacked/1.png")))) == ["unpacked/1.png"]


def test_parquet_may_only_name_images(make):
    folder = make({"metadata.parquet": parquet_of([{"file_name": "a.jpg", "text": "A dog."}])}, "a.jpg")
    assert find_dataset(folder).images[0].captions == ("A dog.",)
    assert read_annotations([folder / "metadata.parquet"]).entries[0].file == "a.jpg"


def test_the_table_of_addresses_beside_a_tar_is_passed_over(make):
    addresses = parquet_of([{"url": "https://example.org/cat.jpg", "caption": "A cat.", "key": "0"}])
    dataset = find_dataset(make({"0.tar": SETS["text.tar"], "0.parquet": addresses}))
    assert (len(dataset.images), said(dataset, "Passed over 0.parquet")) == (12, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.tar", SETS["text.tar"][:2100]),
        ("b.tar", SETS["text.tar"][:8192]),
        ("b.parquet", SETS["named.parquet"][:-20]),
        ("b.parquet", b"version https://git-lfs.github.com/spec/v1\n"),
    ],
    ids=["inside a file", "between files", "footer", "pointer"],
)
def test_one_broken_file_among_whole_ones_is_named(make, name, content):
    with pytest.raises(CapError, match=f"{name}: not a whole"):
        find_dataset(make({"a.tar": SETS["text.tar"], name: content}))


def test_a_member_past_the_limit(make, monkeypatch):
    monkeypatch.setattr("cap.core.limits.MAX_PACKED_BYTES", 10)
    with pytest.raises(UnreadableImage, match="over the limit"):
        load_image(make({"a.tar": SETS["text.tar"]}) / "a.tar/x/1.png")


@pytest.mark.parametrize("name", ["named.parquet", "text.tar"])
def test_extraction_gives_the_features_of_the_loose_images(make, name):
    loose = make({f"{n}.png": png(n) for n in range(12)}, {f"{n}.txt": f"Grey number {n}." for n in range(12)})
    features = []
    for source in (loose, make({name: SETS[name]}, folder="packed")):
        store = toys.make_store(source, source.with_suffix(".h5"), detector="none")
        rows = sorted(range(len(store)), key=store.captions)
        features.append(store.read(next(iter(store.sets)), "grid", rows))
    assert torch.allclose(*map(torch.as_tensor, features))
    assert len(features[0]) == 12


def test_a_list_of_images_in_each_row(make):
    rows = [
        {"images": [{"bytes": png(n + view), "path": None} for view in (0, 1)], "text": f"Grey {n}."} for n in (0, 10)
    ]
    dataset = find_dataset(make({"a.parquet": parquet_of(rows)}))
    found = {load_image(dataset.root / image.file).getpixel((0, 0))[0]: image.captions[0] for image in dataset.images}
    assert found == {0: "Grey 0.", 1: "Grey 0.", 10: "Grey 10.", 11: "Grey 10."}


@pytest.mark.parametrize("as_list", [False, True])
def test_an_embedded_image_beside_a_conversation(make, as_list):
    rows = [chat({"bytes": png(n), "path": None}, f"Grey number {n}.") for n in range(3)]
    rows = [{"images": [row["image"]], "messages": row["conversations"]} for row in rows] if as_list else rows
    dataset = find_dataset(make({"a.parquet": parquet_of(rows)}))
    assert [image.captions for image in dataset.images] == [(f"Grey number {n}.",) for n in range(3)]


def test_a_huge_caption_is_refused_before_it_is_copied_for_every_row(tmp_path):
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 1000, ["word " * 1_000_000])
    content = pyarrow.table({"image": [f"{n}.jpg" for n in range(1000)], "caption": repeated})
    parquet.write_table(content, tmp_path / "a.parquet", store_schema=False, dictionary_pagesize_limit=1 << 30)
    with pytest.raises(CapError, match=r"a row has over 1\.0 MB of text"):
        read_annotations([tmp_path / "a.parquet"])


def test_shuffled_reads_index_each_tar_once(make, monkeypatch):
    folder = make({f"{n}.tar": tar({"a.png": png(n)}) for n in range(20)})
    names = list_images(folder)
    monkeypatch.setattr(tarfile, "open", None)
    assert {packed.open_image(folder / name).read() for name in names * 2} == set(map(png, range(20)))


@pytest.mark.parametrize("kind", ["folder", "tar", "parquet"])
def test_rows_past_those_that_chose_the_columns_are_read_too(make, kind):
    texts = {f"{n:04}": f"Grey number {n}." for n in range(1010)}
    files = {f"{stem}.{end}": data for stem in texts for end, data in (("png", b"x"), ("txt", texts[stem].encode()))}
    if kind == "tar":
        files = {"a.tar": tar(files)}
    elif kind == "parquet":
        files = {"a.parquet": parquet_of([{"jpg": stem.encode(), "text": text} for stem, text in texts.items()])}
    assert [image.captions[0] for image in find_dataset(make(files)).images] == list(texts.values())
