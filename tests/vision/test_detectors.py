import json
import sys
from unittest import mock

import pytest
import torch
import transformers
from network_checks import (
    CPU,
    assert_best_distinct,
    assert_exports,
    assert_near,
    assert_repeatable_and_alone,
    make_image,
    needs_cuda,
    run,
)
from PIL import Image
from seeded_weights import fill_torch_cache, vary_norms
from torchvision.models.detection import fasterrcnn_resnet50_fpn_v2
from torchvision.ops import batched_nms, box_convert, box_iou

from cap.core.device import choose_precision
from cap.core.errors import CapError
from cap.vision.detectors import estimate_detector, load_detector
from cap.vision.detectors.proposals import best_regions

PROPOSALS = 40  # of the usual 1,000, which take seconds an image


@pytest.fixture(scope="module")
def rcnn_file(tmp_path_factory):
    home = tmp_path_factory.mktemp("torch")
    fill_torch_cache(home, ["fasterrcnn"])
    return next(home.rglob("*.pth"))


@pytest.fixture(scope="module", autouse=True)
def few_proposals():
    rpn = "torchvision.models.detection.rpn.RegionProposalNetwork"
    with mock.patch(f"{rpn}.post_nms_top_n", return_value=PROPOSALS):
        yield


@pytest.fixture(scope="module")
def fasterrcnn(rcnn_file):
    with mock.patch.dict("os.environ", TORCH_HOME=str(rcnn_file.parents[2])):
        return load_detector("fasterrcnn", size=100, objects=8, **CPU)


@pytest.fixture(scope="module")
def detr():
    return load_detector("detr", size=100, **CPU)


def test_fasterrcnn_regions_are_the_librarys_own(fasterrcnn, rcnn_file):
    library = fasterrcnn_resnet50_fpn_v2(min_size=100, box_score_thresh=0, box_detections_per_img=10_000).eval()
    library.load_state_dict(torch.load(rcnn_file))
    image, seen = make_image(0, (300, 200)), {}
    predictor = library.roi_heads.box_predictor
    predictor.register_forward_hook(lambda _, inputs, outputs: seen.update(features=inputs[0], logits=outputs[0]))
    with torch.no_grad():
        (output,) = library([fasterrcnn.prepare(image)[:, :100, :150] / 255])
    # The library does not say which proposal a detection came from, but its score does.
    proposals = (seen["logits"].softmax(-1)[:, output["labels"]] - output["scores"]).abs().argmin(0).tolist()
    assert len(set(proposals)) < len(proposals)
    output["boxes"] *= 2
    assert_best_distinct(run(fasterrcnn, image), features=seen["features"], proposals=proposals, **output)
    assert fasterrcnn.label_names[1] == "person"


def test_images_that_pad_alike_share_a_batch_and_keep_their_regions(fasterrcnn):
    images = [make_image(0, (150, 100)), make_image(1, (131, 100))]
    together = run(fasterrcnn, *images)
    for row, image in enumerate(images):
        for name, values in run(fasterrcnn, image).items():
            assert_near(together[name][row], values[0].float())


def test_detr_regions_are_the_librarys_own(detr):
    library = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    processor = transformers.DetrImageProcessor(do_resize=False)
    image = make_image(0, (300, 200))
    with torch.no_grad():
        output = library(**processor(detr.prepare(image), return_tensors="pt"))
    (result,) = processor.post_process_object_detection(output, threshold=0, target_sizes=[(200, 300)])
    order = result["scores"].argsort(descending=True)
    result["boxes"] = result["boxes"].clamp(min=0).minimum(torch.tensor([300, 200, 300, 200]))
    ranked = {name: values[order] for name, values in result.items()}
    assert_best_distinct(run(detr, image), features=output.last_hidden_state[0], proposals=order.tolist(), **ranked)


@pytest.mark.parametrize("name", ["fasterrcnn", "detr"])
def test_batches_export_and_estimate(name, request, tmp_path):
    detector = request.getfixturevalue(name)
    assert_repeatable_and_alone(detector)
    assert_exports(detector, tmp_path)
    found = run(detector, make_image(0))
    found["objects"] = found["objects"].half()
    estimate = estimate_detector(name, 100, detector.provenance.objects)
    assert estimate.exact and estimate.bytes_per_image == sum(values.nbytes for values in found.values())


@pytest.mark.parametrize(
    ("size", "shape"), [((640, 480), (100, 133)), ((10, 20), (166, 83)), ((1, 1), (100, 100)), ((9000, 3), (32, 166))]
)
def test_prepare_bounds_both_sides(detr, size, shape):
    assert detr.prepare(Image.new("RGB", size)).shape == (3, *shape)


def test_rows_past_the_count_are_filled(rcnn_file):
    detector = load_detector("fasterrcnn", weights=rcnn_file, size=64, objects=60, **CPU | {"precision": "bf16"})
    found = {name: values[0] for name, values in run(detector, make_image(0)).items()}
    count = found["count"]
    assert 0 < count <= PROPOSALS and found["labels"].dtype == count.dtype == torch.int32
    assert (found["labels"][:count] > 0).all() and (found["labels"][count:] == -1).all()
    assert not any(found[name][count:].any() for name in ("objects", "boxes", "scores"))
    assert (found["scores"].diff() <= 0).all()


def test_settling_the_head_of_the_ranking_equals_suppressing_everything():
    generator = torch.Generator().manual_seed(0)
    corners = torch.rand(50, 1, 2, generator=generator) * 50
    boxes = torch.cat([corners, corners + 40], dim=-1)
    scores = torch.rand(50, 200, generator=generator) + torch.arange(50)[:, None]  # A proposal fills 200 ranks.
    every = batched_nms(boxes.expand(-1, 200, -1).flatten(0, 1), scores.flatten(), torch.arange(10_000) % 200, 0.5)
    regions = best_regions(torch.arange(50)[:, None], boxes, scores, size=(100, 100), overlap=0.5, most=5)
    assert regions.features[:, 0].tolist() == list(dict.fromkeys((every // 200).tolist()))[:5]


def test_an_image_without_proposals_has_no_regions(fasterrcnn):
    with mock.patch("torchvision.models.detection.rpn.RegionProposalNetwork.post_nms_top_n", return_value=0):
        assert run(fasterrcnn, make_image(0))["count"].tolist() == [0]


@pytest.mark.parametrize("images", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_detr_lands_on_annotated_objects(real_data, images):
    coco = json.loads((real_data / "coco-100/annotations/instances_val2017.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    precision = choose_precision("auto", CPU["device"])
    detector, hits = load_detector("detr", size=320, device=CPU["device"], precision=precision), []
    for entry in coco["images"][:images]:
        found = run(detector, Image.open(real_data / "coco-100/val2017" / entry["file_name"]).convert("RGB"))
        sure = found["scores"][0] > 0.9
        annotations = [note for note in coco["annotations"] if note["image_id"] == entry["id"]]
        for box, label in zip(found["boxes"][0, sure], found["labels"][0, sure], strict=True):
            truth = [note["bbox"] for note in annotations if names[note["category_id"]] == detector.label_names[label]]
            overlaps = box_iou(box[None], box_convert(torch.tensor(truth).view(-1, 4), "xywh", "xyxy"))
            hits.append(bool((overlaps >= 0.5).any()))
    print(f"{sum(hits)} of {len(hits)} boxes scored above 0.9 lie on an annotated object of their class")
    assert len(hits) >= images and sum(hits) >= 0.6 * len(hits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("yolo",), "Choose from fasterrcnn, detectron2:CONFIG, detr"),
        (("detectron2:",), "unknown"),
        (("detr", 8), "--detector-size 8"),
        (("detr", None, 0), "--objects 0"),
    ],
)
def test_bad_settings_are_refused_early(arguments, message):
    with pytest.raises(CapError, match=message):
        estimate_detector(*arguments)


def test_absent_detectron2_names_the_environment():
    with mock.patch.dict(sys.modules, {"detectron2.config": None}), pytest.raises(CapError, match=r"environment\.yml"):
        estimate_detector("detectron2:COCO-Detection/faster_rcnn_R_50_FPN_3x")


@needs_cuda
@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", ["fasterrcnn", "detr"])
def test_cuda_agrees_with_the_cpu(name, precision, rcnn_file, tmp_path):
    if name == "detr":
        torch.manual_seed(0)
        vary_norms(transformers.DetrForObjectDetection(transformers.DetrConfig())).save_pretrained(tmp_path)
    settings = {"weights": tmp_path if name == "detr" else rcnn_file, "size": 100, "objects": 5}
    detector = load_detector(name, **settings, device=torch.device("cuda"), precision=precision)
    found, expected = run(detector, make_image(0)), run(load_detector(name, **settings, **CPU), make_image(0))
    torch.testing.assert_close(run(detector, make_image(0)), found, rtol=0, atol=0)
    torch.testing.assert_close(found["scores"], expected["scores"], rtol=0.2, atol=0)
    assert torch.cosine_similarity(found["objects"].mean(1), expected["objects"].mean(1)) > 0.95
