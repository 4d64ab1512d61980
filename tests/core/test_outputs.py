import errno
import os
import shutil

import pytest

from cap.core.errors import CapError
from cap.core.files import cache_folder, checksum, find_drafts, write_bytes
from cap.core.outputs import LISTING, check_output, output_file, output_folder, remove_drafts, write_output


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CAP_CACHE", str(tmp_path_factory.mktemp("cache")))


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != LISTING]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def fill(folder, files, overwrite=False):
    with output_folder(folder, overwrite) as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


def test_its_own_file_is_replaced_and_nothing_is_left_beside_it(tmp_path):
    for content in (b"first", b"second"):
        write_output(tmp_path / "new/out.csv", content, False)
    assert contents(tmp_path) == {"new/out.csv": "second"}


@pytest.mark.parametrize("origin", ["written", "edited", "copied", "linked"])
def test_any_other_file_needs_overwrite(tmp_path, origin):
    out, other = tmp_path / "out.csv", tmp_path / "other.csv"
    if origin == "copied":
        write_output(other, b"mine", False)
        shutil.copy(other, out)
    elif origin == "linked":
        other.write_text("mine")
        out.symlink_to(other)
    else:
        if origin == "edited":
            write_output(out, b"ours", False)
        out.write_text("mine")
    with pytest.raises(CapError, match=r"out\.csv: already exists.*--overwrite"):
        write_output(out, b"new", False)
    assert out.read_text() == "mine"
    write_output(out, b"new", True)
    write_output(out, b"newer", False)
    assert (out.read_text(), out.is_symlink()) == ("newer", origin == "linked")


def test_a_file_that_appears_during_the_work_survives(tmp_path):
    with pytest.raises(CapError, match="already exists"), output_file(tmp_path / "out.csv", False) as draft:
        draft.write_text("ours")
        (tmp_path / "out.csv").write_text("mine")
    assert contents(tmp_path) == {"out.csv": "mine"}


def test_a_full_disk_names_the_path_and_keeps_the_old_file(tmp_path):
    write_output(tmp_path / "out.csv", b"old", False)
    with (
        pytest.raises(CapError, match=r"out\.csv: cannot be written \(No space"),
        output_file(tmp_path / "out.csv", False) as draft,
    ):
        draft.write_text("ne")
        raise OSError(errno.ENOSPC, "full")
    assert contents(tmp_path) == {"out.csv": "old"}


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_overwrite_replaces_no_folder_or_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in ((tmp_path, "is a folder"), (tmp_path / "pipe", "not a regular file")):
        with pytest.raises(CapError, match=cause):
            check_output(path, True)


def test_an_unwritable_cache_only_costs_the_receipt(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CAP_CACHE", str(tmp_path / "file"))
    write_output(tmp_path / "out.csv", b"ours", False)
    with pytest.raises(CapError, match="--overwrite"):
        write_output(tmp_path / "out.csv", b"again", False)


def test_drafts_are_unique_and_only_drafts_are_removed(tmp_path):
    out = tmp_path / ("[long]" * 41 + ".csv")
    (tmp_path / "out.partial").write_text("mine")
    with output_file(out, False) as one, output_file(out, False) as other:
        assert one != other
        one.write_text("killed")
        remove_drafts(out)
        assert contents(tmp_path) == {"out.partial": "mine"}
        one.write_text("one")
        other.write_text("other")


def test_a_folder_is_replaced_only_when_the_new_one_is_whole(tmp_path):
    fill(tmp_path / "out", {"a": "1", "deep/b": "1"})
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path / "out", False) as draft:
        (draft / "a").write_text("2")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"out/a": "1", "out/deep/b": "1"}
    fill(tmp_path / "out", {"a": "2"})
    assert contents(tmp_path) == {"out/a": "2"}


def test_overwriting_a_folder_keeps_the_files_of_other_names(tmp_path):
    (tmp_path / "a").write_text("mine")
    (tmp_path / "cat.jpg").write_text("mine")
    with pytest.raises(CapError, match=r"\(a, cat\.jpg\).*--overwrite"):
        fill(tmp_path, {"a": "ours"})
    fill(tmp_path, {"a": "ours"}, overwrite=True)
    assert contents(tmp_path) == {"a": "ours", "cat.jpg": "mine"}


def test_a_file_that_a_scanner_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "in use")] * 2, os.replace

    def held(new, old):
        if refusals:
            raise refusals.pop()
        replace(new, old)

    monkeypatch.setattr("cap.core.files._PAUSES", (0, 0))
    monkeypatch.setattr(os, "replace", held)
    write_bytes(tmp_path / "a", b"new")
    assert not refusals
    assert contents(tmp_path) == {"a": "new"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_keeps_results_that_cap_wrote_there_earlier(tmp_path, overwrite):
    write_output(tmp_path / "out/predictions.json", b"results", False)
    fill(tmp_path / "out", {"a": "1", "deep/b": "1"}, overwrite)
    fill(tmp_path / "out", {"c": "2"}, overwrite)
    assert contents(tmp_path) == {"out/predictions.json": "results", "out/c": "2"}
    assert not (tmp_path / "out/deep").exists()


def test_an_edited_file_of_the_last_output_is_never_removed(tmp_path):
    fill(tmp_path / "out", {"a": "1", "b": "1"})
    (tmp_path / "out/b").write_text("mine")
    fill(tmp_path / "out", {"a": "2"}, overwrite=True)
    assert contents(tmp_path) == {"out/a": "2", "out/b": "mine"}


def test_a_moved_folder_with_a_file_managers_clutter_is_still_known(tmp_path):
    fill(tmp_path / "out", {"a": "1", "deep/b": "1"})
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    clutter = dict.fromkeys([".DS_Store", "deep/._b", "Thumbs.db", "__pycache__/a.pyc", ".git/HEAD"], "theirs")
    for name, text in clutter.items():
        (moved / name).parent.mkdir(exist_ok=True)
        (moved / name).write_text(text)
    fill(moved, {"a": "2"})
    assert contents(moved) == {"a": "2", **clutter}


def test_a_listing_cannot_reach_outside_its_folder(tmp_path):
    mine = tmp_path / "mine"
    mine.write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / LISTING).write_text(f"{checksum(mine)}  ../mine\n{checksum(mine)}  {mine}\nnonsense\n")
    fill(tmp_path / "out", {"a": "1"})
    assert contents(tmp_path) == {"mine": "mine", "out/a": "1"}


def test_a_killed_commands_draft_is_cleared_and_a_running_ones_is_not(tmp_path):
    out = tmp_path / "out"
    with output_folder(out, False) as draft:
        (draft / "a").write_text("1")
        with pytest.raises(CapError, match="another command is writing"):
            fill(out, {"a": "2"})
        (scratch,) = find_drafts(out)
        shutil.copytree(draft, tmp_path / "copy")
    (tmp_path / "copy").rename(scratch)
    fill(out, {"a": "3"})
    assert os.listdir(tmp_path) == ["out"]


def test_a_folder_that_was_stopped_halfway_in_needs_no_overwrite(tmp_path, monkeypatch):
    fill(tmp_path / "out", {"a": "1", "b": "1"})

    def stop_at_b(new, old):
        if old.name == "b":
            raise KeyboardInterrupt
        os.replace(new, old)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("cap.core.outputs.rename", stop_at_b)
        fill(tmp_path / "out", {"a": "2", "b": "2"})
    assert contents(tmp_path) == {"out/a": "2", "out/b": "1"}
    fill(tmp_path / "out", {"c": "3"})
    assert contents(tmp_path) == {"out/c": "3"}


def test_old_receipts_are_pruned_once_there_are_many(tmp_path, monkeypatch):
    monkeypatch.setattr("cap.core.outputs._MANY_RECEIPTS", 2)
    receipts = cache_folder() / "written"
    receipts.mkdir()
    for name in ("old", "recent"):
        (receipts / name).touch()
    os.utime(receipts / "old", (0, 0))
    write_output(tmp_path / "out.csv", b"ours", False)
    assert len(os.listdir(receipts)) == 2
    assert (receipts / "recent").exists()
