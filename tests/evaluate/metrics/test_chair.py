import json

import pytest

from cap.core.errors import CapError
from cap.evaluate import score
from cap.evaluate.metrics.chair import ObjectNames

CLASSES = ["person", "dog", "hot dog", "bus", "chair", "toilet", "elephant", "wine glass", "knife", "mouse", "train"]


@pytest.fixture
def instances(tmp_path):
    shown = {1: ["dog", "dog"], 2: ["person", "bus"], 3: [], 4: ["Forklift"]}
    names = [*CLASSES, "Forklift"]
    content = {
        "images": [{"id": image, "file_name": f"p{image}.jpg"} for image in shown],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"image_id": image, "category_id": names.index(name), "segmentation": [[1, 2]]}
            for image in shown
            for name in shown[image]
        ],
    }
    (tmp_path / "instances.json").write_text(json.dumps(content))
    return tmp_path / "instances.json"


@pytest.mark.parametrize(
    ("caption", "named"),
    [
        ("A woman's puppies eat two hot dogs.", ["person", "dog", "hot dog"]),
        ("Children and men board buses", ["person", "person", "bus"]),
        ("A baby elephant, a baby animal and a baby", ["elephant", "person"]),
        ("The seat of a toilet", ["toilet"]),
        ("A seat on a passenger train", ["chair", "train"]),
        ("Knives, mice and wine glasses", ["knife", "mouse", "wine glass"]),
        ("A dogged cat, which is not annotated", []),
    ],
)
def test_mentions(caption, named):
    assert ObjectNames(CLASSES).find(caption) == named


def test_rates_equal_counts_by_hand(instances):
    predictions = {1: "A puppy and a dog on a chair", 2: "A man and a dog by a bus", 3: "A field", 4: "Two forklifts"}
    alone = score(predictions, metrics="chair", instances=instances)
    assert alone.scores == {"CHAIRs": 2 / 4, "CHAIRi": 2 / 7}
    assert alone.per_image["CHAIRi"] == {1: 1 / 3, 2: 1 / 3, 3: 0, 4: 0}
    references = {"p1.jpg": ["A dog on a stool"], "p2.jpg": ["A bus"], "p3.jpg": ["Grass"], "p4.jpg": ["A forklift"]}
    named = {f"p{image}.jpg": caption for image, caption in predictions.items()}
    assert score(named, references, metrics="chair", instances=instances).scores == {"CHAIRs": 1 / 4, "CHAIRi": 1 / 7}


def test_an_unlisted_image_and_a_file_of_captions_are_refused(instances):
    with pytest.raises(CapError, match=r"instances\.json: does not list 9"):
        score({1: "a dog", 9: "a dog"}, metrics="chair", instances=instances)
    instances.write_text('{"images": [{"id": 1}], "annotations": [{"image_id": 1, "caption": "a dog"}]}')
    with pytest.raises(CapError, match="not annotated objects"):
        score({1: "a dog"}, metrics="chair", instances=instances)


def test_cocos_objects_agree_with_independent_counts(real_data):
    folder = real_data / "coco-100/annotations"
    content = json.loads((folder / "instances_val2017.json").read_bytes())
    names = {each["id"]: each["name"] for each in content["categories"]}
    shown = {image["id"]: set() for image in content["images"]}
    for each in content["annotations"]:
        shown[each["image_id"]].add(names[each["category_id"]])
    # Each caption lists the objects of its own image and of the one before.
    ids = list(shown)
    listed = {image: sorted(shown[image]) + sorted(shown[ids[place - 1]]) for place, image in enumerate(ids)}
    predictions = {image: "I see " + " and ".join(objects) for image, objects in listed.items()}
    wrong = [sum(name not in shown[image] for name in objects) for image, objects in listed.items()]
    found = score(predictions, metrics="chair", instances=folder / "instances_val2017.json").scores
    assert found["CHAIRi"] == pytest.approx(sum(wrong) / sum(map(len, listed.values())))
    assert found["CHAIRs"] == pytest.approx(sum(map(bool, wrong)) / len(ids))
    assert 0.1 < found["CHAIRi"] < 0.9
