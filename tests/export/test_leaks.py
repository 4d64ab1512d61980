"""Nothing that is made to be handed on holds the owner's training captions, or the names of their files."""

import re
from pathlib import Path

import numpy as np
import pytest
import toys

import cap.export
from cap.export import FORMATS
from cap.train import train
from cap.trained.run import Run

LIGHT_FORMATS = ["cap", "onnx"]
SOURCE = Path(cap.export.__file__).parents[1]


@pytest.fixture(scope="module")
def store(owner):
    return toys.make_store(owner.scenes, owner.folder / f"{owner.name}.h5", concepts=3, detector="none").path


@pytest.fixture(scope="module")
def run(owner, store):
    """It has a parent, and a reward of the owner's own."""
    reward = owner.folder / f"{owner.name}_reward.py"
    reward.write_text("def short(captions):\n    return [-len(caption) for caption in captions]\n")
    options = toys.TRAIN | {"levels": "patch,text", "scst_epochs": 0}
    parent = train("han", store, out=owner.folder / f"{owner.name}-parent", **options)
    options = {"epochs": 0, "scst_epochs": 1, "samples": 2, "reward": f"cider+0.1*{reward}:short"}
    out = owner.folder / "run"
    with pytest.raises(SystemExit, match="0"):
        toys.main(["train", "--from", str(parent), "--features", str(store), "--out", str(out), *toys.flags(options)])
    return out


def files_with_phrase(folder, run, phrase):
    """Those with its words in order, whatever is between them, or with its token ids as numbers of any kind."""
    ids = Run(run).tokenizer.encode(f"a {phrase}")[-len(phrase.split()) :]
    assert len(set(ids)) > 3
    as_arrays = [np.array(ids, kind).tobytes() for kind in ("i2", "i4", "i8", "f2", "f4", "f8")]
    as_text = [r"\W{1,12}".join(map(str, parts)).encode() for parts in (phrase.split(), ids)]
    pattern = re.compile(b"|".join([*map(re.escape, as_arrays), *as_text]), re.IGNORECASE)
    return [path.name for path in Path(folder).rglob("*") if path.is_file() and pattern.search(path.read_bytes())]


def files_with_names(folder, owner):
    private = [owner.name, str(owner.folder.parent), str(SOURCE), str(Path(np.__file__).parents[1])]
    return [
        path.name
        for path in Path(folder).rglob("*")
        if path.is_file() and any(name.encode() in path.name.encode() + path.read_bytes() for name in private)
    ]


@pytest.mark.parametrize("format", LIGHT_FORMATS)
def test_a_light_decoders_export_holds_neither(format, run, owner, cap):
    cap("export", run, "--out", "model", "--format", format)
    assert files_with_phrase("model", run, owner.phrase) == []
    assert files_with_names("model", owner) == []


@pytest.mark.parametrize("format", FORMATS)
def test_a_vlm_export_holds_neither(format, owners_vlm, owner, cap):
    cap("export", owners_vlm.run, "--out", "model", "--format", format)
    assert files_with_phrase("model", owners_vlm.run, owner.phrase) == []
    assert files_with_names("model", owner) == []


def test_with_captions_the_same_search_finds_them(run, owners_vlm, owner, cap):
    for folder in (run, owners_vlm.run):
        cap("export", folder, "--out", "model", "--with-captions")
        assert files_with_phrase("model", folder, owner.phrase) == ["references.safetensors"]
        assert files_with_names("model", owner) == []


@pytest.mark.parametrize("format", ["cap", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_model_that_retrieves_is_exported_only_with_captions(format, store, owner, cap):
    run = train("han", store, **toys.TRAIN | {"levels": "patch,text", "retrieval": True, "epochs": 1, "scst_epochs": 0})
    for refused in LIGHT_FORMATS:
        assert "--with-captions" in cap("export", run, "--out", "model", "--format", refused, fails=True).err
    cap("export", run, "--out", "model", "--format", format, "--with-captions")
    assert set(files_with_phrase("model", run, owner.phrase)) - {"references.safetensors"}
    assert "hold a caption" in Path("model/README.md").read_text("utf-8")


def test_subwords_spell_no_caption_unless_it_has_no_spaces_and_then_are_refused(store, owner, scenes, cap):
    options = toys.TRAIN | {"tokenizer": "subword", "epochs": 1, "scst_epochs": 0}
    run = train("nic", store, out="spaced", **options)
    cap("export", run, "--out", "model")
    assert files_with_phrase("model", run, owner.phrase) == []

    toys.edit_captions(
        scenes, lambda records: [record.update(sentences=[{"raw": "一只狗在草地上奔跑"}]) for record in records]
    )
    run = train("nic", toys.make_store(scenes, "chinese.h5", detector="none").path, out="unspaced", **options)
    assert "whole training captions (1)" in cap("export", run, "--out", "model", fails=True).err


def test_no_report_or_table_holds_a_path(run, owner, cap):
    parent = owner.folder / f"{owner.name}-parent"
    cap("report", run, parent, "--out", "report.html")
    shown = {"report": Path("report.html").read_text("utf-8")}
    for style in ("markdown", "latex"):
        shown[style] = cap("compare", run, parent, "--metrics", "cider", "--format", style).out
    assert [name for name, text in shown.items() if owner.folder.name in text.replace("\\", "")] == []
