"""SPICE (Anderson et al., 2016), from pycocoevalcap's jar. It gives no value for each image."""

import json
import os
import zipfile
from pathlib import Path

from ...core.console import notice
from ...core.errors import CapError
from ...core.files import cache_folder, locked
from ...dataset.download.archives import unpack
from ...dataset.download.transfer import download
from ..corpus import PairedCaptions
from . import java
from .base import Measurement, Score, Unavailable

CORENLP_URL = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
# SPICE's serialiser reflects on these, which Java 16 and later forbid by default. Java 8 does not know the flag.
_OPENED = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    *(
        f"--add-opens=java.base/java.{package}=ALL-UNNAMED"
        for package in ("lang", "math", "util", "util.concurrent", "net", "text", "io", "nio")
    ),
)


def measure(corpus: PairedCaptions) -> Measurement:
    java.find()  # before the long download
    scorer, corenlp = java.shipped("spice/spice-1.0.jar"), _corenlp()
    pairs = enumerate(zip(corpus.candidates, corpus.references, strict=True))
    images = [{"image_id": row, "test": candidate, "refs": references} for row, (candidate, references) in pairs]
    captions = len(images) + sum(map(len, corpus.references))
    with java.scratch() as folder:
        (folder / "input.json").write_text(json.dumps(images), encoding="ascii")
        _print_more_digits(scorer, folder)
        classes = os.pathsep.join(map(str, [folder, *corenlp, scorer]))  # the manifest names the other libraries
        arguments = ["-Xmx8G", *_OPENED, "-cp", classes, "edu.anu.spice.SpiceScorer", "input.json"]
        answers = java.run(arguments, folder, r"f-score:\s*(\d\.\d+) \(SPICE metric\)", [], captions)
    return Measurement("1.0", {"SPICE": Score(float(answers[0]))})


def _print_more_digits(scorer: Path, folder: Path) -> None:
    """Puts a copy of SPICE's summary class in `folder` that prints nine decimals instead of three.

    The summary is the only way to the score: `-out` needs the JavaScript engine that Java 15 removed.
    """
    name = "edu/anu/spice/SpiceStats.class"
    with zipfile.ZipFile(scorer) as archive:
        code = archive.read(name)
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_bytes(code.replace(b"%.3f (SPICE metric)", b"%.9f (SPICE metric)"))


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
