"""Each annotation format, and the troubles that its files are known for."""

import csv
import io
import json
import subprocess
import sys
import zipfile

import openpyxl
import pytest

from cap.core import limits
from cap.core.errors import CapError
from cap.core.text_files import parse_json, read_text
from cap.dataset import Entry, ReadSettings, read_annotations

RED, CAFE, GREY = "A red ball, next to a post.", "A ball by a café.", "A grey ball on a lawn."
CLEAN = {"a.jpg": [RED, CAFE], "b.jpg": [GREY]}


@pytest.fixture
def save(tmp_path):
    def save(content, name="captions.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, list | dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def captions(*paths, **columns):
    settings = ReadSettings(**{f"{role}_column": name for role, name in columns.items()})
    return {entry.file: list(entry.captions) for entry in read_annotations(paths, settings).entries}


def read_json(path):
    return parse_json(read_text(path), path)


def splits(*paths):
    return {entry.file: entry.split for entry in read_annotations(paths).entries}


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def coco(images, annotations):
    return {
        "images": [{"id": id, "file_name": name} for id, name in images],
        "annotations": [{"image_id": id, "caption": caption} for id, caption in annotations],
    }


def karpathy(*images):
    return {"images": [{"imgid": 9, "sentences": [{"raw": RED, "tokens": ["a"]}], **image} for image in images]}


TEXTS = {
    "unquoted commas": f"image,caption\na.jpg,{RED}\na.jpg,{CAFE}\nb.jpg,{GREY}\n",
    "quoted": f'"image","caption"\n"a.jpg","{RED}"\n"a.jpg","{CAFE}"\n"b.jpg","{GREY}"',
    "semicolons and a title": f"My captions;\n;\nImage;Caption\na.jpg;{RED}\na.jpg;{CAFE}\nb.jpg;{GREY}\n;\n",
    "sep line": f"sep=;\nimage;caption\na.jpg;{RED}\na.jpg;{CAFE}\nb.jpg;{GREY}\n",
    "missing pipe": f"image_name| comment_number| comment\na.jpg| 0| {RED}\na.jpg| 1   {CAFE}\nb.jpg| 0| {GREY}\n",
    "missing pipe, padded": f"image|comment_number|comment|by\na.jpg|0|{RED}|x\na.jpg|1 {CAFE}||x\nb.jpg|0|{GREY}|x\n",
    "caption first": f"CAPTION,File Name\n{RED},a.jpg\n{CAFE},a.jpg\n{GREY},b.jpg\n",
    "caption in the middle": f"image,caption,stars\na.jpg,{RED},3\na.jpg,{CAFE},4\nb.jpg,{GREY},5\n",
    "pandas index": f",file_name,text\n0,a.jpg,{RED}\n1,a.jpg,{CAFE}\n2,b.jpg,{GREY}\n",
    "padded by a spreadsheet": f"image,caption,\na.jpg,{RED}\na.jpg,{CAFE},\nb.jpg,{GREY},checked\n",
    "whole lines quoted": f'image,caption\n"a.jpg,{RED}"\na.jpg,{CAFE}\nb.jpg,{GREY}\n',
    "two files joined": f"image,caption\na.jpg,{RED}\na.jpg,{CAFE}\nimage,caption\nb.jpg,{GREY}\n",
    "numbered columns": f"photo\tCaption 1\tCaption 2\na.jpg\t{RED}\t{CAFE}\nb.jpg\t{GREY}\t\n",
    "lists in cells": f'raw,filename\n"{[RED, CAFE]}",a.jpg\n"[""{GREY}""]",b.jpg\n',
    "name is not the file": f"name,bild,description\nBall,a.jpg,{RED}\nBall,a.jpg,{CAFE}\nLawn,b.jpg,{GREY}\n",
    "other language": f"Bild;Beschreibung\na.jpg;{RED}\na.jpg;{CAFE}\nb.jpg;{GREY}\n",
    "no header, commas": f"a.jpg,{RED}\na.jpg,{CAFE}\nb.jpg,{GREY}\n",
    "no header, tabs": f"a.jpg\t{RED}\na.jpg\t{CAFE}\nb.jpg\t{GREY}\n",
    "lines": f"a.jpg\xa0{RED}\na.jpg: {CAFE}\nb.jpg - {GREY}\n",
    "a cell of spaces": f"image;note;caption\na.jpg; ;{RED}\na.jpg; ;{CAFE}\nb.jpg; ;{GREY}\n",
    "tokens": f"a.jpg#0\t{RED}\na.jpg#1\t{CAFE}\n\nb.jpg#2\t{GREY}\n",
    "tokens with spaces": f"a.jpg#0 {RED}\na.jpg#1    {CAFE}\nb.jpg#0 {GREY}\n",
    "tokens from a spreadsheet": f'a.jpg#0\t"{RED}"\tok\na.jpg#1\t{CAFE}\tok\n"b.jpg#0"\t"{GREY}"\tok\n',
    "coco": json.dumps(coco([(7, "a.jpg"), (9, "b.jpg")], [(7, RED), (9, GREY), ("7", CAFE)]), ensure_ascii=False),
    "blip": json.dumps([{"image": "a.jpg", "caption": [RED, CAFE]}, {"image": "b.jpg", "caption": GREY}], indent=1),
    "metadata": "\n".join(json.dumps({"file_name": name, "text": text}) for name, text in CLEAN.items()),
    "keyed by name": json.dumps(CLEAN),
    "wrapped list": json.dumps({"data": [{"file_path": name, "captions": text} for name, text in CLEAN.items()]}),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_every_way_of_saving_gives_the_clean_result(save, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for newline in ("\n", "\r\n", "\r"):
            assert captions(save(("\n" + text).replace("\n", newline).encode(encoding))) == CLEAN, (encoding, newline)


@pytest.mark.parametrize("caption", ["草の上の赤いボール", "Красный мяч на траве", "كرة حمراء", "ลูกบอลสีแดง"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_other_scripts_survive(save, caption, encoding):
    assert captions(save(f"猫.jpg,{caption}\n".encode(encoding))) == {"猫.jpg": [caption]}


def test_quotation_marks_in_an_unquoted_table_swallow_nothing(save):
    texts = ['"Stop" says the sign', '"An open quotation', 'A 12" plate', 'It ends with one"']
    rows = "".join(f"{index}.jpg,{text}\n" for index, text in enumerate([texts[0], texts[1], texts[3], texts[2]]))
    assert sorted(text for (text,) in captions(save("image,caption\n" + rows)).values()) == sorted(texts)


def test_names_become_posix_paths(save):
    path = save("image,caption\n.\\x\\a.jpg,One dog\n1234.0,Two dogs\nhttps://example.org/b%20c.jpg?w=1,No dogs\n")
    assert list(captions(path)) == ["x/a.jpg", "1234", "example.org/b c.jpg"]


def test_line_breaks_stay_and_wordless_captions_are_counted(save):
    broken = "A red ball,\rnext to\u2028a post.\n"
    found = read_annotations([save(coco([(7, "a.jpg"), (9, "b.jpg")], [(7, broken), (9, GREY), (9, "..."), (5, RED)]))])
    assert found.entries == [Entry("a.jpg", 7, None, (broken,)), Entry("b.jpg", 9, None, (GREY,))]
    assert "1 caption without words" in found.notices[1]
    assert "image_id" in found.notices[0]


def test_karpathy(save):
    found = read_annotations(
        [
            save(
                karpathy(
                    {"filename": "a.jpg", "split": "restval"},
                    {"filename": "b.jpg", "filepath": "val2014", "split": "test", "cocoid": 42},
                    {"filename": "c.jpg", "split": "val", "sentences": [{"tokens": ["only", "tokens"]}]},
                )
            )
        ]
    )
    assert found.karpathy
    assert found.entries == [
        Entry("a.jpg", None, "train", (RED,)),
        Entry("val2014/b.jpg", 42, "test", (RED,)),
        Entry("c.jpg", None, "val", ("only tokens",)),
    ]


def test_vizwiz_loses_its_rejected_and_canned_captions(save):
    content = coco([(0, "a.jpg")], [(0, RED), (0, "spam"), (0, "Quality issues")])
    content["annotations"][1]["is_rejected"] = content["annotations"][2]["is_precanned"] = True
    found = read_annotations([save(content, "val.json")])
    assert found.entries == [Entry("a.jpg", 0, "val", (RED,))]
    assert "2 rejected or canned" in found.notices[0]


def test_image_info_is_a_test_split_with_ids(save):
    content = {"info": {"description": "x"}, "images": [{"id": 3, "file_name": "a.jpg"}], "categories": [{"id": 1}]}
    assert read_annotations([save(content, "image_info.json")]).entries == [Entry("a.jpg", 3, "test")]


def test_blip_takes_ids_from_coco_names_and_splits_from_its_own(save):
    name = "val2014/COCO_val2014_000000000042.jpg"
    path = save([{"caption": RED, "image": name, "image_id": "coco_42"}], "coco_karpathy_train.json")
    assert read_annotations([path]).entries == [Entry(name, 42, "train", (RED,))]


def test_paragraphs_with_id_lists(save):
    records = [{"url": f"https://example.org/VG/{id}.jpg", "image_id": id, "paragraph": RED} for id in (1, 2, 3, 3)]
    found = read_annotations([save([3, 1], "train_split.json"), save(records, "p.json"), save([2], "val_split.json")])
    assert [(entry.file, entry.id, entry.split) for entry in found.entries] == [
        ("1.jpg", 1, "train"),
        ("2.jpg", 2, "val"),
        ("3.jpg", 3, "train"),
    ]
    assert not found.karpathy


def test_lists(save):
    tokens = save("".join(f"{name}.jpg#0\t{RED}\n" for name in (1, 2, 3)))
    official = [save("1.jpg\n", "Flickr_8k.trainImages.txt"), save("x/2.JPG\r\n", "Flickr_8k.devImages.txt")]
    assert splits(tokens, official[0]) == {"1.jpg": "train"}
    assert not read_annotations([tokens, official[0]]).karpathy  # its name is official, but not its content
    assert splits(tokens, official[1]) == {"1.jpg": "train", "2.jpg": "val", "3.jpg": "train"}
    entities = [tokens, save("1\n3\n", "train.txt"), save("2\n", "test.txt")]
    assert splits(*entities) == {"1.jpg": "train", "2.jpg": "test", "3.jpg": "train"}
    assert not read_annotations(entities).karpathy


def test_lists_outrank_file_names(save):
    path = save(coco([(1, "a.jpg"), (2, "b.jpg")], [(1, RED), (2, GREY)]), "captions_val2014.json")
    assert splits(path, save("a.jpg", "train.txt"), save("b.jpg", "test.txt")) == {"a.jpg": "train", "b.jpg": "test"}


def test_metadata_names_start_from_its_own_folder(save):
    paths = [save({"file_name": "1.jpg", "text": RED}, f"{name}/metadata.jsonl") for name in ("train", "validation")]
    assert splits(*paths) == {"train/1.jpg": "train", "validation/1.jpg": "val"}


def test_a_second_copy_adds_only_what_is_new(save):
    first, second = save(f"a.jpg#0\t{RED}\na.jpg#1\t{RED}\n"), save(TEXTS["quoted"].replace(",", " ,"), "copy.csv")
    assert captions(first, second)["a.jpg"] == [RED, RED, CAFE]


def test_records_may_lack_keys(save):
    records = [{"image": "a.jpg", "caption": RED}] * 1000 + [{"image": "b.jpg"}, {"split": "val", "image": "c.jpg"}]
    assert splits(save(records)) == {"a.jpg": None, "b.jpg": None, "c.jpg": "val"}


def test_workbook(save):
    rows = [["Catalogue"], [], ["Photo", "Caption 1", "Caption 2"], [1234.0, RED, CAFE], [None], ["b", GREY, "#N/A"]]
    found = read_annotations([save(workbook(Notes=[["Read me"]], Train=rows, Test=[rows[2], [7, GREY]]), "x.xlsx")])
    assert found.entries == [
        Entry("1234", None, "train", (RED, CAFE)),
        Entry("b", None, "train", (GREY,)),
        Entry("7", None, "test", (GREY,)),
    ]


TABLE = [["image", "caption"], ["a.jpg", RED], ["a.jpg", CAFE], ["b.jpg", GREY]]
RESAVED = {
    "clean": TABLE,
    "capitals": [["IMAGE ", " Caption"], *TABLE[1:]],
    "empty rows": [["", ""], *TABLE[:2], ["", ""], *TABLE[2:], ["", ""]],
    "a title": [["Captions, spring 2024", ""], ["Checked by Ann Lee", ""], ["", ""], *TABLE],
    "columns swapped, and an empty one": [["", *row[::-1]] for row in TABLE],
}


@pytest.mark.parametrize("rows", RESAVED.values(), ids=RESAVED)
def test_a_table_saved_again_gives_the_clean_result(save, rows):
    assert captions(save(workbook(Sheet=rows), "c.xlsx")) == CLEAN
    for delimiter in ",;\t":
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
        assert captions(save(text.getvalue().encode("cp1252"), "c.csv")) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_json_lines_saved_again_give_the_clean_result(save, encoding):
    rows = [json.dumps({"Image": name, "CAPTION": text}, ensure_ascii=False) for name, text in TABLE[1:]]
    assert captions(save(("\r\n" + " \r\n\r\n".join(rows)).encode(encoding), "c.jsonl")) == CLEAN


def test_a_row_padded_with_a_million_commas(save):
    assert captions(save(f"image,caption\nb.jpg,{GREY}" + "," * 1_000_000)) == {"b.jpg": [GREY]}


ROWS = [["SKU", "Copy EN", "Copy DE", "Fold", "Product"], ["a", GREY, "Ein grauer Ball.", "Validation", "P1"]]


@pytest.mark.parametrize(
    "content", ["\n".join(map(";".join, ROWS)), workbook(Sheet=ROWS), [dict(zip(*ROWS, strict=True))]], ids=type
)
def test_named_columns(save, content):
    path = save(content)
    columns = ReadSettings(image_column="sku", caption_column="Copy EN", split_column="fold", group_column="Product")
    assert read_annotations([path], columns).entries == [Entry("a", None, "val", (GREY,), "P1")]
    assert captions(path, image="SKU", caption="Copy EN,Copy DE") == {"a": ROWS[1][1:3]}
    with pytest.raises(CapError, match=r"--image-column.*SKU"):
        captions(path)
    with pytest.raises(CapError, match=r"no column 'Text' for --caption-column.*Copy EN"):
        captions(path, image="SKU", caption="Text")
    with pytest.raises(CapError, match="no column 'Shop' for --group-column"):
        captions(path, image="SKU", caption="Copy EN", group="Shop")


REFUSED = {
    "the file is empty": " \n",
    "names no images": "image,caption\n",
    "a.jpg .train, and test": f"image,caption,split\na.jpg,{GREY},train\na.jpg,{CAFE},test\n",
    "line 2: unknown split 'later'": f"image,caption,split\na.jpg,{GREY},later\n",
    "line 3: no ','": "image,caption\na.jpg,A caption that\ngoes on below\n",
    "line 2: no file name": f"image,caption\n,{GREY}\n",
    "line 2: 4 cells under 3 columns": f"image,caption,author\na.jpg,{RED},Ann Lee\n",
    "line 2: a spreadsheet rounded": f"image,caption\n4.00638E+12,{GREY}\n",
    "line 2: not `photo.jpg#0`": "a.jpg#0\tA caption that\ngoes on below\na.jpg#1\tOne more\n",
    "--caption-column: Bild, Titel, Inhalt": f"Bild;Titel;Inhalt\na.jpg;{GREY};{CAFE}\n",
    "--caption-column: .column 1., .column 2., .column 3.": f"a.jpg\t{GREY}\t{CAFE}\n",
    "Swap the columns": f"{GREY}\ta.jpg#0\n{CAFE}\ta.jpg#1\n",
    "--encoding cp1250": "image,caption\na.jpg,A ball\na.jpg,Šťastný kůň\n".encode("cp1250"),
    "line 2: a NUL": "image,caption\na.jpg,A ball\0\0\nb.jpg,A dog and its ball, on a long and very green lawn\n",
    "line 2: not valid JSON": TEXTS["metadata"][:-3],
    "one id for a.jpg and b.jpg": coco([(1, "a.jpg"), (1, "b.jpg")], [(1, RED)]),
    "One id stands for two files: 1": [{"image": name, "image_id": 1, "caption": RED} for name in CLEAN],
    "two ids": coco([(1, "a.jpg"), (2, "a.jpg")], [(1, RED)]),
    "the caption 3 is not text": coco([(1, "a.jpg")], [(1, 3)]),
    "objects, not captions": {"images": [{"id": 1, "file_name": "a"}], "annotations": [{"image_id": 1, "bbox": []}]},
    "put train, val or test in its name": "a.jpg\nb.jpg\n",
    "not text, JSON, xlsx": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\x00\x00\x03",
    "over the limit of 10,000": "image,caption\na.jpg," + "word " * 3000,
    "over the limit of 64": "[" * 100_000,
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=list(REFUSED))
def test_refusals_name_the_file_and_the_cause(save, message, content):
    with pytest.raises(CapError, match=message):
        captions(save(content))


def test_lists_that_disagree_or_stand_alone(save):
    tokens, train = save(TEXTS["tokens"]), save("a.jpg\nb.jpg", "train.txt")
    with pytest.raises(CapError, match=r"two splits: b\.jpg \(train, and test in test\.txt"):
        captions(tokens, train, save("b.jpg", "test.txt"))
    with pytest.raises(CapError, match="none of the listed images"):
        captions(tokens, save("z.jpg", "val.txt"))
    with pytest.raises(CapError, match="only lists"):
        captions(train)


def test_paths_that_are_no_files(tmp_path):
    for read in (read_text, read_json, captions):
        with pytest.raises(CapError, match="no such file"):
            read(tmp_path / "absent")
        with pytest.raises(CapError, match="is a folder"):
            read(tmp_path)


def test_nesting_counts_only_brackets_outside_strings(save):
    value = ['\\"' + "[" * 200, "\\", "{" * 200]
    for _ in range(limits.MAX_JSON_DEPTH - 1):
        value = [value]
    assert read_json(save(value)) == value
    with pytest.raises(CapError, match="nested"):
        read_json(save([value]))


def test_size_limit(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANNOTATION_BYTES", 20)
    for read in (read_text, captions):
        with pytest.raises(CapError, match="over the limit"):
            read(save(TEXTS["tokens"]))


def test_workbooks_that_are_cut_short_or_unpack_hugely(save):
    content = workbook(Sheet=ROWS)
    with pytest.raises(CapError, match="damaged"):
        captions(save(content[:-100], "cut.xlsx"))
    with zipfile.ZipFile(path := save(content, "huge.xlsx"), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", b" " * (20 << 20))
    with pytest.raises(CapError, match="unpacks to"):
        captions(path)


def test_a_plain_table_needs_no_slow_import(save):
    code = "import sys, cap.dataset.dataset as d; d.find_dataset(sys.argv[1], need_images=False); print(*sys.modules)"
    folder = save(f"image,caption\nb.jpg,{GREY}\n", "c.csv").parent
    imported = subprocess.check_output([sys.executable, "-c", code, folder], text=True).split()
    assert not {"torch", "chardet", "openpyxl", "pyarrow"} & set(imported)


def test_real_formats(real_data):
    counts = {"blip-list.json": 100, "flickr30k.token": 10, "kaggle-flickr30k-results.csv": 11, "metadata.jsonl": 9}
    counts |= {"kaggle-flickr8k-captions.txt": 500, "karpathy-coco.json": 5, "paragraphs_v1.json": 1}
    for name, count in counts.items():
        assert sum(map(len, captions(real_data / "formats" / name).values())) == count, name
    tokens = real_data / "flickr8k" / "Flickr8k.token.txt"
    written = [line.split("\t")[1].strip() for line in tokens.read_text().splitlines()]
    found = [text for texts in captions(tokens).values() for text in texts]
    assert found == written
    assert captions(tokens, real_data / "formats" / "kaggle-flickr8k-captions.txt") == captions(tokens)
