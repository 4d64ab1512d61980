"""Runs in the conda environment of environment.yml."""

import pickle
from unittest import mock

import pytest
import torch
from network_checks import CPU, assert_best_distinct, assert_exports, assert_repeatable_and_alone, make_image, run
from seeded_weights import vary_norms

from cap.core.errors import CapError
from cap.vision.detectors import estimate_detector, load_detector

zoo = pytest.importorskip("detectron2.model_zoo")
modeling = pytest.importorskip("detectron2.modeling")
file_io = pytest.importorskip("detectron2.utils.file_io")

FPN = "COCO-Detection/faster_rcnn_R_50_FPN_3x"
C4 = "COCO-Detection/faster_rcnn_R_50_C4_3x"
MASK = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x"


def seed_model(name, folder):
    """The library's model, with its configuration and its weights in the zoo's formats."""
    config = zoo.get_config(name + ".yaml")
    config.MODEL.DEVICE, config.MODEL.WEIGHTS = "cpu", str(folder / "model_final.pkl")
    config.MODEL.PIXEL_STD = [57.0, 57.0, 58.0]
    config.MODEL.RPN.POST_NMS_TOPK_TEST = 30
    config.MODEL.ROI_HEADS.SCORE_THRESH_TEST, config.TEST.DETECTIONS_PER_IMAGE = 0.0, -1
    torch.manual_seed(0)
    model = vary_norms(modeling.build_model(config))
    arrays = {key: value.numpy() for key, value in model.state_dict().items()}
    (folder / "model_final.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "test"}))
    (folder / "seeded.yaml").write_text(config.dump())
    return model, f"detectron2:{folder / 'seeded.yaml'}"


@pytest.fixture(scope="module", params=[FPN, C4])
def seeded(request, tmp_path_factory):
    model, name = seed_model(request.param, tmp_path_factory.mktemp("detectron2"))
    return model, load_detector(name, size=100, objects=8, **CPU)


def test_regions_are_the_librarys_own(seeded):
    model, detector = seeded
    image, predictor, seen = make_image(0, (300, 200)), model.roi_heads.box_predictor, {}
    inference = predictor.inference

    def spy(*arguments):
        instances, (seen["proposals"],) = result = inference(*arguments)
        seen["scores"] = instances[0].scores
        return result

    hook = predictor.register_forward_pre_hook(lambda _, inputs: seen.update(features=inputs[0]))
    with hook, mock.patch.object(predictor, "inference", spy), torch.no_grad():
        width, height = detector.resized(image.size)
        (output,) = model([{"image": detector.prepare(image)[:, :height, :width].flip(0), "height": 200, "width": 300}])
    instances = output["instances"]
    assert len(instances) == len(seen["scores"])  # No empty box was dropped, so the rows still line up.
    assert_best_distinct(
        run(detector, image),
        features=seen["features"],
        proposals=seen["proposals"].tolist(),
        boxes=instances.pred_boxes.tensor,
        scores=instances.scores,
        labels=instances.pred_classes,
    )
    assert detector.label_names[:2] == ["person", "bicycle"]
    estimate = estimate_detector(detector.provenance.model, 100, 8)
    assert estimate.bytes_per_image == 8 * (2 * seen["features"].shape[1] + 24) + 4


def test_batches_and_export(seeded, tmp_path):
    assert_repeatable_and_alone(seeded[1])
    assert_exports(seeded[1], tmp_path)


def test_bfloat16_finds_like_scores(seeded):
    detector = seeded[1]
    lowered = load_detector(detector.provenance.model, size=100, objects=8, device=detector.device, precision="bf16")
    scores = [run(network, make_image(0))["scores"] for network in (lowered, detector)]
    torch.testing.assert_close(*scores, rtol=0.2, atol=0)


def test_zoo_name_fetches_the_zoos_file_and_leaves_out_masks(tmp_path):
    seed_model(MASK, tmp_path)
    local = file_io.PathManager.get_local_path
    files = {zoo.get_checkpoint_url(MASK + ".yaml"): str(tmp_path / "model_final.pkl")}
    with mock.patch.object(file_io.PathManager, "get_local_path", lambda path: files.get(path) or local(path)):
        detector = load_detector(f"detectron2:{MASK}", **CPU)
    assert (detector.provenance.size, detector.provenance.details["longest"], detector.provenance.channels) == (
        800,
        1333,
        1024,
    )


def test_failed_download_names_the_flag():
    offline = mock.patch.object(file_io.PathManager, "get_local_path", side_effect=OSError("no route"))
    with offline, pytest.raises(CapError, match=r"no route.*--detector-weights"):
        load_detector(f"detectron2:{FPN}", **CPU)


def test_missing_statistics_are_not_made_up(tmp_path):
    model, name = seed_model(FPN, tmp_path)
    torch.save({key: value for key, value in model.state_dict().items() if "running" not in key}, tmp_path / "a.pth")
    with pytest.raises(CapError, match=r"lacks .*running_mean"):
        load_detector(name, weights=tmp_path / "a.pth", **CPU)


@pytest.mark.parametrize(
    ("name", "message"), [("nonsense", "neither a file"), ("Misc/cascade_mask_rcnn_R_50_FPN_1x", "no single feature")]
)
def test_unusable_models_are_refused_early(name, message):
    with pytest.raises(CapError, match=message):
        estimate_detector(f"detectron2:{name}")


def test_yaml_cannot_run_code(tmp_path):
    (tmp_path / "code.yaml").write_text("VERSION: !!python/object/apply:int ['2']\n")
    with pytest.raises(CapError, match="not a plain YAML"):
        estimate_detector(f"detectron2:{tmp_path / 'code.yaml'}")
