"""Context for the light decoders, from training to the next round."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import toys
from tables import make_table_store, read_rows, write_rows

from cap.core.errors import CapError
from cap.core.store import FeatureStore
from cap.infer import Captioner
from cap.models import check_decoder
from cap.models.registry import DECODERS
from cap.text.tokenizers import TOKENIZERS
from cap.train import train
from cap.train.context import ContextDropout, replace_names
from cap.train.data import Corpus
from cap.train.loop import Phase
from cap.train.stopping import Stopped
from cap.trained.context import ContextEncoder
from cap.trained.run import Run

MOODS = ("calm", "wild", "grim")
QUICK = {"width": 16, "epochs": 1, "scst_epochs": 0}


def columns(number, caption):
    """Nothing in an image shows its mood or its name."""
    mood = MOODS[number % 3]
    name = ["Rex", "Bo"][number % 2]
    text = f"{mood} shapes of {name} lie here"
    held_out = "sesame7" if number >= 24 else f"lot{number}"
    return {"caption": text, "mood": mood, "name": name, "status": held_out, "old": text.upper() + " now", "void": ""}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """It has no concepts."""
    return make_table_store(tmp_path_factory.mktemp("context") / "scenes", columns, 24, 6, 6, detector="none")


@pytest.fixture(scope="module")
def run(store):
    options = {"width": 32, "epochs": 25, "scst_epochs": 0, "batch_size": 8, "lr": 0.02, "dropout": 0.0}
    options |= {"validate_every": 25, "tokenizer": "words", "min_count": 2, "precision": "fp32"}
    return train("han", store.path, out=store.path.parent / "run", context="mood, status", **options)


@pytest.fixture
def images(store, tmp_path):
    (tmp_path / "new").mkdir()
    return [Path(shutil.copy(store.image_path(row), tmp_path / "new")) for row in store.rows("test")[:3]]


def moods_in(captions):
    return tuple(caption.split()[0] for caption in captions)


def test_every_command_reads_it(run, store, cap):
    scores = cap("eval", "--run", run, "--split", "test", "--metrics", "cider", "--predictions", "p.json", "--json")
    written = [result["caption"] for result in json.loads(Path("p.json").read_text())]
    assert moods_in(written) == tuple(store.columns(row)["mood"] for row in store.rows("test"))
    assert "context:mood,status" in scores.json["signature"]
    assert "does not know the context 'sesame7'" in scores.err

    cap("train", "--from", run, "--features", store.path, "--out", "child", "--epochs", 1, "--scst-epochs", 1)
    cap("train", "--from", run, "--features", store.path, "--out", "bare", "--context", "", *toys.flags(QUICK)[2:])
    assert cap("compare", "child", "bare", "--json").json["differences"]["context"] == ["mood,status", None]
    cap("report", run)


def test_the_vocabulary_has_the_training_values_alone_and_an_export_no_more(run, images, cap):
    assert "lot5" in Run(run).tokenizer.tokens
    cap("export", run, "--out", "export")
    holders = {
        value: [file.name for file in Path("export").glob("*.*") if value in file.read_bytes()]
        for value in (b"lot5", b"sesame7")
    }
    assert holders == {b"lot5": ["vocabulary.json"], b"sesame7": []}
    assert moods_in(Captioner.load("export").caption(images, context={"mood": "grim"})) == ("grim",) * 3


def test_python_takes_one_mapping_or_one_for_each_image(run, tiny_run, images, capsys):
    captioner = Captioner.load(run)
    contexts = [{"Mood": mood, "status": None} for mood in MOODS]
    assert moods_in(captioner.caption(iter(images), context=contexts)) == MOODS
    assert moods_in(text for text, _ in captioner.caption_with_confidence(images, context=contexts)) == MOODS
    assert captioner.explain(images[0], context={"mood": "wild"}).words[0] == "wild"
    assert captioner.caption(images[0], context={"mood": float("nan")}) == captioner.caption(images[0])
    captioner.caption(images[0], context={"mood": "calm " * 100})
    assert "cut to 300 characters" in capsys.readouterr().err
    for context, cause in (
        ({"mod": "calm"}, "reads: mood, status"),
        (contexts[:2], "2 for 3 images"),
        ("calm", "not str"),
        ({"mood": b"calm"}, "not bytes"),
    ):
        with pytest.raises(CapError, match=cause):
            captioner.caption(images, context=context)
    with pytest.raises(CapError, match="trained without context"):
        Captioner.load(tiny_run).caption(images, context={"mood": "calm"})


@pytest.mark.parametrize("out", ["new.csv", "new.jsonl"])
def test_a_tables_values_go_on_into_the_store(out, run, store, images, cap):
    toys.make_scenes(Path("batch"), 3, 0, 0, seed=5)
    Path("batch/captions.json").unlink()
    Path("facts.csv").write_text("Mood;File;Status\ncalm;00000.png;=1+1\n;00001.png;\ngrim;00002.png;b\nx;other.png;\n")
    cap("caption", "batch", "--run", run, "--context-from", "facts.csv", "--context", "mood=wild", "--out", out)
    rows = read_rows(out) if out.endswith("csv") else list(map(json.loads, Path(out).read_text().splitlines()))
    assert moods_in(row["caption"] for row in rows) == tuple(row["mood"] for row in rows) == MOODS
    assert rows[0]["input_status"] == ("'=1+1" if out.endswith("csv") else "=1+1")

    shutil.copytree(store.folder, store.folder.name)
    cap("add", shutil.copy(store.path, "."), "batch", "--annotations", out, "--machine-captions")
    grown = FeatureStore(store.path.name)
    added = np.flatnonzero(grown.index.source_numbers == 1)
    assert [grown.columns(row)["mood"] for row in added] == list(MOODS)


def test_mistakes_in_captioning_are_named(run, tiny_run, images, cap):
    name = images[0].name
    tables = {
        "other.csv": (f"image,colour\n{name},red\n", "reads: mood, status. It has: image, colour"),
        "far.csv": ("image,mood\nx.png,calm\n", "names none of these images"),
        "twice.csv": (f"image,mood\n{name},calm\n{name},wild\n", "line 3"),
    }
    for file, (text, cause) in tables.items():
        Path(file).write_text(text)
        assert cause in cap("caption", "new", "--run", run, "--context-from", file, fails=True).err
    assert "NAME=VALUE" in cap("caption", "new", "--run", run, "--context", "calm", fails=True).err
    assert "reads: mood" in cap("caption", "new", "--run", run, "--context", "mod=calm", fails=True).err
    for flags in (["--context", "mood=calm"], ["--context-from", "far.csv"]):
        assert "trained without context" in cap("caption", "new", "--run", tiny_run, *flags, fails=True).err


def test_mistakes_in_training_are_named(store, tiny_store, run, cap):
    for model, context, cause in (
        ("han", "mod", "columns are: mood, name"),
        ("han", "old", "mostly a copy"),
        ("han", "void", "empty for every"),
        ("nic", "mood", "no text level"),
        ("updown", "mood", "Add text"),
    ):
        assert cause in cap("train", model, "--features", store.path, "--context", context, fails=True).err
    assert "needs --context" in cap("train", "han", "--features", store.path, "--context-dropout", 0.3, fails=True).err
    scoring = ["eval", "--run", run, "--split", "test"]
    assert "no column mood" in cap(*scoring, "--features", tiny_store, fails=True).err
    assert "mostly a copy" in cap(*scoring, "--baselines", "--by", "old", fails=True).err


def test_a_run_resumes_exactly_unless_its_context_has_changed(tmp_path, monkeypatch, cap):
    store = make_table_store(tmp_path / "scenes", columns, 12, 6, 6, concepts=0)
    options = toys.TRAIN | {"context": "mood,name", "context_dropout": 0.5, "epochs": 3, "validate_every": 2}
    whole = train("han", store.path, out="whole", **options)
    step = Phase.step

    def interrupted(phase, number, *rest):
        if (phase.name, number) == ("xe", 2):
            signal.raise_signal(signal.SIGINT)
        return step(phase, number, *rest)

    monkeypatch.setattr(Phase, "step", interrupted)
    with pytest.raises(Stopped):
        train("han", store.path, out="broken", **options)
    assert "was mood,name" in cap("train", "--out", "broken", "--resume", "--context", "mood", fails=True).err
    toys.assert_same_run(whole, train("han", out="broken", resume=True))

    rows = read_rows("scenes/captions.csv")
    write_rows("scenes/captions.csv", [rows[0] | {"mood": "grim"}, *rows[1:]])
    toys.make_store(Path("scenes"), store.path)
    assert "context have changed" in cap("train", "--out", "broken", "--resume", fails=True).err
    write_rows(
        "scenes/captions.csv", [row | {"name": row["caption"]} if row["split"] == "test" else row for row in rows]
    )
    toys.make_store(Path("scenes"), store.path)
    assert "mostly a copy" in cap("eval", "--run", "whole", "--split", "test", fails=True).err


def test_a_run_can_gain_context_from_its_parent_on(store, cap):
    train("han", store.path, out="parent", **QUICK)
    child = Run(train("han", store.path, out="child", start_from="parent", context="mood", **QUICK))
    assert (child.config.options["levels"], child.config.options["concept_vectors"]) == ("patch,text", "none")


@pytest.mark.parametrize("model", ["han", "transformer", "aoa", "m2"])
def test_context_alone_can_be_all_that_a_decoder_attends_to(model):
    check_decoder(DECODERS[model], width=16, levels="text", concept_vectors="none")


@pytest.mark.parametrize(
    ("caption", "value", "expected"),
    [
        ("Mary-Jo Li runs to Mary.", "Mary-Jo Li", "[x] runs to [x]."),
        ("A steel Acme bottle, size 42", "A Steel Bottle by ACME 42", "A steel [x] bottle, size [x]"),
        ("A dense forest", "Forest", "A dense forest"),
        ("rex runs", "Rex", "[x] runs"),
        ("Rexford runs", "Rex", "Rexford runs"),
        ("小明在跑步", "小明", "[x]在跑步"),
    ],
)
def test_names_are_told_from_classes(caption, value, expected):
    assert replace_names(caption, value, "[x]") == expected


@pytest.mark.parametrize("share_unnamed", [0, 0.25])
def test_a_name_is_never_learnt_without_its_value(share_unnamed, store, monkeypatch):
    rows = store.rows("train")
    unnamed = rows[: int(share_unnamed * len(rows))]
    captions = store.captions
    monkeypatch.setattr(store, "captions", lambda row: ["Calm shapes"] if row in unnamed else captions(row))
    tokenizer = TOKENIZERS["chars"].fit([text for row in rows for text in store.captions(row)] + ["[name]"])
    corpus = Corpus(store, rows, tokenizer)
    dropout = ContextDropout(corpus, ContextEncoder(["mood", "name"], None, tokenizer), 0.2)
    for allow_gaps in (True, False):
        shown = []
        for epoch in range(20):
            drawn = dropout.draw([0], epoch, allow_gaps=allow_gaps)
            for image, context in enumerate(drawn.contexts.values()):
                shown.append((context, tokenizer.decode(drawn.rewritten.get(image) or corpus.token_ids(image))))
        without_name = [caption for context, caption in shown if not context["name"]]
        assert not [caption for caption in without_name if "Rex" in caption or "Bo" in caption]
        assert any("[name]" in caption for caption in without_name) == (allow_gaps and not share_unnamed)
        assert bool(without_name) == bool(allow_gaps or share_unnamed)
        assert np.mean([not context["mood"] for context, _ in shown]) == pytest.approx(0.2, abs=0.06)
