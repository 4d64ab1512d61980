import argparse
import json
import os
import pickle
import warnings
from collections import OrderedDict
from unittest import mock
from urllib.error import URLError

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from huggingface_hub.errors import EntryNotFoundError
from network_checks import CPU

from cap.core.errors import CapError
from cap.core.store.provenance import Provenance
from cap.vision.backbones import load_backbone
from cap.vision.detectors import load_detector
from cap.vision.detectors.pickled_arrays import read_pickled_arrays
from cap.vision.recorded_network import load_network
from cap.vision.weights import WeightsSource, hub_file

MODEL = "timm:test_resnet"


@pytest.fixture
def state():
    torch.manual_seed(0)
    return timm.create_model("test_resnet").state_dict()


def load_saved(content, file):
    torch.save(content, file)
    return load_backbone(MODEL, weights=file, size=32, **CPU)


@pytest.mark.parametrize(
    ("load", "name", "flags"),
    [
        *((load_backbone, name, "--weights") for name in ("resnet101", "vgg16", "timm:resnet18", "hf:some/tower")),
        *((load_detector, name, "--detector-weights.*--weights") for name in ("fasterrcnn", "detr")),
    ],
)
def test_weights_that_cannot_be_had_name_the_flag(load, name, flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with (
        mock.patch("torch.hub.download_url_to_file", side_effect=URLError("no route")),
        mock.patch("huggingface_hub.hf_hub_download", side_effect=OSError("no route")),
        pytest.raises(CapError, match=f"no route.*{flags}"),
    ):
        load(name, **CPU)
    assert capsys.readouterr().out == ""


def test_cached_files_do_not_ask_the_hub():
    file = hub_file("timm/resnet18.a1_in1k", "config.json")
    with mock.patch("huggingface_hub.file_download.get_hf_file_metadata", side_effect=AssertionError):
        assert hub_file("timm/resnet18.a1_in1k", "config.json") == file


def test_a_timm_repository_without_safetensors(state, tmp_path):
    def download(repository, name, **options):
        if name != "pytorch_model.bin":
            raise EntryNotFoundError(name)
        return tmp_path / name

    expected = load_saved(state, tmp_path / "pytorch_model.bin").provenance
    with mock.patch("huggingface_hub.hf_hub_download", download):
        assert load_backbone(MODEL, size=32, **CPU).provenance == expected


def test_the_hash_follows_the_tensors_not_the_file(state, tmp_path):
    provenance = load_saved(state, tmp_path / "plain.pth").provenance
    wrapped = {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}}
    assert load_saved(wrapped, tmp_path / "wrapped.pth").provenance == provenance
    state["bn1.bias"][0] += 1
    other = load_saved(state, tmp_path / "other.pth").provenance.weights
    with pytest.raises(CapError, match=f"weights is {other}, not {provenance.weights}.*--weights"):
        load_network(provenance, weights=tmp_path / "other.pth", device=CPU["device"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: {key: value for key, value in state.items() if key != "bn1.bias"}, r"lacks bn1\.bias"),
        (lambda state: state | {"bn1.bias": torch.zeros(1)}, r"other shapes for bn1\.bias"),
        (lambda state: state | {"layer9.weight": torch.zeros(1)}, "has no layer9"),
        (lambda state: state | {"options": argparse.Namespace()}, "could run code"),
        (lambda state: [1, 2], "no named tensors"),
    ],
)
def test_wrong_weights_are_refused(spoil, message, state, tmp_path):
    with pytest.raises(CapError, match=rf"wrong\.pth.*{message}.*--weights"):
        load_saved(spoil(state), tmp_path / "wrong.pth")


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ([], "absent", "no such file"),
        ([], ".", "holds no"),
        (["a.pth", "b.pth"], ".", "Name one"),
        (["cut.safetensors"], ".", "not usable"),
    ],
)
def test_wrong_paths_are_refused(files, path, message, tmp_path):
    for name in files:
        (tmp_path / name).write_bytes(b"cut short")
    with pytest.raises(CapError, match=message):
        load_backbone(MODEL, weights=tmp_path / path, **CPU)


def test_transformers_may_not_make_up_missing_tensors(tmp_path):
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    with pytest.raises(CapError, match="holds preprocessor_config"):
        load_backbone("hf:some/tower", weights=tmp_path, **CPU)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0] * 3, "image_std": [1] * 3}))
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    del tensors["layernorm.weight"]
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(CapError, match=r"lacks layernorm\.weight"):
        load_backbone("hf:some/tower", weights=tmp_path, **CPU)
    with pytest.raises(CapError, match="another kind of model"):
        load_detector("detr", weights=tmp_path, **CPU)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_gives_its_arrays_and_runs_nothing(protocol, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = tmp_path / "model_final.pkl"
    arrays = {"conv.weight": np.arange(6, dtype=np.float32).reshape(2, 3), "steps": np.int64(7)}
    file.write_bytes(pickle.dumps({"model": OrderedDict(arrays), "__author__": "a zoo"}, protocol))
    found = read_pickled_arrays(WeightsSource("detectron2:x", file))
    assert {name: tensor.tolist() for name, tensor in found.items()} == {
        "conv.weight": [[0, 1, 2], [3, 4, 5]],
        "steps": 7,
    }
    file.write_bytes(pickle.dumps({"model": arrays, "extra": Code()}, protocol))
    with pytest.raises(CapError, match="more than arrays"):
        read_pickled_arrays(WeightsSource("detectron2:x", file))
    assert not (tmp_path / "ran").exists()


def test_loading_a_recorded_network_leaves_the_process_as_it_was(monkeypatch):
    def meddling(*arguments, **options):
        os.environ["SET_BY_AN_IMPORT"] = "1"
        warnings.filterwarnings("ignore", "set by an import")
        return load_backbone(*arguments, **options)

    def state():
        bars = transformers.logging.is_progress_bar_enabled()
        return dict(os.environ), list(warnings.filters), transformers.logging.get_verbosity(), bars

    provenance, before = load_backbone("hf:facebook/dinov2-small", size=56, **CPU).provenance, state()
    monkeypatch.setattr("cap.vision.recorded_network.load_backbone", meddling)
    load_network(provenance, device=CPU["device"])
    assert state() == before


def test_imported_features_have_no_network():
    with pytest.raises(CapError, match="not computed by cap extract"):
        load_network(Provenance(kind="objects", model="imported"), device=CPU["device"])
