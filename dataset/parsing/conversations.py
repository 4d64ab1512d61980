"""One rule for a conversation in any trainer's spelling.

A conversation is a list of turns, under whatever key: objects that say who speaks. The caption is the assistant's first
answer. The image is the one that the record names or, failing that, the one that the other turns show.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...core.errors import short_list
from ..entries import Note, counted
from .cells import Row, names_an_image, plain

ANSWER = "(answer)"
SPEAKER_KEYS = ("role", "from", "speaker")
_ASSISTANT = ("assistant", "gpt", "model", "bot")
_USER = ("user", "human")
_TEXT_KEYS = ("content", "value", "text", "parts")
_IMAGE_TAG = re.compile(r"<img>([^<]*)</img>")
_PLACEHOLDER = re.compile(r"<\|?image(?:_\w{1,12})?\|?>")

Turn = tuple[str, Any]  # who speaks, and what


class Conversations:
    """Turns conversations into ordinary rows, and counts what that leaves out."""

    def __init__(self, caption_flag: str | None) -> None:
        self._caption_flag = caption_flag
        self._prompts: Counter[str] = Counter()
        self._later_answers = 0
        self.passed_over = 0  # about no image, or about several

    def simplify(self, row: Row) -> Row:
        """The row with its answer and its image in place of its turns. Any other row is returned as it is."""
        lists = {key: turns for key, value in row.items() if isinstance(value, list) and (turns := _turns(value))}
        if not lists:
            return row
        # A record of preferences also has an answer that is not to be learnt.
        turns = [turn for key, listed in lists.items() if "rejected" not in key for turn in listed]
        answers = [_text(content) for speaker, content in turns if speaker in _ASSISTANT]
        self._later_answers += len(answers[1:])
        self._prompts.update([_text(content) for speaker, content in turns if speaker in _USER][:1])
        simple = {key: value for key, value in row.items() if key not in lists}
        shown = [name for speaker, content in turns if speaker not in _ASSISTANT for name in _images(content)]
        if image := row.get("image") or row.get("images") or list(dict.fromkeys(shown)):
            simple["image"] = image
        simple[self._caption_flag if self._caption_flag in lists else ANSWER] = answers[0] if answers else ""
        return simple

    def notes(self) -> Iterator[Note]:
        if self.passed_over:
            yield Note(f"passed over {counted(self.passed_over, 'conversation')} about no image, or about several.")
        if self._later_answers:
            later = counted(self._later_answers, "later one")
            yield Note(f"took each conversation's first answer, and passed over {later}.")
        if len(self._prompts) > 1:
            usual = short_list((f"{prompt!r:.60}" for prompt, _ in self._prompts.most_common()), 2)
            yield Note(f"the answers are to {len(self._prompts):,} different prompts: {usual}.")


def _turns(items: list[Any]) -> list[Turn]:
    """Nothing, unless a user or an assistant speaks in the list."""
    turns = []
    for item in items:
        if not isinstance(item, dict):
            return []
        speaker_key = next((key for key in SPEAKER_KEYS if isinstance(item.get(key), str)), None)
        if speaker_key:
            turns.append((plain(item[speaker_key]), item))
        else:  # the speakers may be the keys: {"user": ..., "assistant": ...}
            turns += [(key, content) for key, content in item.items() if key in _USER + _ASSISTANT]
    speakers = {speaker for speaker, _ in turns}
    has_roles = any(key in items[0] for key in SPEAKER_KEYS) if items else False
    return turns if speakers.intersection(_ASSISTANT) or (has_roles and speakers.intersection(_USER)) else []


def _text(content: Any) -> str:
    if isinstance(content, list):
        return " ".join(filter(None, map(_text, content)))
    if isinstance(content, dict):
        is_text = content.get("type") is None or "text" in str(content["type"]) or content["type"] == "message"
        return _text([content.get(key) for key in _TEXT_KEYS]) if is_text else ""
    return _PLACEHOLDER.sub("", _IMAGE_TAG.sub("", content)).strip() if isinstance(content, str) else ""


def _images(content: Any, key: str = "") -> list[str]:
    """Every name or address in a turn, however deep it lies, and those between Qwen-VL's tags."""
    if isinstance(content, list):
        return [name for item in content for name in _images(item, key)]
    if isinstance(content, dict):
        is_image = "image" in str(content.get("type"))
        return [name for key, value in content.items() for name in _images(value, "url" if is_image else key)]
    if not isinstance(content, str):
        return []
    if key in ("", *_TEXT_KEYS):
        return _IMAGE_TAG.findall(content)
    is_address = "://" in content or content.startswith("data:image/")
    return [content] if is_address or names_an_image(content) else []
