import hashlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from flaky_server import serving, zipped

from cap.core.errors import CapError
from cap.core.files import locked
from cap.dataset.download import datasets as downloads
from cap.dataset.download.datasets import download_dataset

TEXTS = ["Flickr8k.token.txt", "Flickr_8k.devImages.txt", "Flickr_8k.testImages.txt", "Flickr_8k.trainImages.txt"]
ARCHIVES = {
    "Flickr8k_text.zip": [*TEXTS, "Flickr8k.lemma.token.txt", "__MACOSX/._Flickr8k.token.txt"],
    "Flickr8k_Dataset.zip": ["Flicker8k_Dataset/1.jpg", "__MACOSX/Flicker8k_Dataset/._1.jpg"],
    "caption_datasets.zip": ["dataset_coco.json", "dataset_flickr8k.json", "dataset_flickr30k.json"],
    "train2014.zip": ["train2014/1.jpg"],
    "val2014.zip": ["val2014/2.jpg"],
}


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    disk = SimpleNamespace(free=10**12)
    monkeypatch.setattr("shutil.disk_usage", lambda _: disk)
    return disk


@pytest.fixture
def server():
    with serving() as server:
        server.files = {archive: zipped({name: name for name in names}) for archive, names in ARCHIVES.items()}
        server.drop_after = 300
        yield server


def visible(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*") if path.suffix != ".files")


def test_coco_lands_in_data_with_only_its_own_split(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CapError, match="SHA-256"):
        download_dataset("coco", mirror=server.url)
    monkeypatch.setattr(downloads, "_SHA256", {name: hashlib.sha256(z).hexdigest() for name, z in server.files.items()})
    assert download_dataset("coco", mirror=server.url + "/") == Path("data/coco")
    assert visible(tmp_path / "data/coco") == ["dataset_coco.json", "train2014/1.jpg", "val2014/2.jpg"]


def test_each_call_fetches_only_what_is_missing(server, tmp_path):
    def fetched(**options):
        server.requests.clear()
        download_dataset("flickr8k", tmp_path, mirror=server.url, **options)
        return set(server.requests)

    assert fetched(splits_only=True) == {"/Flickr8k_text.zip"}
    assert visible(tmp_path) == TEXTS
    assert fetched() == {"/Flickr8k_Dataset.zip"}
    assert fetched() == set()
    (tmp_path / TEXTS[0]).unlink()
    assert fetched() == {"/Flickr8k_text.zip"}
    assert visible(tmp_path) == ["Flicker8k_Dataset/1.jpg", *TEXTS]


def test_a_small_disk_is_refused_before_an_archive_is_written(server, tmp_path, disk):
    disk.free = 10
    with pytest.raises(CapError, match=r"Flickr8k_text\.zip needs"):
        download_dataset("flickr8k", tmp_path, mirror=server.url)
    assert (tmp_path / "Flickr8k_text.zip.partial").stat().st_size == 0


def test_a_users_own_file_survives(server, tmp_path):
    (tmp_path / TEXTS[0]).write_text("corrected")
    with pytest.raises(CapError, match=r"token\.txt: differs"):
        download_dataset("flickr8k", tmp_path, mirror=server.url)
    assert (tmp_path / TEXTS[0]).read_text() == "corrected"


def test_a_web_page_in_place_of_the_archive_is_not_kept(server, tmp_path):
    server.files["Flickr8k_text.zip"] = b"<html>Please sign in</html>"
    with pytest.raises(CapError, match="no whole zip archive"):
        download_dataset("flickr8k", tmp_path, mirror=server.url)
    assert visible(tmp_path) == []


def test_an_archive_of_another_layout(server, tmp_path):
    server.files["Flickr8k_text.zip"] = zipped({"captions.txt": "x"})
    with pytest.raises(CapError, match=r"holds no Flickr8k\.token\.txt"):
        download_dataset("flickr8k", tmp_path, mirror=server.url)


def test_a_second_command_is_refused(server, tmp_path):
    with locked(tmp_path / ".downloaded/lock"), pytest.raises(CapError, match="another `cap download`"):
        download_dataset("flickr8k", tmp_path, mirror=server.url)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(CapError, match="coco, flickr8k"):
        download_dataset("flickr30k")
