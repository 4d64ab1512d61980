"""The words that tutorials and tokenizers put around a caption: startseq, <start>, </s>, [CLS], <|endoftext|>."""

import re

_START = r"<(?:start|s|bos|sos)>|\[(?:cls|start|bos|sos)\]|<\|(?:startoftext|endoftext|begin_of_text)\|>"
_END = r"<(?:end|/s|eos|pad|end_of_utterance)>|\[(?:sep|end|eos|pad)\]|<\|(?:endoftext|im_end|eot_id|end)\|>"
_UNIT = r"[_-]?(?:of[_-]?)?(?:seq|sen|sentence|token|caption)"
_LEADING = re.compile(rf"(?i)\s*({_START}|start{_UNIT}\b)\s*")
_TRAILING = re.compile(rf"(?i)({_END}|\bend{_UNIT})[\s.]{{0,4}}$")
_LONGEST_MARKER = 30
# These are words too (an SOS flag, a Canon EOS), so they count only as a pair, and only if the first caption has one.
_PAIRED = re.compile(r"(?s)(start|START|[sb]os|[SB]OS) (.*) (end|END|eos|EOS)[\s.]{0,4}")
_PAIRS = {("start", "end"), ("sos", "eos"), ("bos", "eos")}


class MarkerRemover:
    """Takes markers off both ends of captions, and remembers which it found."""

    def __init__(self) -> None:
        self.count = 0  # of captions that had any
        self._found: dict[str, None] = {}
        self._first_was_paired: bool | None = None

    def remove(self, caption: str) -> str:
        if self._first_was_paired is False and not _LEADING.match(caption) and not _may_end_in_marker(caption):
            return caption
        markers = []
        while match := _LEADING.match(caption):
            markers.append(match[1])
            caption = caption[match.end() :]
        while match := _TRAILING.search(caption, max(len(caption) - _LONGEST_MARKER, 0)):
            markers.append(match[1])
            caption = caption[: match.start()].rstrip()
        match = _PAIRED.fullmatch(caption)
        is_paired = match is not None and (match[1].lower(), match[3].lower()) in _PAIRS
        if self._first_was_paired is None:
            self._first_was_paired = is_paired
        if match and is_paired and self._first_was_paired:
            markers += [match[1], match[3]]
            caption = match[2].strip()
        if markers:
            self.count += 1
            self._found |= dict.fromkeys(markers)
        return caption

    def summary(self) -> str:
        captions = "1 caption" if self.count == 1 else f"{self.count:,} captions"
        return f"removed the markers {', '.join(list(self._found)[:5])} from {captions}"


def _may_end_in_marker(caption: str) -> bool:
    """Much faster than the pattern, which matters for a million captions."""
    tail = caption[-_LONGEST_MARKER:].lower()
    return "end" in tail or ">" in tail or "]" in tail
