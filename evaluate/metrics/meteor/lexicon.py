"""METEOR's English word lists, read from the files that pycocoevalcap ships."""

import gzip
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import cache, lru_cache
from importlib.resources import files
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import snowballstemmer
from filelock import FileLock

from ....core.console import notice
from ....core.errors import CapError
from ....core.files import cache_folder, replacing, writing

_REMEMBERED = 1 << 17  # words, and phrases
# WordNet's rules from an inflected ending to the base form's, for nouns, verbs and adjectives.
_ENDINGS = [
    *[("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh"), ("men", "man")],
    *[("ies", "y"), ("es", "e"), ("es", ""), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", "")],
    *[("er", ""), ("est", ""), ("er", "e"), ("est", "e")],
]


class Lexicon:
    def __init__(self) -> None:
        folder = Path(str(files("pycocoevalcap") / "meteor"))
        with zipfile.ZipFile(folder / "meteor-1.5.jar") as jar:
            self.function_words = frozenset(jar.read("function/english.words").decode().split())
            self._synsets = dict(_pairs_of_lines(jar.read("synonym/english.synsets")))
            self._irregular: dict[str, list[str]] = {}
            for base, forms in _pairs_of_lines(jar.read("synonym/english.exceptions")):
                for form in forms.split():
                    self._irregular.setdefault(form, []).append(base)
        self._table = _open_paraphrases(folder / "data/paraphrase-en.gz")
        self.stem = lru_cache(_REMEMBERED)(snowballstemmer.stemmer("english").stemWord)
        self.synsets = lru_cache(_REMEMBERED)(self._find_synsets)
        self.paraphrases = lru_cache(_REMEMBERED)(self._find_paraphrases)

    def _find_synsets(self, word: str) -> frozenset[str]:
        """WordNet's sets of synonyms that hold the word or its base form."""
        forms = [word, *self._bases(word)]
        return frozenset(synset for form in forms for synset in self._synsets.get(form, "").split())

    def _bases(self, word: str) -> list[str]:
        if word in self._irregular:
            return self._irregular[word]
        if len(word) <= 2 or word.endswith("ss"):
            return []
        bases = [word.removesuffix(old) + new for old, new in _ENDINGS if word.endswith(old)]
        return [base for base in bases if base in self._synsets][:1]

    def _find_paraphrases(self, phrase: str) -> frozenset[str] | None:
        """None if no phrase in the table even starts with these words."""
        row = self._table.execute("SELECT others FROM paraphrases WHERE phrase = ?", [phrase]).fetchone()
        return row and frozenset(row[0].splitlines())


@cache
def english() -> Lexicon:
    return Lexicon()


def _pairs_of_lines(content: bytes) -> Iterator[tuple[str, str]]:
    lines = content.decode().splitlines()
    return zip(lines[::2], lines[1::2], strict=True)


def _open_paraphrases(packed: Path) -> sqlite3.Connection:
    path = cache_folder().absolute() / "meteor-1.5-paraphrases.sqlite"
    if not path.exists():
        try:
            with writing(path), FileLock(path.with_suffix(".lock")):
                if not path.exists():  # another process may have held the lock to build it
                    notice(f"Indexing METEOR's paraphrases, once, into {path}.")
                    with replacing(path) as draft:
                        draft.unlink(missing_ok=True)
                        _index_paraphrases(packed, draft)
        except sqlite3.OperationalError as error:
            raise CapError(f"{path}: cannot be written ({error}). It takes 125 MB.") from error
    return sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True, check_same_thread=False)


def _index_paraphrases(packed: Path, path: Path) -> None:
    """The table has three lines for each pair: a probability, the phrase and its paraphrase. Phrases are in order."""
    with gzip.open(packed, "rt", encoding="utf-8") as lines, closing(sqlite3.connect(path)) as table, table:
        table.execute("PRAGMA journal_mode = OFF")
        table.execute("CREATE TABLE paraphrases (phrase TEXT PRIMARY KEY, others TEXT)")
        for phrase, triples in groupby(zip(lines, lines, lines, strict=True), key=itemgetter(1)):
            words = phrase.rstrip("\n").split(" ")
            others = "".join(map(itemgetter(2), triples))
            table.execute("REPLACE INTO paraphrases VALUES (?, ?)", [" ".join(words), others])
            beginnings = [[" ".join(words[:length])] for length in range(1, len(words))]
            table.executemany("INSERT OR IGNORE INTO paraphrases VALUES (?, '')", beginnings)
