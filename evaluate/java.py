"""METEOR and SPICE, from the jars that pycocoevalcap ships. Its own wrappers hang on errors."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import zipfile
import zlib
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread

from ..core.console import duration, notice
from ..core.errors import CapError
from ..core.files import cache_folder, locked, replacing

CORENLP_URL = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
PATIENCE_SECONDS = 180.0  # the longest silence; METEOR first reads a large table of paraphrases
SPICE_SECONDS_PER_CAPTION = 1.0  # SPICE says nothing until it has parsed them all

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
_REMEDY = "Check that `java -version` works and that there is enough free memory (METEOR takes 2 GB, SPICE 8 GB)."


class JavaError(CapError):
    """Why a metric that needs Java could not be computed."""


def meteor(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """METEOR 1.5 of the whole corpus, from tokenized captions."""
    java = _find_java()
    arguments = ["-Xmx2G", "-jar", str(_shipped("meteor/meteor-1.5.jar")), "-", "-", "-stdio", "-l", "en", "-norm"]
    with _scratch() as folder, _running([java, *_PORTABLE, *arguments], folder, PATIENCE_SECONDS) as jar:
        jar.send(
            " ||| ".join(["SCORE", *map(_field, truths), _field(candidate)])
            for candidate, truths in zip(candidates, references, strict=True)
        )
        statistics = [jar.receive(r"^([0-9.E]+(?: [0-9.E]+)+)$") for _ in candidates]
        jar.send([" ||| ".join(["EVAL", *statistics])])
        # Each image's score, then the corpus's.
        return [float(jar.receive(r"^(\d+\.\d+(?:E-\d+)?)$")) for _ in range(len(candidates) + 1)][-1]


def spice(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The mean SPICE F-score, from tokenized captions. Downloads CoreNLP on first use."""
    java = _find_java()
    scorer = _shipped("spice/spice-1.0.jar")
    corenlp = _corenlp()
    images = [
        {"image_id": row, "test": candidate, "refs": list(truths)}
        for row, (candidate, truths) in enumerate(zip(candidates, references, strict=True))
    ]
    patience = PATIENCE_SECONDS + SPICE_SECONDS_PER_CAPTION * (len(images) + sum(map(len, references)))
    with _scratch() as folder:
        (folder / "input.json").write_text(json.dumps(images), encoding="ascii")
        _print_more_digits(scorer, folder)
        classes = os.pathsep.join(map(str, [folder, *corenlp, scorer]))  # the manifest names the other libraries
        arguments = ["-Xmx8G", *_OPENED, "-cp", classes, "edu.anu.spice.SpiceScorer", "input.json"]
        with _running([java, *_PORTABLE, *arguments], folder, patience) as jar:
            return float(jar.receive(r"f-score:\s*(\d\.\d+) \(SPICE metric\)"))


def _print_more_digits(scorer: Path, folder: Path) -> None:
    """Puts a copy of SPICE's summary class in `folder` that prints nine decimals instead of three.

    The summary is the only way to the score: `-out` needs the JavaScript engine that Java 15 removed.
    """
    name = "edu/anu/spice/SpiceStats.class"
    with zipfile.ZipFile(scorer) as archive:
        code = archive.read(name)
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_bytes(code.replace(b"%.3f (SPICE metric)", b"%.9f (SPICE metric)"))


def _field(caption: str) -> str:
    """A caption that cannot be taken for two fields or two lines of METEOR's protocol."""
    return re.sub(r"[^\S\xa0]+|\|{3,}", " ", caption)


def _find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java") or (home and shutil.which("java", path=str(Path(home, "bin"))))
    if not java:
        raise JavaError("Java was not found. Install Java 8 or later, and put `java` on PATH or set JAVA_HOME.")
    return os.path.abspath(java)


def _shipped(name: str) -> Path:
    package = find_spec("pycocoevalcap")
    for folder in (package and package.submodule_search_locations) or ():
        if Path(folder, name).is_file():
            return Path(folder, name).absolute()
    raise JavaError(f"pycocoevalcap lacks {name}. Run `pip install --force-reinstall pycocoevalcap==1.2`.")


def _corenlp() -> list[Path]:
    folder = cache_folder().absolute() / "corenlp"
    jars = [folder / name for name in CORENLP_JARS]
    if not all(jar.is_file() for jar in jars):
        try:
            with locked(folder / ".lock"):
                if not all(jar.is_file() for jar in jars):  # another process may have held the lock to fetch them
                    _fetch(jars, folder / CORENLP_URL.rpartition("/")[2])
        except CapError as error:
            raise JavaError(f"SPICE needs {' and '.join(CORENLP_JARS)} in {folder}. {error}") from error
    return jars


def _fetch(jars: list[Path], archive: Path) -> None:
    from ..dataset.download.transfer import download

    notice(f"SPICE needs CoreNLP 3.6.0: fetching it once into {archive.parent}.")
    download(CORENLP_URL, archive)
    try:
        with zipfile.ZipFile(archive) as packed:
            for jar in jars:
                member = f"{archive.stem}/{jar.name}"
                with packed.open(member) as source, replacing(jar) as partial, open(partial, "wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError) as error:
        raise CapError(f"{archive}: not CoreNLP's archive ({error}). Remove it and run the command again.") from error
    archive.unlink()


@contextmanager
def _scratch() -> Generator[Path]:
    """A working folder for a jar, so that not even a crash log lands among the user's files."""
    try:
        with tempfile.TemporaryDirectory(prefix="cap-java-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise JavaError(f"Java could not be run ({error}). Check `java -version` and the temporary folder.") from error


class _Jar:
    """A conversation in lines. Threads tend the pipes, since waiting on one cannot time out on Windows."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path, patience: float) -> None:
        self._process, self._log, self._patience = process, log, patience
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._answers: SimpleQueue[bytes | None] = SimpleQueue()
        self._other = ""  # the last line that was no answer
        Thread(target=self._write, daemon=True).start()
        Thread(target=self._read, daemon=True).start()

    def send(self, lines: Iterable[str]) -> None:
        self._requests.put("".join(f"{line}\n" for line in lines).encode(errors="replace"))

    def receive(self, pattern: str) -> str:
        """The group of the next line that matches. Others, such as the JVM's warnings, do not extend the wait."""
        deadline = time.monotonic() + self._patience
        with suppress(Empty):
            while (left := deadline - time.monotonic()) > 0:
                if (answer := self._answers.get(timeout=left)) is None:
                    raise JavaError(f"Java ended without a score{self._complaint()}. {_REMEDY}")
                line = answer.decode(errors="replace").strip()
                if match := re.search(pattern, line):
                    return match[1]
                self._other = line or self._other
        raise JavaError(f"Java gave no answer for {duration(self._patience)}{self._complaint()}. {_REMEDY}")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._requests.put(None)

    def _complaint(self) -> str:
        with open(self._log, "rb") as log:
            lines = log.read(1 << 20).decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if re.search("Error|Exception", line)]
        said = (errors[0] if errors else self._other or "".join(lines[-1:])).strip()[:200]
        return f" ({said})" if said else ""

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # `receive` reports a jar that has died
            for request in iter(self._requests.get, None):
                pipe.write(request)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                self._answers.put(line)
        self._answers.put(None)


@contextmanager
def _running(command: list[str], folder: Path, patience: float) -> Generator[_Jar]:
    log = folder / "stderr.txt"
    with open(log, "wb") as errors:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
    jar = _Jar(process, log, patience)
    try:
        yield jar
    finally:
        jar.stop()
