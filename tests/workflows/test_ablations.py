from pathlib import Path

from cap.trained.run import Run


def test_ablations_resume_and_print_beside_the_paper(tiny_store, cap):
    options = ["--features", tiny_store, "--width", 8, "--epochs", 1, "--batch-size", 24]
    lines = cap("ablate", "han-levels", *options).out.splitlines()
    assert [line.split()[1] for line in lines[2:]] == ["patch", "object", "text", "concat"]
    assert lines[-1].endswith("| 112.4 |")
    trained = Path("runs/ablations/han-concat/model.safetensors").stat().st_mtime_ns
    assert r"114.8 \\" in cap("ablate", "han-fusion", *options, "--rows", "concat,pmrm", "--format", "latex").out
    assert Path("runs/ablations/han-concat/model.safetensors").stat().st_mtime_ns == trained
    cap("ablate", "han-fusion", *options[:2], *options[4:], "--rows", "concat")  # at the default width
    assert [Run(f"runs/ablations/han-concat{end}").config.options["width"] for end in ("", "-2")] == [8, 256]
    assert cap("ablate", "cnn-shape", *options, "--rows", "deep", "--format", "csv").out.strip().endswith(",83.8")
    assert "--kernel" in cap("ablate", "cnn-shape", *options, "--kernel", 2, fails=True).err


def test_a_row_is_never_the_newest_run(tiny_store, cap):
    options = ["--features", tiny_store, "--width", 8, "--epochs", 1]
    cap("train", "nic", *options, "--scst-epochs", 0)
    found = cap("ablate", "han-levels", *options, "--rows", "patch", "--out", "runs", "--json").json
    assert [method["name"] for method in found["methods"]] == ["patch"]
    assert f"with {Path('runs/nic')}," in cap("eval", "--split", "val", "--metrics", "cider").err


def test_a_misspelt_split_is_refused_before_any_training(tiny_store, cap):
    assert "--split tset" in cap("ablate", "han-levels", "--features", tiny_store, "--split", "tset", fails=True).err
    assert not Path("runs").exists()
