"""Decoding settings for each call, also from several threads at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cap.core.errors import CapError
from cap.infer import Captioner

SETTINGS = [
    {},
    {"beam": 1},
    {"beam": 4, "captions": 2, "ban": "red"},
    {"sample": True, "captions": 3},
    {"sample": True, "captions": 3, "seed": 1},
    {"consensus": 4, "prefix": "a"},
]


@pytest.fixture
def images(tiny_scenes):
    return sorted((tiny_scenes / "images").iterdir())[:3]


def test_threads_with_their_own_settings_get_what_a_captioner_of_their_own_would(tiny_run, images):
    expected = [Captioner.load(tiny_run, **settings).candidates(images) for settings in SETTINGS]
    assert len({str(found) for found in expected}) == len(SETTINGS)
    shared = Captioner.load(tiny_run)

    torch.manual_seed(0)
    drawn = []
    with ThreadPoolExecutor(len(SETTINGS)) as pool:
        futures = [pool.submit(shared.candidates, images, **settings) for settings in SETTINGS * 3]
        for future in futures:  # the program draws numbers of its own meanwhile
            drawn.append(torch.rand(1))
            future.result()
    assert [future.result() for future in futures] == expected * 3
    torch.manual_seed(0)
    assert drawn == [torch.rand(1) for _ in futures]


def test_a_calls_settings_go_over_those_of_loading_and_do_not_last(tiny_run, images):
    captioner = Captioner.load(tiny_run, max_words=2)
    assert len(captioner.caption(images[0], max_words=1).split()) == 1
    assert len(captioner.caption_with_confidence(images[0], max_words=1)[0].split()) == 1
    assert len(captioner.explain(images[0], max_words=1).words) == 1
    assert len(captioner.caption(images[0]).split()) == 2


def test_a_setting_that_would_be_ignored_is_refused(tiny_run, images):
    captioner = Captioner.load(tiny_run)
    for settings, message in [
        ({"device": "cpu"}, "Give it to Captioner.load"),
        ({"beams": 2}, "Did you mean beam"),
        ({"captions": 2}, "Use Captioner.candidates"),
        ({"beam": 5, "temperature": 0.7}, "not for sampling"),
    ]:
        with pytest.raises(CapError, match=message):
            captioner.caption(images, **settings)
