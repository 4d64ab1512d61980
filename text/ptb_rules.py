"""The lexer behind `ptb.tokenize`: the behaviour of Stanford's PTBTokenizer 3.4.1 as a table of patterns.

At each position the longest match wins, and the earlier rule on a tie. Where a pattern has a group, that group is
the token, and the rest is context that counts towards the length. A pattern that may scan far and then fail has a
bounded repeat, which keeps lexing linear.
"""

import re
import unicodedata
from collections.abc import Callable
from itertools import groupby


def _characters(*categories: str) -> str:
    """The body of a character class that holds these Unicode categories, up to the end of the second plane."""
    spans = []
    for inside, run in groupby(range(0x20000), lambda code: unicodedata.category(chr(code)).startswith(categories)):
        if inside:
            codes = list(run)
            spans.append(f"{chr(codes[0])}-{chr(codes[-1])}")
    return "".join(spans)


def _either(words: str) -> str:
    """Any of the words in any case, longest first."""
    return "(?i:" + "|".join(sorted(words.split(), key=len, reverse=True)) + ")"


def _capitalised(words: str) -> str:
    return "(?:" + "|".join(f"{word[0]}(?i:{word[1:]})" for word in words.split()) + ")"


# Java knows the marks of only some scripts and drops the others. We keep all but those that decorate emoji.
_MARK = (
    rf"(?![\ufe00-\ufe0f\u20d0-\u20ff])[{_characters('M')}\xad\u02c2-\u02c5\u02d2-\u02df\u02e5-\u02ff"
    r"\u0375\u0384\u0385\u03f6\u055a-\u055f\u06dd\u06de\u06e9\u06fd\u06fe\u070f]"
)
_NUMERALS = _characters("No", "Nl")
_ALPHA = rf"[^\W\d_{_NUMERALS}]"
_ALNUM = rf"[^\W_{_NUMERALS}]"
_ACCENT = rf"{_MARK}|&[aeiouAEIOU](?i:acute|grave|uml);"
_PART = rf"(?:{_ALPHA}|{_ACCENT})(?:{_ALNUM}++|{_ACCENT})*+"
_WORD = rf"{_PART}(?:[.!?]{_PART})*+"
_APOSTROPHE = r"(?:['\x92’]|&apos;)"
_ANY_APOSTROPHE = r"(?:['\x92’`\x91‘‛]|&apos;)"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = rf"[nN]{_ANY_APOSTROPHE}[tT]"
_ELIDED = rf"(?:[dDoOlL]{_ANY_APOSTROPHE}{_ALNUM}(?={_ALNUM}))?{_ALNUM}++"
_COMPOUND = rf"{_ELIDED}(?:[-_\u058a\u2010\u2011]{_ELIDED})*+"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z]){1,50}"
_HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]{{0,100}}+(?:-(?:{_ACRONYM}\.|[A-Za-z0-9\xad]++))++"
_FIRM = r"[A-Z]++(?:(?:(?i:&amp;)|[+&])[A-Z]++)++"
_SLASHED = r"[A-Za-z0-9]++(?:-[A-Za-z]++){0,2}"
_NAME = r"[A-Za-z][A-Za-z0-9_:.-]{0,100}+"
_ATTRIBUTE = rf"""{_NAME}(?: *+= *+(?:'[^']{{0,300}}+'|"[^"]{{0,300}}+"))?"""
_TAG = rf"<(?:[!?][A-Za-z-][^>]{{0,300}}+|{_NAME}(?: ++{_ATTRIBUTE}){{0,20}}+ *+/?|/{_NAME}) *+>"
_PATH = r'[^ "<>|()]{1,2000}[^ "<>|.!?(){},-]'
_HOST = (
    r'(?i:www\.)(?:[^ "<>|.!?(){},]{1,63}+\.){1,8}[a-zA-Z]{2,4}',
    r"""(?:[^ "`'<>|.!?(){}$,-_]{1,63}+\.){1,8}(?i:com|net|org|edu)""",
)
_EYE = r"[-^x=~<>']"
_GAP = r"[ \xa0]"

# These may end a sentence, and keep their full stop even before one more letter.
_CLOSING_ABBREVIATION = (
    _either(
        "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri ala ariz calif colo conn ct "
        "dak fla ga ind kan kans ky md mich minn mo mont neb nev okla penn tenn va vt wis wisc wyo inc co cos corp "
        r"ltd plc rt bancorp bhd assn univ intl sys tel est ext sq jr sr bros ed\.d ph\.d blvd rd esq bldg etc al seq"
    )
    + "|(?i:pp?t)[ye][sS]?|"
    + _capitalised("Az Ark Del Ill La Mass Miss Ore Pa Tex Wash")
)
_TITLE = "[mM][ft][gG]|" + _either(
    "mr mrs ms dr drs prof profs sen sens rep reps atty attys lt col gen messrs gov govs adm rev maj sgt cpl pvt capt "
    "st ste ave pres lieut hon brig cmdr comdr pfc spc supt supts det mt ft adj adv asst assoc ens insp mlle mme msgr "
    "sfc vs alex wm jos cie cf treas ph invt elec natl dept"
)
_SENTENCE_START = _capitalised(
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last Many More "
    r"Mr\. Ms\. Now Once One Other Our She Since So Some Such That The Their Then There These They This We What When "
    "While Yet You"
)
_SYMBOL = (
    r"[+%&~^|\\/=<>\xa1\xa5-\xa9\xac\xae-\xb9\xbf\xd7\xf7\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4"
    r"\u0600-\u0603\u0606-\u060c\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d\u07f6-\u07f8\u0964\u0965\u0e3f"
    r"\u0e4f\u1fbd\u2016\u2017\u2020-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044\u20a4\u2100-\u214f\u2155-\u215e"
    r"\u2190-\u2bff\u3001\u3002\u3012\u30fb\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65\uffe0\uffe1\uffe5\uffe6]"
)

_QUOTES = str.maketrans(
    dict.fromkeys("\x91‘‛‹", "`")
    | dict.fromkeys("\x92’›", "'")
    | dict.fromkeys("\x93“«", "``")
    | dict.fromkeys("\x94”»", "''")
)
_SPELLINGS = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"},
    **{"¢": "cents", "£": "#", "¤": "$", "\x80": "$", "₠": "$", "€": "$"},
    **{"&amp;": "&", "&lt;": "<", "&gt;": ">"},
}
# pycocoevalcap lists the brackets too, but in capitals, so they stay.
_PUNCTUATION = frozenset(["", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])


def _plain(token: str) -> str:
    return token.replace("\xad", "")


def _drop(token: str) -> str:
    return ""


def _quoted(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTES)


def _joined(token: str) -> str:
    return token.replace(" ", "\xa0").replace("(", "-lrb-").replace(")", "-rrb-")


def _unescaped(token: str) -> str:
    return token.lower().replace("&amp;", "&")


_TABLE: list[tuple[str, Callable[[str], str]]] = [
    (r"(?i:c\+\+|[cf]#)", str),
    (r"(?i:(can)not|(gon|wan)na|(got)ta|(lem|gim)me)", str),
    (r"(?i:('t)(?:is|was))", str),
    (_TAG, lambda tag: tag.replace(" ", "\xa0")),
    (r"(?i:&(?:md|mdash|ndash|quot|nbsp);)|\.{3,}|(?:\.[ \xa0]){2,4}\.|-{2,4}(?!-)", _drop),
    ("(?i:" + "|".join(map(re.escape, _SPELLINGS)) + ")", lambda token: _SPELLINGS[token.lower()]),
    (r"(?i:&(?:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]++);)", str),
    (rf"({_WORD}){_CLITIC}", _plain),
    (rf"([A-Za-z\xad]*[A-MO-Za-mo-z]\xad*+){_NOT}", _plain),
    (_WORD, _plain),
    # Words that keep their apostrophe.
    (rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|[2-9]0s|till?|cause)", str),
    (rf"(?i:[ldj]|dunkin|somethin|ol){_APOSTROPHE}", str),
    (rf"[A-HJ-XZn]{_ANY_APOSTROPHE}{_ALPHA}{{2,}}", str),
    (rf"{_ALPHA}++(?<=.[aeiouyAEIOUY]){_ANY_APOSTROPHE}[aeiouA-Z]{_ALPHA}*+", str),
    (rf"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o{_ANY_APOSTROPHE}o)", str),
    (rf"([yY]{_APOSTROPHE}){_ALPHA}", str),
    # Addresses.
    (rf"(?i:https?)://{_PATH}", str),
    *((rf"{host}(?:/{_PATH})?", str) for host in _HOST),
    (r'(?:<|&lt;)?[a-zA-Z0-9][^ "<>|()\xa0{}]{0,64}@(?:[^ "<>|(){}.\xa0]++\.)*[^ "<>|(){}.\xa0]++(?:>|&gt;)?', str),
    (rf"@[a-zA-Z_][a-zA-Z_0-9]*+|#(?:{_ALPHA}|{_ACCENT})++", str),
    (rf"({_CLITIC}|{_NOT})[^A-Za-z]", _quoted),
    # Numbers.
    (r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}", str),
    (r"[-+]?(?:\d*+(?:[.:,\xad\u066b\u066c]\d++)++|\d++)", _plain),
    (r"[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]++|[₀-₉]++)", str),
    (r"(?:\d{1,4}[- \xa0])?\d{1,4}(?:\\?/|⁄)\d{1,4}", _joined),
    (rf"(?i:-[rl][rcs]b-|c\.d\.s|pro-|anti-|s&(?:amp;)?(?:p-500|ls)|cap{_APOSTROPHE}n|c{_APOSTROPHE}est)", _unescaped),
    (rf"({_APOSTROPHE}[0-9][0-9]){_GAP}", str),
    (rf"{_SLASHED}(?:\\?/{_SLASHED}){{1,2}}", str),
    (r"[A-Z]*+\$", str),
    # Full stops that stay with their word.
    (rf"((?:{_CLOSING_ABBREVIATION})\.)..", str),
    (rf"([A-Za-z])\.{_GAP}++(?:{_SENTENCE_START}|{_TAG}){_GAP}", str),
    (rf"(?:{_ACRONYM}|{_TITLE}|[A-Za-z])\.", str),
    (r"(?i:(?:canada|sino|korean|eu|japan|non)-u\.s|u\.s\.-u\.(?:k|s\.s\.r))(?:\.|(?= ))", str),
    (rf"({_either('ca fig figs prop no nos art pp op')}\.){_GAP}?\d", str),
    *((rf"((?:{word})\.)[,;:、]", _plain) for word in (_WORD, _COMPOUND, _HYPHENATED)),
    (rf"({_FIRM}\.)[,;:、]", _unescaped),
    # Telephone numbers.
    (
        r"(?:\([0-9]{2,3}\)[ \xa0]?|\+{0,2}(?:[0-9]{2,4}[- \xa0])?[0-9]{2,4}[- \xa0])[0-9]{3,4}[- \xa0]?[0-9]{3,5}",
        _joined,
    ),
    (r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}", str),
    # Faces.
    (r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]", _joined),
    (rf"{_EYE}_{_EYE}|\({_EYE}[_.]?{_EYE}\)|\([\^x=~<>']-[\^x=~<>'`]\)", _joined),
    (_HYPHENATED, _plain),
    (_COMPOUND, str),
    (_FIRM, _unescaped),
    (r"(')[A-Za-z][^ \xa0]", _drop),
    (rf"{_CLITIC}|{_NOT}", _quoted),
    (r"''|&apos;|[`‘’‚‛“”\x91-\x94„‟‹›«»]{1,2}", _quoted),
    (rf"[?!]++|@++|#++|_++|\*++|(?:\\\*){{1,3}}|-{{5,}}|<<|>>|{_SYMBOL}", str),
]
_RULES = [(re.compile(pattern).match, spell) for pattern, spell in _TABLE]
# Most words need no contest between the rules.
_SIMPLE = re.compile(r"(?!(?i:cannot|gonna|wanna|gotta|lemme|gimme))[A-Za-z]++(?=,? )").match


def lex(text: str) -> list[str]:
    """Tokenizes text whose only white space is the space and the no-break space."""
    end, text = len(text), text + "  "
    tokens = []
    at = 0
    while at < end:
        token, at = ("", at + 1) if text[at] in " \xa0" else _longest(text, at)
        if token not in _PUNCTUATION:
            tokens.append(token.lower())
    return tokens


def _longest(text: str, at: int) -> tuple[str, int]:
    """The token that starts at `at`, and where it ends. A character that no rule takes is dropped."""
    if simple := _SIMPLE(text, at):
        return simple[0], simple.end()
    token, stop, reach = "", at + 1, at
    for rule, spell in _RULES:
        if (match := rule(text, at)) and match.end() > reach:
            group = match.lastindex or 0
            token, stop, reach = spell(match[group]), match.end(group), match.end()
    return token, stop
