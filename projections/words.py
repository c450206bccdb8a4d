"""How search sees text: without case or accents, and in words even where a script has no spaces."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

RUNS_CACHED_MAX = 4096

# Thai, Lao, Myanmar, Khmer, Chinese, Japanese and Korean: each character stands as a word.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff"
    "\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_LETTER = f"[^\\W_{_UNSPACED}]"
_NOT_ASCII = re.compile("[^\0-\x7f][^\0-\x7f]*")  # Unlike `+`, this lets the engine skip ahead to a first one.
_ASCII = bytes(range(128))
_ACCENT = re.compile("[\u0300-\u036f]")
_TERM = re.compile(r'"([^"]*[^"\s][^"]*)"(?!\S)|\S+')
_HASH_LENGTH_MIN = 7
_HASH = re.compile(rf"(?=.*\d)(?=.*[a-f])[0-9a-f]{{{_HASH_LENGTH_MIN},64}}")  # Neither a number nor a word.
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def folded(text: str) -> str:
    return (text if text.isascii() else _NOT_ASCII.sub(lambda run: _fold(run[0]), text)).lower()


def indexed(text: str) -> str:
    """The text as the index takes it: every word of `folded`, set apart."""
    if text.isascii():
        return text
    # Mostly it is only arrows and rules in a tool's output, and any ASCII mark sets words apart as well.
    others = set(text.encode(errors="replace").translate(None, _ASCII).decode())
    if all(_spaced(character).isspace() for character in others):
        return text.encode("ascii", "replace").decode()
    return _NOT_ASCII.sub(lambda run: _spaced(run[0]), text)


def unfolded_offset(text: str, offset: int) -> int:
    """Where an offset in `folded(text)` lies in the text. Folding can drop characters, and add some."""
    if text.isascii():
        return offset
    return bisect_right(range(len(text) + 1), offset, key=lambda end: len(folded(text[:end]))) - 1


@lru_cache(RUNS_CACHED_MAX)
def _fold(run: str) -> str:
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", run).casefold()))
    return unicodedata.normalize("NFC", bare).translate(_STRAIGHT_QUOTES)


@lru_cache(RUNS_CACHED_MAX)
def _spaced(run: str) -> str:
    # SQLite takes any character newer than its tables, such as a recent emoji, for a letter.
    return re.sub(f"[{_UNSPACED}]", r" \g<0> ", re.sub(r"\W", " ", _fold(run)))


class Term(NamedTuple):
    """A word as it was typed, punctuation included, or a phrase in quotes."""

    pattern: re.Pattern[str]  # Finds it in folded text.
    phrase: str | None  # The FTS5 query for the texts that may hold it; None if it has no word in it.


def terms(query: str) -> list[Term]:
    """Whatever is typed is text to find: only double quotes around words and a star after one mean more."""
    return [_term(found[1] or found[0]) for found in _TERM.finditer(folded(query))]


def _term(text: str) -> Term:
    if _HASH.fullmatch(text):
        return _hash_term(text)
    is_prefix = bool(re.search(r"[^\W_]\*$", text))
    text = text.strip().removesuffix("*" if is_prefix else "")
    pattern = r"\s+".join(map(re.escape, text.split()))
    if re.match(_LETTER, text[0]):
        # Looking back from after the first character lets the regex engine skip ahead to it.
        pattern = f"{text[0]}(?<!{_LETTER}.){pattern[1:]}"
    if re.match(_LETTER, text[-1]):
        pattern += f"{_LETTER}*" if is_prefix else f"(?!{_LETTER})"
    words = " ".join(re.findall(r"[^\W_]+", indexed(text)))
    return Term(re.compile(pattern), f'"{words}"{"*" if is_prefix else ""}' if words else None)


def _hash_term(text: str) -> Term:
    """A commit's hash, which finds a shorter or a longer spelling of itself."""
    start, rest = text[:_HASH_LENGTH_MIN], text[_HASH_LENGTH_MIN:]
    ending = "".join(f"(?:{digit}" for digit in rest) + "[0-9a-f]*" + ")?" * len(rest)
    return Term(re.compile(f"{start[0]}(?<!{_LETTER}.){start[1:]}{ending}(?!{_LETTER})"), f'"{start}"*')


def spans(text: str, patterns: list[re.Pattern[str]]) -> Iterator[tuple[int, int]]:
    """The stretches of a short text that any pattern matches, in order and never overlapping."""
    plain, reached = folded(text), 0
    for start, end in sorted(found.span() for pattern in patterns for found in pattern.finditer(plain)):
        if end > reached:
            yield unfolded_offset(text, max(start, reached)), unfolded_offset(text, end)
            reached = end
