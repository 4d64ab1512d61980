"""Files that can be read in two ways: the command stops, and the flag that it names works."""

import json
import re
import shlex

import openpyxl
import pytest
from builders import said
from PIL import Image

from cap.core.errors import CapError
from cap.dataset import ReadSettings
from cap.dataset.dataset import find_dataset

CAPTIONS = {"a.jpg": ("A red mug stands here.",), "b.jpg": ("Two ducks cross a path.",), "c.jpg": ("A tram waits.",)}


def each_image(pattern):
    return "".join(pattern.format(file=file, stem=file[0], text=text) + "\n" for file, (text,) in CAPTIONS.items())


def beside(suffix, pattern="{text}"):
    return {file[0] + suffix: pattern.replace("{text}", text) for file, (text,) in CAPTIONS.items()}


@pytest.fixture
def read(make):
    return lambda files, **flags: find_dataset(make(files, *CAPTIONS), ReadSettings(**flags))


def captions(dataset):
    return {image.file: image.captions for image in dataset.images}


def advised(message):
    """The first flag that a message gives with a value, as a shell would read it."""
    flag, value = re.search(r"--([a-z-]+) ('[^']+'|\S*[^\s.,])", message).groups()
    return {flag.replace("-", "_"): shlex.split(value)[0]}


@pytest.mark.parametrize(
    ("header", "other", "listed"),
    [
        ("corrected_caption,comment", "", "comment, corrected_caption"),
        ("caption_v2_final,caption", "An older caption of {stem}.", "caption, caption_v2_final"),
        ("Long copy,description", "Made in the town of {stem}.", "description, 'Long copy'"),
        ("description,caption", "", "caption, description"),
    ],
)
def test_two_columns_of_sentences_need_a_choice(read, header, other, listed):
    rows = each_image(f"{{file}},{{text}},{other}").replace(",\n", ",Checked by a second reader.\n", 1)
    files = {"labels.csv": f"image,{header}\n{rows}"}
    with pytest.raises(CapError, match=f"--caption-column: {listed}"):
        read(files)
    assert captions(read(files, caption_column=header.split(",")[0])) == CAPTIONS


@pytest.mark.parametrize("header", ["caption,description", "description,Product name", "text,Notes"])
def test_a_usual_column_needs_no_flag_beside_one_that_is_something_else(read, header):
    assert captions(read({"a.csv": f"image,{header}\n" + each_image("{file},{text},The big {stem} thing")})) == CAPTIONS


def test_two_kinds_of_sidecar_need_a_choice(read):
    files = beside(".caption") | beside(".txt", "no humans, mug")
    with pytest.raises(CapError, match=r"\.txt and a \.caption") as error:
        read(files)
    assert captions(read(files, **advised(str(error.value)))) == CAPTIONS
    assert read(files, caption_column="txt").images[0].captions == ("no humans, mug",)


@pytest.mark.parametrize("rest", ["\n\nThe light is flat.", "\nDetails:\nwhite, round", "\n- white\n- round"])
def test_paragraphs_in_a_sidecar_need_a_choice(read, rest):
    files = beside(".txt", "{text}" + rest)
    with pytest.raises(CapError, match="has paragraphs") as error:
        read(files)
    assert captions(read(files, **advised(str(error.value)))) == {f: (t + rest,) for f, (t,) in CAPTIONS.items()}
    assert read(files, sidecar_captions="lines").images[0].captions[0] == CAPTIONS["a.jpg"][0]


def test_the_flag_for_sidecars_is_refused_without_any(read):
    with pytest.raises(CapError, match="--sidecar-captions: no text files"):
        read({"a.csv": "image,caption\n" + each_image("{file},{text}")}, sidecar_captions="whole")


def test_a_table_and_sidecars_that_differ_need_a_choice(read, make):
    files = beside(".txt") | {"old.csv": "image,caption\n" + each_image("{file},An older caption.")}
    with pytest.raises(CapError, match=r"--annotations \S+old\.csv\S* or --caption-column txt"):
        read(files)
    assert captions(read(files, caption_column="txt")) == CAPTIONS


def test_the_column_that_names_the_images_is_advised(read):
    files = {"a.csv": "uuid,thumb,text\n" + each_image("{stem},https://example.org/{stem}/full/0/default.jpg,{text}")}
    with pytest.raises(CapError, match="lacks 3") as error:
        read(files)
    assert captions(read(files, **advised(str(error.value)))) == CAPTIONS


@pytest.mark.parametrize("suffix", [".json", ".jpg.json", ".jpg.supplemental-metadata.json"])
def test_one_json_file_for_each_image(read, suffix):
    content = json.dumps({"title": "x.jpg", "about": {"text": "{text}"}, "geo": {"latitude": 0.0}})
    with pytest.raises(CapError, match=r"--caption-column: .*about\.text"):
        read(beside(suffix, content))
    dataset = read(beside(suffix, content), caption_column="about.text")
    assert captions(dataset) == CAPTIONS
    assert dataset.images[0].columns["geo.latitude"] == "0.0"


@pytest.mark.parametrize("where", ["exif", "xmp"])
def test_captions_inside_the_images_are_pointed_out_and_read(tmp_path, where):
    for file, (text,) in CAPTIONS.items():
        exif = Image.Exif()
        exif[270] = text if where == "exif" else "OLYMPUS DIGITAL CAMERA"
        xmp = f'<dc:description><rdf:Alt><rdf:li xml:lang="x-default">{text}</rdf:li></rdf:Alt></dc:description>'
        Image.new("RGB", (8, 8)).save(tmp_path / file, exif=exif, xmp=xmp.encode() if where == "xmp" else b"")
    (notice,) = [notice for notice in find_dataset(tmp_path).notices if "EXIF" in notice]
    assert captions(find_dataset(tmp_path, ReadSettings(**advised(notice)))) == CAPTIONS


@pytest.mark.parametrize(
    ("text", "page"),
    [
        ("Masada kırmızı bir kupa var.", "cp1254"),
        ("Na stole je červený hrnek.", "cp1250"),
        ("Красная кружка на столе.", "cp1251"),
        ("桌子上有一个红色杯子", "gb18030"),
        ("机の上に赤いカップがある", "cp932"),
    ],
)
@pytest.mark.parametrize("name", ["table", "sidecar"])
def test_another_code_page_stops_and_is_named(read, text, page, name):
    files = (
        {"c.csv": f"image;caption\na.jpg;{text}\n".encode(page)} if name == "table" else {"a.txt": text.encode(page)}
    )
    with pytest.raises(CapError, match=f"--encoding {page}") as error:
        read(files)
    assert read(files, **advised(str(error.value))).images[0].captions == (text,)


@pytest.mark.parametrize(
    "text",
    [
        "Un garçon à vélo près de la rivière.",
        "Chemise à manches longues",
        "Ein Mädchen läuft über die Straße.",
        "Um cão e uma maçã no chão.",
        "A naïve dog\u2019s café, at 30° for £5.",
    ],
)
def test_western_text_needs_no_flag(read, text):
    dataset = read({"c.csv": f"image;caption\na.jpg;{text}\n".encode("cp1252")})
    assert dataset.images[0].captions == (text,)
    assert not said(dataset, "is not Unicode")


def test_a_workbook_and_a_table_that_differ_need_a_choice(read, make):
    book = openpyxl.Workbook()
    for row in [("image", "caption"), ("a.jpg", "A newer caption.")]:
        book.active.append(row)
    book.save(make("a.jpg") / "new.xlsx")
    with pytest.raises(CapError, match=r"give different captions for a\.jpg") as error:
        read({"old.csv": "image,caption\n" + each_image("{file},{text}")})
    chosen = find_dataset(make(), annotations=[advised(str(error.value))["annotations"]])
    assert captions(chosen) == CAPTIONS
