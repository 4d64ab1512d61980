"""The manual's commands and Python examples run, on tiny stand-ins for its data sets and networks."""

import csv
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import toys
import typer
from advice import command_of, flags_of_other_commands
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from vlm.conftest import save_tiny_model

from cap.extract import extract
from cap.extract.settings import PRESETS
from cap.train import request, train
from cap.vision import backbones, detectors

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A block that needs a download, another program or other processes is parsed, but not run.
NEEDS_MORE = re.compile(
    r"cap (download|demo|import|serve)|hf:USER|coco|val2014|paragraphs|ucm|few\.csv|karpathy|"
    r"micromamba|torchrun|curl|openai|\$"
)
QUICK_TRAINING = {"epochs": 1, "scst_epochs": 1, "min_count": 1, "max_words": 6, "batch_size": 16}


def read(page):
    return page.read_text("utf-8")


def use_stand_ins(patch, tiny_vlm):
    for family in ("resnet101", "vgg16", "timm:NAME", "hf:REPO"):
        patch.setitem(backbones.FAMILIES, family, "toys")
    patch.setitem(detectors.FAMILIES, "detr", "toys")
    for name in ("laptop", "best"):
        patch.setitem(PRESETS, name, {"backbone": "toy:a", "detector": "none", "concepts": 3})
    patch.setitem(PRESETS, "vlm", PRESETS["vlm"] | {"weights": tiny_vlm})
    usual = request.default_settings
    patch.setattr(request, "default_settings", lambda *arguments: usual(*arguments) | QUICK_TRAINING)


def save_legible_model(folder):
    """A tiny SmolVLM that prefers letters, where a random one would write bytes that are no text."""
    weights = load_file(save_tiny_model(folder) / "model.safetensors")
    for token, number in Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab().items():
        if not re.fullmatch("Ġ?[a-z]+", token):
            weights["lm_head.weight"][number] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_table(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def draw_folder(folder, count, seed):
    """Returns each image's name and caption."""
    toys.make_scenes(folder, count, 0, 0, seed)
    records = json.loads((folder / "captions.json").read_text())["images"]
    (folder / "captions.json").unlink()
    return [(record["filename"], record["sentences"][0]["raw"]) for record in records]


def make_data(folder):
    rows = draw_folder(folder / "my-photos", 20, seed=1)
    write_table(folder / "my-photos/captions.csv", [("image", "caption", "place"), *[(*row, "Oslo") for row in rows]])
    write_table(folder / "new-facts.csv", [("image", "place"), ("00000.png", "Lima")])
    rows = [(name, caption, "edited") for name, caption in draw_folder(folder / "new-photos", 4, seed=2)]
    write_table(folder / "new-reviewed.csv", [("image", "caption", "status"), *rows])
    for name, source in (("cat.jpg", "00000.png"), ("dog.jpg", "00001.png")):
        Image.open(folder / "new-photos/images" / source).save(folder / name)
    toys.make_scenes(folder / "data/flickr8k", 12, 4, 4)
    shutil.copytree(ROOT / "examples", folder / "examples")


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """Its `pristine` folder has the data sets, stores and runs that the manual names. They were made in `work`."""
    folder = tmp_path_factory.mktemp("manual")
    make_data(folder / "work")
    with pytest.MonkeyPatch.context() as patch:
        use_stand_ins(patch, save_legible_model(folder / "smolvlm"))
        patch.chdir(folder / "work")
        extract("data/flickr8k", preset="best", detector="toy", objects=4)
        extract("my-photos", preset="best")
        extract("my-photos", preset="vlm")
        train("vlm", "data/my-photos.h5", scst_epochs=0)
        train("han", "data/my-photos.h5", width=16)
        patch.chdir(folder)
        shutil.copytree("work", "pristine")
        yield folder


def parse(arguments):
    """Checks a command's flags and their types, without running it."""
    name, *rest = arguments
    has_member = name in ("train", "ablate") and not rest[0].startswith("-")
    command = command_of(name, rest.pop(0)) if has_member else command_of(name)
    if "--help" not in rest:
        command.make_context(name, rest, typer.Context(command))


def lines_of(script):
    lines = [shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines()]
    return [words for words in lines if words]


def cap_arguments(words):
    """What follows `cap` or `cap.cli`, which another program may be starting."""
    starts = [place + 1 for place, word in enumerate(words) if word in ("cap", "cap.cli") and words[place - 1] != "-n"]
    return words[starts[-1] :] if starts else []


def run_line(words, cap, monkeypatch, unused_runs):
    if words[0] == "cap":
        if words[1] == "train" and not {"--resume", "--overwrite", "--help"} & set(words):
            out = words[words.index("--out") + 1] if "--out" in words else f"runs/{words[2]}"
            if out in unused_runs:  # the page is showing how to make it
                unused_runs.remove(out)
                shutil.rmtree(out)
        cap(*words[1:])
    elif words[0] == "python" and words[1].endswith("caption.py"):
        with monkeypatch.context() as patch:
            patch.setattr("sys.argv", words[1:])
            patch.syspath_prepend(Path(words[1]).parent)
            try:
                runpy.run_path(words[1], run_name="__main__")
            except SystemExit as ended:
                assert not ended.code


@pytest.mark.parametrize("page", [page for page in PAGES if FENCE.search(read(page))], ids=lambda page: page.name)
def test_a_pages_examples_run_in_their_order(page, manual, cap, monkeypatch):
    shutil.rmtree(manual / "work")
    monkeypatch.chdir(shutil.copytree(manual / "pristine", manual / "work"))
    monkeypatch.syspath_prepend("examples")
    unused_runs = {"runs/han", "runs/vlm"}
    python_names = {}
    for language, code in FENCE.findall(read(page)):
        if language == "python":
            compiled = compile(code, page.name, "exec")
            if not NEEDS_MORE.search(code):
                exec(compiled, python_names)
        elif NEEDS_MORE.search(code):
            for arguments in filter(None, map(cap_arguments, lines_of(code))):
                parse(arguments)
        else:
            for words in lines_of(code):
                run_line(words, cap, monkeypatch, unused_runs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_no_command_outside_a_fence_and_names_real_flags(page):
    prose = re.sub(r"^```.*?^```", "", read(page), flags=re.MULTILINE | re.DOTALL)
    assert not re.findall(r"^    cap .*", prose, re.MULTILINE)
    if page.name != "CHANGELOG.md":
        assert flags_of_other_commands("\n".join(re.findall(r"`cap [^`]*`", prose))) == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_reference_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert read(generator["PAGE"]) == generator["reference"](), "run `make reference`"
