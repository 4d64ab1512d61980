import base64
import codecs
import random
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cap.core.errors import CapError
from cap.extract.importers import open_source


def made_up(counts=(2, 3), channels=5, seed=0):
    rng = np.random.default_rng(seed)
    return {
        str(40 + index): (rng.standard_normal((count, channels), np.float32), rng.random((count, 4), np.float32))
        for index, count in enumerate(counts)
    }


def rows(images):
    return [
        [key.encode(), b"640", b"480", b"%d" % len(features), base64.b64encode(boxes), base64.b64encode(features)]
        for key, (features, boxes) in images.items()
    ]


def table(rows):
    return b"".join(b"\t".join(row) + b"\r\n" for row in rows)


def saved(folder, content, name="bu.tsv"):
    (folder / name).write_bytes(content)
    return folder / name


def write_tsv(folder, images):
    return saved(folder, table(rows(images)))


def write_npz(folder, images):
    for name in ("bu_att", "bu_box"):
        (folder / name).mkdir(exist_ok=True)
    for key, (features, boxes) in images.items():
        np.savez_compressed(folder / "bu_att" / key, feat=features)
        np.save(folder / "bu_box" / key, boxes)
    return folder / "bu_att"


def write_hdf5(folder, images):
    with h5py.File(folder / "bu.hdf5", "w") as file:
        for key, (features, boxes) in images.items():
            file[f"{key}_features"], file[f"{key}_boxes"] = features, boxes
    return folder / "bu.hdf5"


every_layout = pytest.mark.parametrize("write", [write_tsv, write_npz, write_hdf5])


def load(path):
    with open_source(path) as source:
        return {key: source.read(key) for key in source.counts}


def assert_holds(path, images):
    found = load(path)
    assert list(found) == list(images)
    for key, (features, boxes) in images.items():
        np.testing.assert_array_equal(found[key].features.numpy(), features, strict=True)
        np.testing.assert_array_equal(found[key].boxes.numpy(), boxes, strict=True)


def refused(path, match):
    with pytest.raises(CapError, match=match):
        load(path)


@every_layout
@settings(max_examples=15)
@given(counts=st.lists(st.integers(0, 7), min_size=1, max_size=4).filter(any), channels=st.integers(1, 9))
def test_round_trip(tmp_path_factory, write, counts, channels):
    images = made_up(counts, channels)
    path = write(tmp_path_factory.mktemp("source"), images)
    assert_holds(path, images)
    with open_source(path) as source:
        assert (source.channels, [source.counts[key] for key in images]) == (channels, counts)


@every_layout
def test_mutated_files_give_a_message_or_finite_arrays(tmp_path, write):
    path, rng, refusals = write(tmp_path, made_up()), random.Random(0), 0
    originals = {file: file.read_bytes() for file in sorted(tmp_path.rglob("*.*"))}
    for _ in range(150):
        file = rng.choice(list(originals))
        content, at = originals[file], rng.randrange(len(originals[file]))
        rest = rng.choice([content[at + 1 :]] * 4 + [content[at:], b""])
        file.write_bytes(content[:at] + rng.randbytes(1) + rest)
        try:
            assert all(regions.features.isfinite().all() for regions in load(path).values())
        except CapError as error:
            assert str(tmp_path) in str(error)
            refusals += 1
        file.write_bytes(content)
    assert refusals > 20


@every_layout
def test_the_fingerprint_follows_the_content_alone(tmp_path_factory, write):
    def fingerprint(images):
        with open_source(write(tmp_path_factory.mktemp("source"), images)) as source:
            return source.fingerprint()

    features, boxes = made_up(), made_up()
    features["41"][0][2, 4] += 1
    boxes["41"][1][2, 3] += 1
    assert fingerprint(made_up()) == fingerprint(made_up()) not in (fingerprint(features), fingerprint(boxes))


@every_layout
@pytest.mark.parametrize(
    ("features", "boxes", "cause"),
    [
        (np.ones((2, 6)), np.ones((2, 4)), "6 channels, but earlier images have 5"),
        (np.full((2, 5), np.nan), np.ones((2, 4)), "not finite"),
        (np.ones((2, 5)), np.full((2, 4), np.inf), "not finite"),
        (np.ones((2, 5)), np.ones((3, 4)), "wrong length|shape"),
        (np.ones((1001, 5)), np.ones((1001, 4)), "1,001 boxes; the limit"),
        (np.ones((1, 16385)), np.ones((1, 4)), "16,385 channels; the limit"),
    ],
)
def test_a_bad_image_is_named(tmp_path, write, features, boxes, cause):
    images = {**made_up(), "41": (features.astype(np.float32), boxes.astype(np.float32))}
    refused(write(tmp_path, images), rf"(line 2|41\.np|41_).*({cause})")


def test_unknown_sources(tmp_path):
    refused(tmp_path / "absent", "no such file")
    refused(tmp_path, "known layout")
    refused(saved(tmp_path, b"{}", "a.json"), "known layout")
    refused(saved(tmp_path, b""), "holds no features")
    refused(write_hdf5(tmp_path, {}), "no arrays named")


TITLES = [b"image_id", b"image_w", b"image_h", b"num_boxes", b"boxes", b"features"]
ROWS = rows(made_up())
SPELLINGS = {
    "byte-order mark": codecs.BOM_UTF8 + table(ROWS),
    "header": table([TITLES, *ROWS]),
    "header in another order": table([row[::-1] for row in [[title.upper() for title in TITLES], *ROWS]]),
    "blank lines": b"\n" + table(ROWS).replace(b"\r\n", b"\r\r\n \t\n"),
    "no last line end": table(ROWS)[:-2],
    "bytes literals": table([[*row[:4], *(b"b'%s'" % field for field in row[4:])] for row in ROWS]),
    "quotes": table([[b'"%s"' % field for field in row] for row in ROWS]),
    "more columns": table([[*row, b"AAAA"] for row in ROWS]),
    "equal repeats": table(ROWS + ROWS),
}
FAULTS = {
    "line 2: the file is cut short": table(ROWS)[:-22],
    "line 2: the base64 of `features` has the wrong length": table(ROWS)[:-6] + b"\n",
    "line 2: `features` is not base64": table(ROWS)[:-9] + b"!" + table(ROWS)[-8:],
    "line 3: image 40 is also in .*line 1": table(ROWS + rows(made_up(seed=1))),
    "line 1: has 1 of the tab-separated": table(ROWS).replace(b"\t", b","),
    "line 1: has a carriage return": table([TITLES, *ROWS]).replace(b"\n", b""),
    "Save it as UTF-8": table(ROWS).decode().encode("utf-16"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tsv_spellings(tmp_path, spelling):
    assert_holds(saved(tmp_path, SPELLINGS[spelling]), made_up())


@pytest.mark.parametrize("message", FAULTS)
def test_tsv_faults(tmp_path, message):
    refused(saved(tmp_path, FAULTS[message]), message)


@pytest.mark.parametrize("broken", [ROWS[1][5][:-3], ROWS[1][5][:-16], b"!" + ROWS[1][5][1:], b""])
@pytest.mark.parametrize("place", [1, 2])
def test_a_broken_line_is_passed_over_if_its_image_also_has_a_whole_one(tmp_path, capsys, broken, place):
    lines = [*ROWS[:place], [*ROWS[1][:5], broken], *ROWS[place:]]
    assert_holds(saved(tmp_path, table(lines)), made_up())
    assert f"line {place + 1}: is broken" in capsys.readouterr().err
    refused(saved(tmp_path, table([ROWS[0], lines[place]])), "line 2")


@pytest.mark.parametrize("name", ["feat", "z"])
@pytest.mark.parametrize("shape", [(6, 5), (14, 14, 5)])
def test_npz_grids_are_flattened_under_either_key(tmp_path, name, shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.savez_compressed(tmp_path / "7", **{name: values})
    np.testing.assert_array_equal(load(tmp_path)["7"].features, values.reshape(-1, 5))


def test_an_endless_line(tmp_path, monkeypatch):
    monkeypatch.setattr("cap.core.limits.MAX_BOXES", 1)
    refused(saved(tmp_path, b"A" * 200_000), "line 1: does not end")


def test_a_folder_of_parts(tmp_path):
    saved(tmp_path, table(ROWS[:1]), "a.tsv.0")
    saved(tmp_path, table(ROWS[1:]), "b.tsv")
    saved(tmp_path, b"Read me", "README")
    saved(tmp_path, b"\0", "._a.tsv.0")
    assert_holds(tmp_path, made_up())


def test_a_tsv_is_not_held_in_memory(tmp_path):
    path = write_tsv(tmp_path, made_up([10] * 200, 2048))
    tracemalloc.start()
    try:
        with open_source(path) as source:
            source.read("239")
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_npz_of_another_type_and_order_without_boxes(tmp_path):
    np.savez(tmp_path / "7", feat=np.asfortranarray([[1, 2, 3], [4, 5, 6]], ">f8"))
    regions = load(tmp_path)["7"]
    assert (regions.features.tolist(), regions.boxes.any()) == ([[1, 2, 3], [4, 5, 6]], False)


def test_npz_faults(tmp_path):
    folder = write_npz(tmp_path, made_up())
    (tmp_path / "bu_box/41.npy").unlink()
    refused(folder, r"41\.npy: cannot be read")
    np.savez(folder / "40", x=np.ones((2, 5)))
    refused(folder, r"40\.npz: has no array `feat` \(it has x\)")
    np.savez(folder / "40", feat=np.array([[{}]]))
    refused(folder, "Object arrays cannot be loaded")


def test_an_npz_past_the_limit_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("cap.extract.importers.npz._MAX_BYTES", 100)
    refused(write_npz(tmp_path, made_up()), "more than the limit")


def test_the_best_class_is_never_the_background(tmp_path):
    path = write_hdf5(tmp_path, made_up())
    with h5py.File(path, "a") as file:
        file["40_cls_prob"] = [[0.625, 0.125, 0.25], [0.25, 0.75, 0]]
    regions = load(path)["40"]
    assert (regions.scores.tolist(), regions.labels.tolist()) == ([0.25, 0.75], [2, 1])


def test_an_hdf5_array_that_was_never_written(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("1_features", (2, 5), "f4")
    refused(tmp_path / "a.h5", "never filled in")
