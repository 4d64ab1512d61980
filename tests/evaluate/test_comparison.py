import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cap.evaluate import score


@pytest.fixture
def files(cap):
    """References, and systems that get a share of the words wrong: `20-1.json` has 20%, with seed 1."""
    truths = np.random.default_rng(0).integers(50, size=(40, 8))
    references = {f"{image}.jpg": [" ".join(f"w{word}" for word in words)] for image, words in enumerate(truths)}
    Path("references.json").write_text(json.dumps(references))
    for noise, seed in [(50, 1), (50, 2), (20, 1), (20, 2)]:
        wrong = np.random.default_rng(seed).random(truths.shape) < noise / 100
        captions = [" ".join(f"w{word}" for word in words) for words in np.where(wrong, 99, truths)]
        records = [{"image_id": name, "caption": caption} for name, caption in zip(references, captions, strict=True)]
        Path(f"{noise}-{seed}.json").write_text(json.dumps(records))
    return lambda *arguments, **options: cap("compare", *arguments, "--references", "references.json", **options)


def test_files_get_the_scores_of_cap_score_and_a_paired_test(files):
    found = files("50-1.json", "20-1.json", "--metrics", "rouge,cider", "--json").json
    for row in found["runs"]:
        alone = score(row["run"], "references.json", metrics="rouge,cider")
        assert (row["scores"], row["signature"]) == (alone.scores, alone.signature)
        assert row["intervals"]["CIDEr"] == pytest.approx(alone.intervals["CIDEr"])
    assert found["runs"][1]["p_values"]["CIDEr"] < 0.01


def test_equal_names_are_seeds_of_one_method(files):
    arguments = ["50-1.json", "20-1.json", "50-2.json", "20-2.json", "--names", "base,ours,base,ours"]
    found = files(*arguments, "--json").json
    base, ours = found["methods"]
    ciders = [run["scores"]["CIDEr"] for run in found["runs"]]
    assert (base["name"], base["runs"]) == ("base", ["50-1.json", "50-2.json"])
    assert ours["scores"]["CIDEr"] == pytest.approx(np.mean(ciders[1::2]))
    assert ours["deviations"]["CIDEr"] == pytest.approx(np.std(ciders[1::2], ddof=1))
    assert ours["p_values"]["CIDEr"] < 0.01
    rows = list(csv.reader(files(*arguments, "--format", "csv").out.splitlines()))
    assert [row[0] for row in rows] == ["run", "base", "ours"]
    assert rows[2][4].startswith(f"{100 * ours['scores']['CIDEr']:.1f} ± {100 * ours['deviations']['CIDEr']:.1f} (")
    assert "--names" in files("50-1.json", "20-1.json", "--names", "one", fails=True).err


@pytest.mark.parametrize("compared", [["20-1.json"], ["20-1.json", "20-1.json"]])
def test_no_test_and_no_empty_column_where_nothing_differs(files, compared):
    assert files(*compared, "--format", "csv").out.splitlines()[0] == "run,Bleu_1,Bleu_4,ROUGE_L,CIDEr"
    assert "p against" not in files(*compared).out


def test_only_images_that_all_captioned_count(files):
    records = json.loads(Path("20-1.json").read_text())
    Path("most.json").write_text(json.dumps(records[2:]))
    Path("rest.json").write_text(json.dumps(records[:2]))
    found = files("20-1.json", "most.json", "--json")
    assert found.json["images"] == 38
    assert found.json["runs"][0]["scores"] == found.json["runs"][1]["scores"]
    assert "left out: 0.jpg, 1.jpg" in found.err
    assert "no image has a caption from each" in files("most.json", "rest.json", fails=True).err


def test_markdown_shows_names_and_signatures_as_text(files):
    shutil.copy("20-1.json", "a_[b]_.json")
    lines = files("a_[b]_.json", "50-1.json", "--names", "<b>*x*,y", "--format", "markdown").out.splitlines()
    assert lines[0].endswith(r"p against \<b>\*x\*")
    assert lines[-3].startswith(r"Signature of a\_\[b]\_.json: tokenizer:ptb\|bleu:")
    assert lines[-2] == ""


@pytest.mark.parametrize(
    "flags", [["--beam", 2], ["--split", "test"], ["--features", "x.h5"], ["--format", "csv", "--json"]]
)
def test_a_flag_that_would_do_nothing_is_refused(files, flags):
    assert flags[0] in files("20-1.json", *flags, fails=True).err


def latex(files):
    names = r"[a]_b & 5% #1,\ours{}~$x^2"
    return files(
        "50-1.json", "20-1.json", "--names", names, "--metrics", "bleu,cider,diversity", "--format", "latex"
    ).out


def test_latex_is_one_table_with_the_best_in_bold_and_all_else_in_comments(files):
    table, _, rest = latex(files).partition("\\end{tabular}\n")
    assert table.startswith("\\begin{tabular}") and table.isascii()
    assert all(line.startswith("%") for line in rest.splitlines()) and "Signature of 20-1.json" in rest
    header, worse, better = (
        [cell.strip() for cell in line.split(" & ")] for line in table.splitlines() if " & " in line
    )
    cider = 100 * score("20-1.json", "references.json", metrics="cider").scores["CIDEr"]
    assert (header[3], better[3]) == ("CIDEr", rf"\textbf{{{cider:.1f}$^\dagger$}}")
    assert worse[0] == r"{[}a]\_b \& 5\% \#1"
    assert "textbf" not in worse[3]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_without_any_package(files):
    Path("paper.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{latex(files)}\\end{{document}}", "utf-8"
    )
    ended = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, timeout=60)
    assert ended.returncode == 0, ended.stdout
