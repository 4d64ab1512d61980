"""No score counts an image that a run or its parents trained on."""

import shutil

import pytest
import toys
from PIL import Image

from cap.core.errors import CapError
from cap.train import train
from cap.trained.copying import copy_for_export
from cap.trained.held_out import unseen_rows
from cap.trained.run import Run

QUICK = toys.TRAIN | {"epochs": 1, "scst_epochs": 0, "batch_size": 24}


@pytest.fixture(scope="module")
def parent(tiny_store, tmp_path_factory):
    """It has trained on the scenes 0 to 23."""
    return train("nic", tiny_store, out=tmp_path_factory.mktemp("parent") / "run", **QUICK)


def store_with_splits(scenes, path, **splits):
    """The scenes of these numbers, and no others."""
    folder = shutil.copytree(scenes, path.with_suffix(""))
    split_of = {number: split for split, numbers in splits.items() for number in numbers}

    def edit(records):
        records[:] = [records[number] | {"split": split} for number, split in split_of.items()]

    toys.edit_captions(folder, edit)
    return toys.make_store(folder, path, detector="none")


def names(store, rows):
    return [int(store.image_path(row).stem) for row in rows]


def test_a_grandparents_images_are_left_out_of_validation_and_scores(parent, tiny_scenes, tmp_path, capsys):
    second = store_with_splits(tiny_scenes, tmp_path / "b.h5", train=[24, 25, 26], val=[0, 1, 27])
    child = train("nic", second.path, out=tmp_path / "child", start_from=parent, **QUICK)
    assert "Validation leaves out 2 of 3 images" in capsys.readouterr().err

    third = store_with_splits(tiny_scenes, tmp_path / "c.h5", train=[28, 29], val=[32], test=[2, 24, 30, 31])
    grandchild = Run(train("nic", third.path, out=tmp_path / "grandchild", start_from=child, **QUICK))
    shutil.rmtree(child)
    assert len(grandchild.trained_images) == 24 + 3 + 2
    unseen = unseen_rows([grandchild], third, "test")
    assert (names(third, unseen.rows), unseen.left_out) == ([30, 31], 2)
    assert names(third, unseen_rows([Run(parent)], third, "test").rows) == [24, 30, 31]
    assert len(unseen_rows([grandchild], third, "train").rows) == 2


def test_it_is_an_error_if_no_image_is_left(parent, tiny_scenes, tmp_path):
    store = store_with_splits(tiny_scenes, tmp_path / "b.h5", train=[24, 25], val=[0, 1])
    with pytest.raises(CapError, match="none is left to score"):
        unseen_rows([Run(parent)], store, "val")
    with pytest.raises(CapError, match="none is left to validate"):
        train("nic", store.path, out=tmp_path / "child", start_from=parent, **QUICK)


def test_a_saved_again_copy_is_left_out(parent, scenes, tmp_path):
    Image.open(scenes / "images/00000.png").save(scenes / "images/00030.png", compress_level=1)
    store = store_with_splits(scenes, tmp_path / "b.h5", train=[24], val=[25], test=[30, 31])
    assert names(store, unseen_rows([Run(parent)], store, "test").rows) == [31]


def test_an_export_knows_its_images_by_checksum_alone(parent, tiny_scenes, tmp_path):
    copy_for_export(Run(parent), tmp_path / "export", origins={})
    export = Run(tmp_path / "export")
    assert not export.trained_images.signatures.any()
    assert not export.has_references
    store = store_with_splits(tiny_scenes, tmp_path / "b.h5", train=[24], val=[25], test=[0, 31])
    assert names(store, unseen_rows([export], store, "test").rows) == [31]
