"""SPICE (Anderson et al., 2016), from pycocoevalcap's jar. It gives no value for each image."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

from ...core.console import duration, notice
from ...core.errors import CapError
from ...core.files import cache_folder, locked
from ...dataset.download.archives import unpack
from ...dataset.download.transfer import download
from ..corpus import Candidates
from .base import Measurement, Metric, Score, Unavailable

CORENLP_URL = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
PATIENCE_SECONDS = 180.0  # for the jar to start; pycocoevalcap's own wrapper would wait for ever
SECONDS_PER_CAPTION = 1.0

_MAIN_CLASS = "edu.anu.spice.SpiceScorer"
_REMEDY = "Check that `java -version` works and that 8 GB of memory are free."
# Otherwise the system's locale would choose the encoding and the decimal mark.
_PORTABLE = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
# SPICE's serialiser reflects on these, which Java 16 and later forbid by default. Java 8 does not know the flag.
_OPENED = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    *(
        f"--add-opens=java.base/java.{package}=ALL-UNNAMED"
        for package in ("lang", "math", "util", "util.concurrent", "net", "text", "io", "nio")
    ),
)


class Spice(Metric):
    english_only = True

    def measure(self, candidates: Candidates) -> Measurement:
        java = _find_java()  # before the long download
        corenlp = _corenlp()
        scorer = files("pycocoevalcap") / "spice/spice-1.0.jar"
        references = [self.references.tokenized[image] for image in candidates.images]
        pairs = enumerate(zip(candidates.tokenized, references, strict=True))
        images = [{"image_id": row, "test": candidate, "refs": truths} for row, (candidate, truths) in pairs]
        seconds = PATIENCE_SECONDS + SECONDS_PER_CAPTION * (len(images) + sum(map(len, references)))
        try:
            # In a folder of its own, so that not even a crash log lands among the user's files.
            with tempfile.TemporaryDirectory(prefix="cap-java-", ignore_cleanup_errors=True) as folder:
                Path(folder, "input.json").write_text(json.dumps(images), encoding="ascii")
                classes = os.pathsep.join(map(str, [*corenlp, scorer]))  # the manifest names the rest
                command = [java, "-Xmx8G", *_PORTABLE, *_OPENED, "-cp", classes, _MAIN_CLASS, "input.json"]
                ended = subprocess.run(command, cwd=folder, input=b"", capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            raise Unavailable(f"Java gave no answer for {duration(seconds)}. {_REMEDY}") from None
        except OSError as error:
            raise Unavailable(f"Java could not be run ({error}). {_REMEDY}") from error
        output = (ended.stdout + ended.stderr).decode(errors="replace")
        return Measurement("1.0", {"SPICE": Score(_read_score(output))})


def _find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java") or (home and shutil.which("java", path=str(Path(home, "bin"))))
    if not java:
        raise Unavailable("Java was not found. Install Java 8 or later, and put `java` on PATH or set JAVA_HOME.")
    return os.path.abspath(java)


def _read_score(output: str) -> float:
    """From the summary, which has three decimals. The jar's `-out` needs a JavaScript engine that Java 15 removed."""
    if found := re.search(r"f-score:\s*(\d\.\d+) \(SPICE metric\)", output):
        return float(found[1])
    lines = output.strip().splitlines() or ["nothing was printed"]
    cause = next((line for line in lines if re.search("Error|Exception", line)), lines[-1])
    raise Unavailable(f"Java ended without a score ({cause.strip()[:200]}). {_REMEDY}")


def _corenlp() -> list[Path]:
    """The jars of Stanford's parser, which are downloaded on first use."""
    folder = cache_folder().absolute() / "corenlp"
    jars = [folder / name for name in CORENLP_JARS]
    if all(jar.is_file() for jar in jars):
        return jars
    try:
        with locked(folder / ".lock"):
            if not all(jar.is_file() for jar in jars):  # another process may have held the lock to fetch them
                notice(f"SPICE needs CoreNLP 3.6.0: fetching it once into {folder}.")
                archive = download(CORENLP_URL, folder / "corenlp.zip")
                for jar in unpack(archive, folder, members=lambda name: name.endswith(CORENLP_JARS)):
                    jar.replace(folder / jar.name)
                archive.unlink()
    except CapError as error:
        raise Unavailable(f"SPICE needs {' and '.join(CORENLP_JARS)} in {folder}. {error}") from error
    return jars
