"""LLaVA's conversations, and chat messages of the same kind. The caption is the assistant's first answer."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...core.errors import short_list
from ..entries import Item, Note, counted
from ..parsing.cells import names_in
from ..parsing.columns import choose_columns, records_of
from ..parsing.file import AnnotationFile, Fit
from ..parsing.json_rows import json_rows

NAME: str = "conversations"
_TURNS = ("conversations", "conversation", "messages")
_ASSISTANT, _USER = ("gpt", "assistant", "model"), ("human", "user")


def fit(file: AnnotationFile) -> Fit:
    if file.settings.caption_column not in (None, *_TURNS):
        return Fit.NO
    return Fit.YES if file.has(*_TURNS) and file.has("from", "role") and file.has("image", "images") else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    notes: list[Note] = []
    prompts: Counter[str] = Counter()
    columns, unusable, later = None, 0, 0
    for where, row in json_rows(file, notes):
        key = next((key for key in _TURNS if key in row), _TURNS[0])
        turns = file.objects(row.get(key), f'{where}, "{key}"')
        parts = [part for turn in turns if isinstance(turn.get("content"), list) for part in turn["content"]]
        inline = [part["image"] for part in parts if isinstance(part, dict) and part.get("image")]
        names = names_in(row.get("image") or row.get("images") or inline or None)
        if len(names) > 1 or not names[0]:
            unusable += 1
            continue
        answers = _said(turns, _ASSISTANT)
        later += len(answers[1:])
        prompts.update(_said(turns, _USER)[:1])
        row = {name: value for name, value in row.items() if not isinstance(value, list | dict) and name != "caption"}
        row |= {"image": names[0], "caption": answers[:1] or [""]}
        if columns is None:
            columns = choose_columns(file.path, list(row), [row], file.settings.without("caption_column"))
            yield columns._replace(captions=(key,))
        yield from records_of(columns, where, row)

    yield from notes
    if unusable:
        yield Note(f"passed over {counted(unusable, 'conversation')} about no image, or about several.")
    if later:
        yield Note(f"took each conversation's first answer, and passed over {counted(later, 'later one')}.")
    if len(prompts) > 1:
        usual = short_list((f"{prompt!r:.60}" for prompt, _ in prompts.most_common()), 2)
        yield Note(f"the answers are to {len(prompts):,} different prompts: {usual}. Check that all are captions.")


def _said(turns: list[dict[str, Any]], speakers: tuple[str, ...]) -> list[str]:
    texts = []
    for turn in turns:
        if str(turn.get("from") or turn.get("role")).lower() in speakers:
            content = turn.get("value", turn.get("content"))
            parts = content if isinstance(content, list) else [content]
            text = " ".join(str((part.get("text") if isinstance(part, dict) else part) or "") for part in parts)
            texts.append(text.replace("<image>", "").strip())
    return texts
