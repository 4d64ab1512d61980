import csv
import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import toys
from PIL import Image

from cap.core.errors import CapError
from cap.core.model_captions import HASHES
from cap.infer import Captioner
from cap.infer.journal import journal_of
from cap.train import train
from cap.trained.decoding import Ensemble


def lines(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def test_a_run_alone_captions_as_eval_does(tiny_run, tiny_scenes, cap):
    options = ["--captions", 2, "--precision", "fp32"]
    cap("eval", "--run", tiny_run, "--split", "test", "--metrics", "cider", "--predictions", "p.json", *options)
    expected = json.loads(Path("p.json").read_text())
    config = Path(shutil.copytree(tiny_run, "alone")) / "config.json"
    config.write_text(config.read_text().replace("scenes.h5", "gone.h5"))
    paths = [tiny_scenes / record["image_id"] for record in expected]
    for found, result in zip(cap("caption", *paths, "--run", "alone", "--json", *options).json, expected, strict=True):
        assert found["caption"] == result["caption"]
        assert [record["score"] for record in found["captions"]] == pytest.approx(
            [record["score"] for record in result["captions"]], abs=1e-2
        )


def test_an_image_may_be_given_in_any_form(tiny_run, tiny_scenes):
    captioner, path = Captioner.load(tiny_run), tiny_scenes / "images/00001.png"

    def forms(file):
        return [
            path,
            str(path),
            Image.open(path),
            path.read_bytes(),
            file,
            io.BytesIO(path.read_bytes()),
            np.asarray(Image.open(path)),
        ]

    expected = captioner.caption(path)
    with path.open("rb") as one, path.open("rb") as other:
        assert captioner.caption(forms(one)) == [captioner.caption(form) for form in forms(other)] == [expected] * 7
    assert captioner.caption(np.stack([Image.open(path)] * 2)) == [expected] * 2
    assert captioner.caption([]) == []
    with pytest.raises(CapError, match=r"nothing\.jpg \(images\[1\]\): no such file"):
        captioner.caption([path, "nothing.jpg"])
    with pytest.raises(CapError, match=r"images\[2\]"):
        captioner.caption([path, path, b"junk"])


def test_sampling_is_seeded_and_gives_several_scored_captions(tiny_run, tiny_scenes):
    def sampled(**options):
        return Captioner.load(tiny_run, captions=6, top_p=0.9, **options).candidates(
            [tiny_scenes / "images/00001.png"]
        )[0]

    assert sampled() == sampled() != sampled(seed=1)
    assert len({caption for caption, _ in sampled()}) > 1
    assert len({caption for caption, _ in sampled(top_k=1)}) == 1


def test_explanations_have_a_row_for_each_word(tiny_run, tiny_scenes, cap):
    path = tiny_scenes / "images/00001.png"
    found = Captioner.load(tiny_run).explain(path)
    words = len(found.caption.split())
    assert found.words == found.caption.split()
    assert (found.patches.shape, found.concepts.shape, found.gate.shape) == ((words, 9), (words, 3), (words, 16))
    assert found.objects.shape == (words, len(found.boxes)) == (words, len(found.labels))
    assert np.allclose(found.patches.sum(1), 1, atol=1e-2)
    assert np.allclose(found.objects.sum(1), 1, atol=1e-2)
    assert not np.allclose(found.patches[0], found.patches[-1])
    cap("caption", path, "--run", tiny_run, "--explain", "pictures")
    assert Image.open("pictures/00001.png").width > 300


def test_each_format_holds_each_image_once_and_bad_files_are_named(tiny_run, scenes, cap):
    (scenes / "images/00002.png").write_bytes(b"junk")
    (scenes / "images/._00003.png").write_bytes(b"junk")
    shutil.copy(scenes / "images/00001.png", scenes / "COCO_val2014_000000000042.jpg")
    command = ["caption", "scenes", "scenes/images/00001.png", "--run", tiny_run]
    printed = cap(*command, "--json")
    assert "00002.png" in printed.err
    assert len({record["image"] for record in printed.json}) == len(printed.json) == 36
    for name in ("c.jsonl", "c.csv", "c.json", ".txt"):
        assert "1 skipped" in cap(*command, "--out", name).out
    assert lines("c.jsonl") == printed.json == list(csv.DictReader(Path("c.csv").read_text().splitlines()))
    assert [record["image_id"] for record in json.loads(Path("c.json").read_text())][:2] == [42, "images/00000.png"]
    assert all(
        Path(record["image"]).with_suffix(".txt").read_text() == record["caption"] + "\n" for record in printed.json
    )
    assert "could be read" in cap("caption", "scenes/images/00002.png", "--run", tiny_run, fails=True).err


def test_captions_beside_images_are_not_replaced_unasked(tiny_run, scenes, cap):
    (scenes / "images/00001.txt").write_text("mine")
    cap("caption", scenes, "--run", tiny_run, "--out", ".txt")
    assert (scenes / "images/00001.txt").read_text() == "mine"
    cap("caption", scenes, "--run", tiny_run, "--out", ".txt", "--overwrite")
    assert (scenes / "images/00001.txt").read_text() != "mine"


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_images_are_read_in_place_from_a_tar_or_parquet_file(kind, tiny_run, tiny_scenes, cap):
    images, packed = sorted((tiny_scenes / "images").iterdir())[:4], Path(f"set/data.{kind}")
    packed.parent.mkdir()
    if kind == "tar":
        with tarfile.open(packed, "w") as archive:
            for path in images:
                archive.add(path, path.name)
    else:
        cells = [{"bytes": path.read_bytes(), "path": path.name} for path in images]
        pyarrow.parquet.write_table(pyarrow.table({"image": cells}), packed)
    options = ["--run", tiny_run, "--captions", 2]
    expected = [record["captions"] for record in cap("caption", *images, *options, "--json").json]
    for source in (packed, packed.parent):
        cap("caption", source, *options, "--out", "c.jsonl")
        assert [record["captions"] for record in lines("c.jsonl")] == expected
    cap("caption", packed, "--run", tiny_run, "--part", "1/4", "--max-words", 1, "--explain", "pictures")
    assert len(os.listdir("pictures")) == 1
    assert "missing" not in cap("review", "c.jsonl").err
    assert "inside it" in cap("caption", packed, *options, "--out", ".txt", fails=True).err


def test_parts_divide_the_images(tiny_run, tiny_scenes, cap):
    for part in (1, 2):
        cap("caption", tiny_scenes, "--run", tiny_run, "--part", f"{part}/2", "--out", f"{part}.jsonl")
    found = sorted(record["image"] for part in (1, 2) for record in lines(f"{part}.jsonl"))
    assert found == sorted(map(str, (tiny_scenes / "images").iterdir()))
    first = lines("1.jsonl")
    assert (
        "--overwrite"
        in cap("caption", tiny_scenes, "--run", tiny_run, "--part", "2/2", "--out", "1.jsonl", fails=True).err
    )
    assert lines("1.jsonl") == first


def test_going_on_keeps_what_was_finished_even_with_an_image_added(tiny_run, scenes, cap, monkeypatch):
    command, decode, decoded = ["caption", scenes, "--run", tiny_run, "--beam", 16], Ensemble.decode, []

    def interrupted(self, features, *rest):
        decoded.append(len(features[0]))
        if len(decoded) == 3:
            raise KeyboardInterrupt
        return decode(self, features, *rest)

    monkeypatch.setattr(Ensemble, "decode", interrupted)
    cap(*command, "--out", "c.jsonl", fails=True)
    shutil.copy(scenes / "images/00007.png", scenes / "first.png")
    cap(*command, "--out", "c.jsonl")
    assert decoded == [10, 10, 10, 10, 7]  # of 37, 20 had been finished
    assert lines("c.jsonl") == cap(*command, "--json").json
    assert sorted(os.listdir()) == [HASHES, "c.jsonl", "scenes"]


def test_the_journal_keeps_a_second_command_out_and_spares_a_file_of_its_name(tiny_run, tiny_scenes, cap):
    command = ["caption", tiny_scenes / "images/00001.png", "--run", tiny_run, "--out", "c.csv"]
    with journal_of(Path("c.csv")):
        assert "another command" in cap(*command, fails=True).err
    Path("c.csv.journal").write_text("Dear diary")
    assert "in the way" in cap(*command, fails=True).err
    assert Path("c.csv.journal").read_text() == "Dear diary"


def test_namesakes_in_two_folders_get_distinct_ids_and_pictures(tiny_run, tiny_scenes, cap):
    for folder in "ab":
        Path(folder).mkdir()
        shutil.copy(tiny_scenes / "images/00001.png", f"{folder}/IMG_1.jpg")
    cap("caption", "a", "b", "--run", tiny_run, "--out", "x.json", "--explain", "pictures")
    assert [record["image_id"] for record in json.loads(Path("x.json").read_text())] == ["a/IMG_1.jpg", "b/IMG_1.jpg"]
    assert len(os.listdir("pictures")) == 2


def test_pictures_among_the_images_are_not_captioned_the_next_time(tiny_run, tiny_scenes, cap):
    shutil.copy(tiny_scenes / "images/00001.png", "cat.png")
    first, second = (cap("caption", ".", "--run", tiny_run, "--explain", ".").out for _ in range(2))
    assert first == second
    assert len(os.listdir()) == 2
    assert Path("cat.png").read_bytes() == (tiny_scenes / "images/00001.png").read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="needs such file names")
def test_hostile_names_stay_text(tiny_run, tiny_scenes, cap):
    names = ["=HYPERLINK(1).png", "[red]\x1b[2J<script>.png"]
    for name in names:
        shutil.copy(tiny_scenes / "images/00001.png", name)
    printed = cap("caption", *names, "--run", tiny_run).out
    assert "[red]\\x1b[2J<script>.png" in printed
    cap("caption", *names, "--run", tiny_run, "--out", "c.csv")
    assert next(csv.DictReader(Path("c.csv").read_text().splitlines()))["image"] == "'=HYPERLINK(1).png"


def test_consensus_ranks_distinct_captions_by_agreement(tiny_run, tiny_scenes):
    path = tiny_scenes / "images/00001.png"
    found = Captioner.load(tiny_run, consensus=40, captions=5).candidates([path])[0]
    assert len({caption for caption, _ in found}) == 5
    assert 10 >= found[0][1] > found[-1][1] > 0
    # Every sample is then the greedy caption, which outvotes the beams.
    assert Captioner.load(tiny_run, consensus=40, top_k=1).caption(path) == Captioner.load(tiny_run, beam=1).caption(
        path
    )


def test_a_run_writes_what_its_training_captions_repeat(scenes, cap):
    def rewrite(records):
        for record in records:
            record["sentences"] = [{"raw": "a beach in bora bora"}]

    toys.edit_captions(scenes, rewrite)
    store = toys.make_store(scenes, "bora.h5")
    run = train("nic", store.path, **toys.TRAIN | {"epochs": 20, "scst_epochs": 0, "lr": 0.05})
    captioner = Captioner.load(run)
    assert captioner.caption(scenes / "images/00001.png") == "a beach in bora bora"
    assert "bora bora" not in captioner.caption(scenes / "images/00001.png", no_loop=3)
