import json
import shutil
from pathlib import Path

import pytest
import toys

from cap.evaluate import score
from cap.evaluate.statistics import caption_statistics
from cap.train import train
from cap.trained.decoding import TrainedModel
from cap.trained.run import Run

QUICK = ["--metrics", "bleu,rouge,cider", "--json"]


@pytest.fixture(scope="module")
def seeds(tiny_store, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("seeds"), toys.TRAIN | {"epochs": 6, "scst_epochs": 0}
    return [train("nic", tiny_store, out=folder / str(seed), seed=seed, **options) for seed in range(2)]


def test_eval_equals_scoring_its_predictions(tiny_run, tiny_scenes, cap):
    found = cap("eval", "--run", tiny_run, "--split", "karpathy-val", "--predictions", "out/p.json", *QUICK).json
    assert found["scores"] == score("out/p.json", tiny_scenes / "captions.json", metrics=QUICK[1]).scores
    assert found["intervals"] == json.loads(
        json.dumps(score("out/p.json", tiny_scenes / "captions.json", metrics=QUICK[1]).intervals)
    )
    settings, _, reward = found["signature"].rpartition("|reward:")
    assert settings.endswith("beam:3|length_penalty:0.7|max_words:6|no_loop:3|split:karpathy-val")
    kept = [record for record in Run(tiny_run).log if record.kept][-1]
    assert reward == {"xe": "none", "scst": "cider-d+end"}[kept.phase]
    assert (found["images"], found["skipped"]) == (6, {})


def test_without_java_the_predictions_and_other_scores_are_kept(tiny_run, cap, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    found = cap(
        "eval", "--run", tiny_run, "--split", "val", "--predictions", "p.json", "--json", "--metrics", "cider,spice"
    ).json
    assert "Java" in found["skipped"]["SPICE"]
    assert "CIDEr" in found["scores"]
    assert len(json.loads(Path("p.json").read_text())) == 6


def test_images_without_captions_give_what_cocos_server_takes(tiny_run, scenes, cap):
    (scenes / "captions.json").unlink()
    images = [{"id": 500 + number, "file_name": f"{number:05}.png"} for number in range(36)]
    (scenes / "image_info_test2014.json").write_text(json.dumps({"images": images}))
    toys.make_store(scenes, "s.h5")  # without concepts: the run brings its own predictor
    command = ["eval", "--run", tiny_run, "--features", "s.h5", "--split", "test"]
    assert "--predictions" in cap(*command, fails=True).err
    cap(*command, "--predictions", "p.json")
    results = json.loads(Path("p.json").read_text())
    assert [list(result) for result in results] == [["image_id", "caption"]] * 36
    assert [result["image_id"] for result in results] == list(range(500, 536))


def test_another_recipe_or_a_newer_run_is_refused_with_the_difference(tiny_run, tiny_scenes, cap):
    toys.make_store(tiny_scenes, "s.h5", image_size=64)
    assert (
        "size is 64, not 48" in cap("eval", "--run", tiny_run, "--features", "s.h5", "--split", "val", fails=True).err
    )
    config = Path(shutil.copytree(tiny_run, "run")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    assert "version 99" in cap("info", "run", fails=True).err


@pytest.mark.parametrize("name", ["config.json", "vocabulary.json", "model.safetensors", "concepts.safetensors"])
def test_a_damaged_file_of_a_run_is_named(name, tiny_run, tiny_scenes, cap):
    path = Path(shutil.copytree(tiny_run, "run")) / name
    path.write_bytes(path.read_bytes()[:-20])
    assert name in cap("caption", tiny_scenes, "--run", "run", fails=True).err


def test_a_run_finds_its_store_after_both_have_moved(store_copy, tmp_path, cap):
    train("nic", store_copy, out=tmp_path / "runs/nic", **toys.TRAIN)
    Path("moved").mkdir()
    for name in ("scenes.h5", "scenes.shards", "runs"):
        shutil.move(name, "moved")
    assert cap("eval", "--run", "moved/runs/nic", "--split", "val", *QUICK).json["images"] == 6


def test_ensembles(tiny_run, tiny_store, seeds, cap):
    command = ["eval", "--split", "val", *QUICK, "--run", tiny_run]
    assert cap(*command, "--run", tiny_run).json["scores"] == cap(*command).json["scores"]
    assert cap(*command, "--run", seeds[0]).json["signature"].endswith("ensemble:2")
    train("nic", tiny_store, out="chars", tokenizer="chars", **toys.TRAIN)
    assert "vocabulary differs" in cap(*command, "--run", "chars", fails=True).err


def test_compare_gives_intervals_tests_differences_and_the_spread_of_seeds(tiny_run, seeds, cap):
    found = cap("compare", *seeds, tiny_run, "--json").json
    alone = [cap("eval", "--run", run, "--split", "val", *QUICK).json for run in (*seeds, tiny_run)]
    for run, expected in zip(found["runs"], alone, strict=True):
        assert run["scores"] == pytest.approx(expected["scores"])
        assert run["signature"] == expected["signature"]
        assert run["intervals"] == expected["intervals"]
    assert 0 < found["runs"][2]["p_values"]["CIDEr"] <= 1
    assert found["differences"]["model"] == ["nic", "nic", "han"]
    assert "lr" not in found["differences"]
    first, second = (each["scores"]["CIDEr"] for each in alone[:2])
    assert found["methods"][0]["deviations"]["CIDEr"] == pytest.approx(abs(first - second) / 2**0.5)
    assert [len(method["runs"]) for method in found["methods"]] == [2, 1]
    assert "±" in cap("compare", *seeds).out


def test_compare_sets_a_file_beside_a_run(tiny_run, tiny_scenes, cap):
    cap("eval", "--run", tiny_run, "--split", "val", "--predictions", "p.json", *QUICK)
    for references in ([], ["--references", tiny_scenes / "captions.json"]):
        file, run = cap("compare", "p.json", tiny_run, *references, "--json").json["runs"]
        assert file["scores"] == run["scores"]
        assert run["p_values"] == {}


def test_eval_gives_intervals_each_images_scores_and_diversity(tiny_run, cap):
    command = ["eval", "--run", tiny_run, "--split", "val", "--metrics", "cider,diversity", "--captions", 3]
    found = cap(*command, "--per-image", "each.csv", "--predictions", "p.json", "--json").json
    assert score("p.json", metrics="diversity").scores["mBleu_4"] == found["scores"]["mBleu_4"]
    assert list(found["scores"]) == ["CIDEr", "Vocabulary", "Distinct", "Novel", "Div_1", "Div_2", "mBleu_4"]
    low, high = found["intervals"]["CIDEr"]
    assert f"({100 * low:.1f}–{100 * high:.1f})" in cap(*command).out
    assert len(Path("each.csv").read_text().splitlines()) == 1 + 6


@pytest.mark.parametrize("room", [2, 0])
def test_out_of_memory_tries_smaller_batches(room, tiny_run, cap, monkeypatch):
    command = ["eval", "--run", tiny_run, "--split", "val", *QUICK]
    expected, complete = cap(*command).json, TrainedModel.complete

    def cramped(self, features):
        if len(features) > room:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return complete(self, features)

    monkeypatch.setattr(TrainedModel, "complete", cramped)
    if room:
        assert cap(*command).json == expected
    else:
        advice = cap(*command, fails=True).err
        assert "--beam" in advice and "--batch-size" not in advice


@pytest.mark.parametrize("command", [["eval", "--split", "val", "--run"], ["compare"]])
@pytest.mark.parametrize(
    "flags", [["--weights", "."], ["--images", "."], ["--decoder", "a.py:B"], ["--instances", "a"]]
)
def test_a_flag_that_the_run_has_no_use_for_is_refused(command, flags, tiny_run, cap):
    assert cap(*command, tiny_run, *flags, fails=True).err.startswith(f"Error: {flags[0]}: ")


def test_eval_leaves_the_users_file_alone(tiny_run, cap):
    Path("mine.json").write_text("[]")
    command = ["eval", "--run", tiny_run, "--split", "val", "--predictions", "mine.json", *QUICK]
    assert "--overwrite" in cap(*command, fails=True).err
    assert Path("mine.json").read_text() == "[]"
    cap(*command, "--overwrite")
    cap(*command)


def test_caption_statistics():
    found = caption_statistics(["a dog runs", "A dog runs.", "a man with a", "two cats sit on"], ["A dog runs!"])
    assert found == {"length": 3.5, "vocabulary": 9, "distinct": 0.75, "copied": 0.5, "bad_endings": 0.5}
