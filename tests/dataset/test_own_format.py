"""An annotation format is one file and one line in the table."""

import runpy
from types import SimpleNamespace

import pytest

from cap.dataset import Entry, read_annotations
from cap.dataset.dataset import find_dataset
from cap.dataset.formats import FORMATS

FORMAT = """
from xml.etree import ElementTree

from cap.dataset.entries import Note, Record
from cap.dataset.parsing.file import Fit

NAME = "an album's XML"


def fit(file):
    return Fit.YES if file.sample.startswith("<album>") else Fit.NO


def read(file):
    for number, photo in enumerate(ElementTree.fromstring(file.text()), 1):
        yield Record(f"photo {number}", photo.get("src"), [each.text for each in photo], split=photo.get("use"))
    yield Note("read as an album.")
"""
ALBUM = """<album>
<photo src="a" use="training"><text>A café.</text><text>?</text></photo>
<photo src="b" use="dev"><text>A dog.</text></photo>
</album>"""


@pytest.fixture
def album_format(tmp_path_factory):
    (path := tmp_path_factory.mktemp("format") / "album.py").write_text(FORMAT)
    FORMATS.append(SimpleNamespace(**runpy.run_path(str(path))))
    yield
    FORMATS.pop()


def test_a_format_from_a_single_file_gets_encodings_checks_names_and_splits(album_format, tmp_path):
    (tmp_path / "album.xml").write_text(ALBUM, "utf-16")
    for name in ("A.jpg", "b.png"):
        (tmp_path / name).touch()
    dataset = find_dataset(tmp_path)
    assert dataset.images == [Entry("A.jpg", None, "train", ("A café.",)), Entry("b.png", None, "val", ("A dog.",))]
    notices = "\n".join(read_annotations([tmp_path / "album.xml"]).notices)
    assert "album.xml: read as an album." in notices
    assert "1 caption without words (photo 1)" in notices
