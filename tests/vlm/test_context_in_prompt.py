import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from vlm.conftest import MARKUP

from cap.infer import Captioner
from cap.models.context_text import MAX_CHARACTERS, instruction
from cap.trained.loading import RunSettings, load_trained
from cap.trained.run import Run


def test_a_caption_does_not_depend_on_the_context_of_others_in_its_batch(context_vlm_run):
    store = Run(context_vlm_run).open_store()
    images = [store.image_path(0)] * 3
    contexts = [{"name": "Rex"}, None, {"name": "Bo the third", "note": "a long note " * 5}]
    captioner = Captioner.load(context_vlm_run, captions=2)
    together = captioner.candidates(images, context=contexts)
    for context, found in zip(contexts, together, strict=True):
        (alone,) = captioner.candidates(images[:1], context=context)
        assert found == [(text, pytest.approx(score, abs=1e-4)) for text, score in alone]
    assert len({found[0][1] for found in together}) == 3


def test_a_value_adds_no_markup_to_the_prompt(context_vlm_run):
    run = Run(context_vlm_run)
    encode = load_trained(run, RunSettings(), torch.device("cpu")).context
    markup = [run.tokenizer.tokens.index(token) for token in MARKUP]
    plain, marked = encode([{}, {"name": "".join(MARKUP)}]).numpy()
    assert np.isin(marked, markup).sum() == np.isin(plain, markup).sum()


@given(
    st.lists(
        st.sampled_from([*MARKUP, "<", ">", "\n", "\0", " ", "\ud800"]) | st.text("ab <>|\u2028é", max_size=200)
    ).map("".join)
)
def test_any_value_is_one_short_line_without_markup(value):
    *lines, prompt = instruction("Say it.", {"name": value}).encode().decode().splitlines()
    assert (prompt, len(lines) <= 1) == ("Say it.", True)
    assert not any(token in line for token in MARKUP for line in lines)
    assert all(len(line.replace("< ", "<")) <= len("name: ") + MAX_CHARACTERS for line in lines)
