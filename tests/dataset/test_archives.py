import random
import stat
import zipfile

import pytest
from flaky_server import zipped

from cap.core.errors import CapError
from cap.dataset.download.archives import unpack

FILES = {"a.txt": b"one" * 30, "deep/b.txt": b"two" * 30}


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(tmp_path):
    def run(files, **options):
        (tmp_path / "in.zip").write_bytes(files if isinstance(files, bytes) else zipped(files))
        unpack(tmp_path / "in.zip", tmp_path / "out", **options)
        return tree(tmp_path / "out")

    return run


def test_unpacks_the_chosen_members_without_mac_litter(run):
    files = {**FILES, "deep/": b"", "__MACOSX/._a.txt": b"x", "c.bin": b"x"}
    assert run(files, members=lambda name: not name.endswith(".bin")) == FILES


@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "C:x", ".. /x", "{folder}/x"])
def test_escaping_paths_are_refused_before_anything_is_written(run, tmp_path, name):
    with pytest.raises(CapError, match="outside the folder"):
        run({**FILES, name.format(folder=tmp_path): b"x"})
    assert list(tree(tmp_path)) == ["in.zip"]


def test_links_are_refused(run):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(CapError, match="link is a link"):
        run({link: b"a.txt"})


@pytest.mark.parametrize(("limit", "most"), [("MAX_ARCHIVE_FILES", 2), ("MAX_ARCHIVE_BYTES", 180)])
def test_limits(run, monkeypatch, limit, most):
    monkeypatch.setattr(f"cap.core.limits.{limit}", most)
    assert run(FILES) == FILES
    with pytest.raises(CapError, match="over the limit"):
        run({**FILES, "c": b"x"})


def test_resuming_writes_only_what_is_missing_or_emptied(run, tmp_path):
    run(FILES)
    before = (tmp_path / "out/a.txt").stat()
    (tmp_path / "out/deep/b.txt").write_bytes(b"")
    assert run(FILES) == FILES
    assert (tmp_path / "out/a.txt").stat().st_ino == before.st_ino


def test_a_differing_file_is_kept(run, tmp_path):
    run({"a.txt": b"own" * 30})
    with pytest.raises(CapError, match=r"a\.txt: differs"):
        run(FILES)
    assert tree(tmp_path / "out") == {"a.txt": b"own" * 30}


def test_damage_gives_a_message_and_never_a_wrong_file(tmp_path):
    rng, refused = random.Random(0), 0
    for trial in range(200):
        content = bytearray(zipped(FILES))
        content[rng.randrange(len(content))] = rng.randrange(256)
        (tmp_path / "in.zip").write_bytes(content)
        try:
            unpack(tmp_path / "in.zip", tmp_path / str(trial))
        except CapError:
            refused += 1
        assert set(tree(tmp_path / str(trial)).values()) <= set(FILES.values())
    assert refused > 50
