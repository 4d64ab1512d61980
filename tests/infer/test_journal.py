import shutil

from cap.infer.journal import journal_of


def test_nothing_stays_after_a_killed_job_that_had_written_everything(tmp_path):
    (tmp_path / "running").mkdir()
    with journal_of(tmp_path / "running/out.jsonl") as journal:
        journal.add([("image", "a caption")])
        killed = shutil.copytree(tmp_path / "running", tmp_path / "killed")
    assert len(list(killed.iterdir())) == 2
    with journal_of(killed / "out.jsonl") as journal:
        assert journal.get("image") == "a caption"
    assert not list(killed.iterdir())
