"""Images inside tar and Parquet files, read in place.

Each has an ordinary path that goes on through its file: `00000.tar/12.jpg`, or in Parquet, with the column and the
row, `train.parquet/image/000012/cat.jpg`. `open_image` opens these and plain files alike.
"""

import errno
import hashlib
import io
import os
import re
import stat
import tarfile
import threading
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from ..core import limits
from ..core.console import size
from ..core.errors import CapError, require
from .names import is_image, is_junk, tidy

_ROWS_A_BATCH = 16
_MOST_TEXT_A_ROW = 100 * limits.MAX_CAPTION_CHARACTERS
_SMALL_CHUNK = 4 << 20
_WINDOW_BYTES = 32 << 20  # of rows that were read last, for threads that ask slightly out of order
_PARQUET_MEMBER = re.compile(r"([^/]+)/(\d+)(?:-(\d+))?(?:\.jpg|/[^/]+)")  # column, row, place in a list


def is_packed(path: str | Path) -> bool:
    return str(path).lower().endswith((".tar", ".parquet"))


def container_of(path: str | Path) -> Path | None:
    """The tar or Parquet file that an image lies in, if any."""
    if not re.search(r"(?i)\.(tar|parquet)[/\\]", str(path)):
        return None
    return next((parent for parent in Path(path).parents if is_packed(parent) and parent.is_file()), None)


def image_exists(path: str | Path) -> bool:
    """Whether the file that holds an image is there."""
    return os.path.isfile(container_of(path) or path)


def stat_image(path: str | Path) -> os.stat_result:
    """The size and dates of the file that holds an image."""
    return os.stat(container_of(path) or path)


def open_image(path: str | Path) -> io.BufferedReader | io.BytesIO:
    """Opens an image wherever it lies. Fails as `open` does. Parquet is cheapest in the order of its listing."""
    container = container_of(path)
    if container is None:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            raise OSError(errno.EINVAL, "not a file", str(path))
        return open(path, "rb")
    member = Path(path).relative_to(container).as_posix()
    try:
        read = _parquet_member if container.suffix.lower() == ".parquet" else tar_member
        return io.BytesIO(read(container, member))
    except LookupError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path)) from None
    except CapError as error:
        raise OSError(errno.EIO, str(error), str(path)) from error


def list_packed(path: Path) -> list[str]:
    """The images in a tar or Parquet file."""
    if path.suffix.lower() == ".tar":
        return sorted(filter(is_image, tar_index(path)))
    rows = (names for column in embedded_columns(path) for names in parquet_names(path, column))
    return list(dict.fromkeys(chain.from_iterable(rows)))


@contextmanager
def reading(path: Path) -> Generator[None]:
    """Words whatever tarfile or pyarrow raise."""
    try:
        yield
    except (OSError, ValueError, EOFError, NotImplementedError, tarfile.TarError) as error:
        cause = (str(error) or "damaged").splitlines()[0][:120]
        remedy = "Fetch it again (from a git repository, with Git LFS), or move it out of the folder."
        raise CapError(f"{path}: not a whole, uncompressed {path.suffix[1:]} file ({cause}). {remedy}") from error


def _version(path: Path) -> tuple[int, ...]:
    """Keeps what is remembered about a file from outliving a change to it."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def tar_index(path: Path) -> dict[str, tuple[int, int]]:
    """Each file's offset and size."""
    with reading(path):
        return _tar_index(path, _version(path))


@cache  # shuffled reads go from tar to tar, and an index is no larger than the list of the images
def _tar_index(path: Path, version: tuple[int, ...]) -> dict[str, tuple[int, int]]:
    index = {}
    with tarfile.open(path, "r:") as archive:
        for count, member in enumerate(archive):
            require(count < limits.MAX_ARCHIVE_FILES, f"{path}: over {limits.MAX_ARCHIVE_FILES:,} files. Divide it.")
            name = tidy(member.name)
            if member.isreg() and not member.issparse() and not any(map(is_junk, name.split("/"))):
                index[name] = member.offset_data, member.size
        if archive.offset + tarfile.BLOCKSIZE > version[0]:  # tarfile takes a cut between two files for the end
            raise EOFError("it is cut short")
    return index


def tar_member(path: Path, name: str) -> bytes:
    offset, length = tar_index(path)[name]
    require(length <= limits.MAX_PACKED_BYTES, f"{path}: {name} is over the limit of {size(limits.MAX_PACKED_BYTES)}.")
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def _open_parquet(path: Path) -> Any:
    from pyarrow import parquet

    # With a buffer, pyarrow reads a page at a time, and not a whole row group.
    return parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def parquet_schema(path: Path) -> Any:
    with reading(path):
        return _open_parquet(path).schema_arrow


def _parquet_rows(path: Path, columns: list[str], first_group: int = 0) -> Iterator[dict[str, Any]]:
    with reading(path):
        file = _open_parquet(path)
        for group in range(first_group, file.num_row_groups):
            for batch in file.iter_batches(_ROWS_A_BATCH, [group], columns, use_threads=False):
                yield from batch.to_pylist()


def parquet_text_rows(path: Path, columns: list[str]) -> Iterator[dict[str, Any]]:
    """Rows of captions and the like. A tiny file can repeat a huge text, so sizes are checked before it is copied."""
    with reading(path):
        file = _open_parquet(path)
        for group in range(file.num_row_groups):
            rows_a_batch = 1 if _may_hold_huge_text(file.metadata.row_group(group), columns) else _ROWS_A_BATCH
            for batch in file.iter_batches(rows_a_batch, [group], columns, use_threads=False):
                require(
                    batch.nbytes <= _MOST_TEXT_A_ROW * len(batch),
                    f"{path}: a row has over {size(_MOST_TEXT_A_ROW)} of text, and a caption's limit is "
                    f"{limits.MAX_CAPTION_CHARACTERS:,} characters. Shorten it, or remove that column.",
                )
                yield from batch.to_pylist()


def _may_hold_huge_text(group: Any, columns: list[str]) -> bool:
    """Real text packs less than tenfold."""
    chunks = (group.column(number) for number in range(group.num_columns))
    return any(
        chunk.total_uncompressed_size > max(_SMALL_CHUNK, 10 * chunk.total_compressed_size)
        for chunk in chunks
        if chunk.path_in_schema.partition(".")[0] in columns or chunk.path_in_schema in columns
    )


def embedded_columns(path: Path) -> list[str]:
    """The columns of Hugging Face's `Image` type or of lists of it, and those of bare bytes that are named like one."""
    bare = r"(?i)(image|img|photo|picture|jpe?g|png|webp)s?([_. ]?(bytes|data))?"
    return [
        field.name
        for field in parquet_schema(path)
        if re.match(r"((large_)?list<\w+: )?struct<[^<]*\bbytes: (large_)?binary", str(field.type))
        or (str(field.type).endswith(("binary", "binary>")) and re.fullmatch(bare, field.name))
        if not re.search("(?i)audio|video|pdf|/", field.name)
    ]


def parquet_names(path: Path, column: str) -> list[tuple[str, ...]]:
    """The names of each row's images. An image that several rows repeat has the name of its first."""
    with reading(path):
        return _parquet_names(path, column, _version(path))


@lru_cache(maxsize=256)  # listing a folder and reading its captions both ask
def _parquet_names(path: Path, column: str, version: tuple[int, ...]) -> list[tuple[str, ...]]:
    def name(row: int, place: int, written: str) -> str:
        number = f"{row:06}-{place}" if place else f"{row:06}"
        return f"{column}/{number}/{written}" if is_image(written) else f"{column}/{number}.jpg"

    first = next(_parquet_rows(path, [column]), {}).get(column)
    if isinstance(first, dict) and _content(first) and _written(first):
        paths = [_written(row[column]) for row in _parquet_rows(path, [f"{column}.path"])]
        if all(paths) and len(set(paths)) == len(paths):  # so no row repeats another, and no bytes need reading
            return [(name(number, 0, written),) for number, written in enumerate(paths)]
    known: dict[tuple[str, bytes], str] = {}
    rows = []
    for number, row in enumerate(_parquet_rows(path, [column])):
        names = []
        for place, image in enumerate(_images(row[column])):
            if content := _content(image):
                key = (_written(image), hashlib.sha1(content).digest())
                names.append(known.setdefault(key, name(number, place, _written(image))))
        rows.append(tuple(names))
    return rows


def _images(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _content(image: Any) -> bytes:
    return (image.get("bytes") if isinstance(image, dict) else image) or b""


def _written(image: Any) -> str:
    return tidy(image.get("path") or "").rpartition("/")[2] if isinstance(image, dict) else ""


def _parquet_member(path: Path, member: str) -> bytes:
    match = _PARQUET_MEMBER.fullmatch(member)
    if not match:
        raise KeyError(member)
    with _PARQUET_LOCK:
        cursor = _cursor(path, match[1], _version(path), os.getpid())  # a fork must not share an open file
        return cursor.read(int(match[2]))[int(match[3] or 0)]


class _Cursor:
    """Reads a column of images forwards. Parquet can only be entered at the start of a row group."""

    def __init__(self, path: Path, column: str) -> None:
        self._path = path
        self._column = column
        with reading(path):
            file = _open_parquet(path).metadata
        self._starts = [0, *accumulate(file.row_group(group).num_rows for group in range(file.num_row_groups))]
        self._rows: Iterator[tuple[int, dict[str, Any]]] | None = None
        self._next = 0
        self._window: dict[int, list[bytes]] = {}
        self._window_bytes = 0

    def read(self, wanted: int) -> list[bytes]:
        if wanted in self._window:
            return self._window[wanted]
        group = bisect_right(self._starts, wanted) - 1
        if self._rows is None or not self._starts[group] <= self._next <= wanted:
            self._rows = enumerate(_parquet_rows(self._path, [self._column], group), self._starts[group])
        for number, row in self._rows:
            self._next = number + 1
            self._remember(number, [_content(image) for image in _images(row[self._column])])
            if number == wanted:
                return self._window[number]
        self._rows = None
        raise KeyError(wanted)

    def _remember(self, number: int, images: list[bytes]) -> None:
        self._forget(number)
        self._window[number] = images
        self._window_bytes += sum(map(len, images))
        while self._window_bytes > _WINDOW_BYTES and len(self._window) > 1:
            self._forget(next(iter(self._window)))

    def _forget(self, number: int) -> None:
        self._window_bytes -= sum(map(len, self._window.pop(number, ())))


_PARQUET_LOCK = threading.Lock()


@lru_cache(maxsize=2)  # threads straddle the end of one file and the start of the next
def _cursor(path: Path, column: str, version: tuple[int, ...], process: int) -> _Cursor:
    return _Cursor(path, column)
