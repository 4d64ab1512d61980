import json

import pytest


@pytest.fixture
def make(tmp_path):
    """Takes names of empty files, and dictionaries from names to text, bytes or JSON."""

    def make(*items, folder="set"):
        for item in items:
            for name, content in (item if isinstance(item, dict) else {item: ""}).items():
                path = tmp_path / folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                content = content if isinstance(content, str | bytes) else json.dumps(content)
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / folder

    return make
