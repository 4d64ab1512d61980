"""Input past each limit is refused by a process that may hold only 4 GB."""

import json
import struct
import subprocess
import sys
import zlib

import pytest
import toys

from cap.core import limits

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")]

CAPPED = """
import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
sys.argv = sys.argv[1:]
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def huge_png():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6))) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("name", "content", "command", "cause"),
    [
        ("huge.png", huge_png(), "caption huge.png --run RUN", "pixels"),
        ("x", b"", "eval --run RUN --split val --beam 257", "256"),
        ("x", b"", "eval --run RUN --split val --max-words 2001", "2,000"),
        ("x", b"", "extract SCENES --image-size 5000", "4096"),
        ("a.json", b"[" * 100_000, "extract SCENES --annotations a.json", "64"),
        ("a.json", limits.MAX_ANNOTATION_BYTES + 1, "extract SCENES --annotations a.json", "limit"),
        (
            "a.jsonl",
            json.dumps({"file_name": "00001.png", "text": "a " * 5001}).encode(),
            "extract SCENES --annotations a.jsonl",
            "10,000",
        ),
        (
            "a.tsv",
            b"1\t9\t9\t2000000000\tAAAA\tAAAA\n",
            "import a.tsv --features s.h5 --annotations SCENES/captions.json",
            "1,000",
        ),
    ],
    ids=["pixels", "beam", "words", "size", "nesting", "bytes", "caption", "boxes"],
)
def test_past_a_limit(name, content, command, cause, tiny_run, tiny_scenes, tmp_path):
    with open(tmp_path / name, "wb") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content)
    words = [word.replace("RUN", str(tiny_run)).replace("SCENES", str(tiny_scenes)) for word in command.split()]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, toys.__file__, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert "Out of memory" not in done.stderr
