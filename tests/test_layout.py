"""The folders' layers, as `docs/development.md` gives them."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *["cli", "workflows", "export", "pages", "infer", "train", "evaluate", "extract"],
    *["trained", "models", "vision", "dataset", "text", "native", "core"],
]


def folders_imported(path):
    """The top folders that a file imports from, at any depth of its functions."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            target = [*package[: len(package) + 1 - node.level], *filter(None, (node.module or "").split("."))]
            yield from target[:1] or [each.name for each in node.names]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert not re.match(r"(from|import) cap\b", ast.unparse(node)), f"{path} needs a relative import"


def reached(imports, start):
    """Every folder that `start` imports, directly or through others."""
    found, waiting = set(), [start]
    while waiting:
        new = imports[waiting.pop()] - found
        found |= new
        waiting += new
    return found


@pytest.fixture(scope="module")
def imports():
    return {layer: {to for path in (ROOT / layer).rglob("*.py") for to in folders_imported(path)} for layer in LAYERS}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_below_it(layer, imports):
    assert imports[layer] <= set(LAYERS[LAYERS.index(layer) :])


def test_training_never_reaches_extraction(imports):
    assert "extract" in reached({"train": {"evaluate"}, "evaluate": {"extract"}, "extract": set()}, "train")
    assert "extract" not in reached(imports, "train")


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [path.parent.relative_to(ROOT).parts for layer in LAYERS for path in (ROOT / layer).rglob("__init__.py")]
    assert sorted(listed) == sorted(".".join(["cap", *parts]) for parts in found)
