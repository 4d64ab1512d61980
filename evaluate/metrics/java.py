"""Running the jars that pycocoevalcap ships. Its own wrappers hang on errors."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from ...core.console import duration
from .base import Unavailable

PATIENCE_SECONDS = 180.0  # for a jar to start and read its tables

# Otherwise the system's locale would choose the encoding and the decimal mark.
_PORTABLE = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_REMEDY = "Check that `java -version` works and that there is enough free memory (METEOR takes 2 GB, SPICE 8 GB)."


def run(arguments: list[str], folder: Path, pattern: str, lines: list[str], seconds: float) -> list[str]:
    """Sends a jar `lines`, gives it `seconds` once started, and returns its answers, which match `pattern`."""
    request, limit = "".join(f"{line}\n" for line in lines).encode(errors="replace"), PATIENCE_SECONDS + seconds
    try:
        command = [find(), *_PORTABLE, *arguments]
        ended = subprocess.run(command, cwd=folder, input=request, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"Java gave no answer for {duration(limit)}. {_REMEDY}") from None
    except OSError as error:
        raise Unavailable(f"Java could not be run ({error}). {_REMEDY}") from error
    answers = re.findall(pattern, ended.stdout.decode(errors="replace"), re.MULTILINE)
    if len(answers) < max(len(lines), 1):
        said = (ended.stdout + ended.stderr).decode(errors="replace").strip().splitlines() or ["nothing was printed"]
        cause = next((line for line in said if re.search("Error|Exception", line)), said[-1])
        raise Unavailable(f"Java ended without a score ({cause.strip()[:200]}). {_REMEDY}")
    return answers


def find() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java") or (home and shutil.which("java", path=str(Path(home, "bin"))))
    if not java:
        raise Unavailable("Java was not found. Install Java 8 or later, and put `java` on PATH or set JAVA_HOME.")
    return os.path.abspath(java)


def shipped(name: str) -> Path:
    return Path(str(files("pycocoevalcap") / name))


@contextmanager
def scratch() -> Generator[Path]:
    """A working folder for a jar, so that not even a crash log lands among the user's files."""
    with tempfile.TemporaryDirectory(prefix="cap-java-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
