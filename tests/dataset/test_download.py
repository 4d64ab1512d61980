import errno
import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from flaky_server import serving

from cap.core.errors import CapError
from cap.dataset.download.transfer import download

CONTENT = random.Random(0).randbytes(10_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server():
    with serving() as server:
        server.files["a.bin"] = CONTENT
        yield server


@pytest.fixture
def fetch(server, tmp_path):
    return lambda **options: download(f"{server.url}/a.bin", tmp_path / "a.bin", **options).read_bytes()


@pytest.fixture
def interrupted(server, fetch, tmp_path):
    """Leaves the first 4,000 bytes, as a command that gave up does."""
    server.ranges, server.drop_after = False, 4_000
    with pytest.raises(CapError, match="4000 bytes read, 6000 more expected"):
        fetch()
    assert not (tmp_path / "a.bin").exists()
    server.ranges, server.drop_after, server.sent = True, None, 0


def test_dropped_connections_cost_no_byte_twice(server, fetch, tmp_path):
    server.drop_after = 999
    assert fetch(sha256=SHA256) == CONTENT
    assert (server.sent, len(server.requests)) == (10_000, 11)
    assert [path.name for path in tmp_path.glob("a*")] == ["a.bin"]


def test_a_silent_server_times_out_and_the_download_goes_on(server, fetch, monkeypatch):
    monkeypatch.setattr("cap.dataset.download.transfer._TIMEOUT_SECONDS", 0.3)
    server.drop_after, server.stall = 6_000, True
    assert fetch() == CONTENT


def test_a_later_call_resumes(server, fetch, interrupted):
    assert fetch() == CONTENT
    assert server.sent == 6_000


def test_a_server_that_ignores_ranges(server, fetch, interrupted):
    server.ranges = False
    assert fetch() == CONTENT


@pytest.mark.parametrize("length", [100, 10_000])
def test_two_versions_are_never_joined(server, fetch, interrupted, length):
    server.files["a.bin"] = b"n" * length
    assert fetch() == b"n" * length


def test_without_a_validator_only_a_checksum_allows_resuming(server, fetch):
    server.tags, server.drop_after = False, 6_000
    with pytest.raises(CapError, match="cannot be fetched"):
        fetch()
    assert fetch(sha256=SHA256) == CONTENT


@pytest.mark.parametrize(("held", "sent"), [(CONTENT, 0), (CONTENT[::-1], 10_000)], ids=["whole", "other"])
def test_the_checksum_says_whether_a_refused_range_means_complete(server, fetch, tmp_path, held, sent):
    server.tells_length = False
    (tmp_path / "a.bin.partial").write_bytes(held)
    assert fetch(sha256=SHA256) == CONTENT
    assert server.sent == sent


def test_a_wrong_checksum_leaves_nothing(fetch, tmp_path):
    with pytest.raises(CapError, match=SHA256):
        fetch(sha256="0" * 64)
    assert not list(tmp_path.glob("a*"))


def test_a_file_that_is_there_is_neither_fetched_nor_overwritten(server, fetch, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"mine")
    with pytest.raises(CapError, match="Move it away"):
        fetch(sha256=SHA256)
    assert (fetch(), server.requests) == (b"mine", [])


def test_only_passing_failures_are_tried_again(server, fetch):
    server.statuses = [404, 503, 429]
    with pytest.raises(CapError, match="404"):
        fetch()
    assert fetch() == CONTENT


def test_simultaneous_calls_share_one_transfer(server, fetch):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: fetch(), range(3))) == [CONTENT] * 3
    assert len(server.requests) == 1


def test_a_small_disk_is_refused(fetch, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2_000))
    with pytest.raises(CapError, match="needs 10 kB, but the disk has 2 kB"):
        fetch()


def test_a_disk_that_fills_keeps_what_arrived(server, fetch, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("cap.dataset.download.transfer.sync", full)
        with pytest.raises(CapError, match="No space left"):
            fetch()
    assert (fetch(), server.sent) == (CONTENT, 10_000)


@pytest.mark.parametrize("url", ["a.bin", "http://[", "http://127.0.0.1:port/a"])
def test_a_malformed_address(url, tmp_path):
    with pytest.raises(CapError, match="web address"):
        download(url, tmp_path / "a.bin")
