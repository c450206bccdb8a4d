"""Comparing a request with the recorded one: what to ignore, the diff to show, and an ignore that would pass."""

import difflib
import json
import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from eventlog.apis.credentials import Credentials
from eventlog.apis.registry import RECORDED_APIS
from eventlog.errors import BadInput
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import RequestSettings
from eventlog.patterns import Pattern
from eventlog.replay.alignment import shared_length
from eventlog.replay.asked import spelt_out

# These say who asks, and not what. Agents put a new session id in them on every run.
METADATA = ("metadata", "client_metadata", "labels", "user", "safety_identifier", "prompt_cache_key")
DIFF_LINES_MAX = 60
_DIFF_WIDTH = 110
_SUGGESTIONS_MAX = 8
_WORD = r"[\w./-]+"  # Also an id, a date or a path.
_CONTEXT_PIECES = 4  # Each is a word or one other character.
_WORDS = re.compile(_WORD)
# Unlike an amount or a count, these change from run to run with no change to the program.
_TIME_OR_ID = re.compile(
    r"""
    \d+[-/:]\d+ | \d\.\d{3} | \d{5} | \d\ ?(ms|s|secs?|seconds|[ap]m)\b   # a date, a time or a duration
    | [a-z]\d+[a-z] | \d[a-z]+\d | /(tmp|var)/                              # a random name
    | (\b|_|(?-i:(?=[A-Z])))((uu)?ids?|pid|seed|nonce|trace|time(stamp)?|date|today|duration(_ms)?|took|elapsed|port)
      \W{1,5}(is\ )?\S*$                                                     # a value under such a name
    | \b((mon|tues|wednes|thurs|fri|satur|sun)day|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\ \d+)\S*$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_RECORD_AGAIN = "If the change is meant, record the run again."


class Wording(NamedTuple):
    """All that a request says, as texts."""

    settings: dict[str, str]  # By path, such as "tools.0.name".
    messages: list[tuple[str, str]]  # Each with a label, such as "user".

    @classmethod
    def of(cls, request: RequestSettings | None, messages: Iterable[ConversationMessage]) -> "Wording":
        settings: dict[str, str] = {}
        if request:
            left_out = (*METADATA, *RECORDED_APIS[request.api].delivery_settings)
            # An older recording may hold a credential that today's rule masks.
            for key, value in sorted(({"api": request.api} | Credentials().masked_fields(request.settings)).items()):
                settings |= {} if key in left_out else dict(by_path(key, value))
        return cls(settings, [pair for message in messages for pair in spelt_out(message)])

    def lines(self) -> list[str]:
        """Lines that fit a terminal, with what would be invisible or act on it spelt out."""
        keep_spaces: dict[str, Any] = {"expand_tabs": False, "replace_whitespace": False, "drop_whitespace": False}
        return [
            f"{_visible(label)}: {_visible(piece)}"
            for label, text in (*self.settings.items(), *self.messages)
            for line in text.split("\n")
            for piece in textwrap.wrap(line, _DIFF_WIDTH, **keep_spaces) or [""]
        ]


def check_ignores(ignores: str | Iterable[str]) -> list[str]:
    ignores = [ignores] if isinstance(ignores, str) else list(ignores)
    for ignore in ignores:
        try:
            Pattern(ignore)
        except BadInput as error:
            raise BadInput(f"an ignore is neither a setting's path nor a regular expression: {error}") from None
    return ignores


def ignoring(ignores: Sequence[str], sides: Sequence[Wording]) -> Sequence[Wording]:
    """Both sides without what is ignored. An ignore is a path if a side has that setting, and else a pattern."""
    for ignore in ignores:
        paths = {path for side in sides for path in side.settings if f"{path}.".startswith(f"{ignore}.")}
        if paths:
            sides = [
                side._replace(settings={k: v for k, v in side.settings.items() if k not in paths}) for side in sides
            ]
        else:
            sides = [_without_matches(Pattern(f"(?m){ignore}"), side) for side in sides]
    return sides


def _without_matches(pattern: Pattern, side: Wording) -> Wording:
    messages = [(pattern.sub("", label), pattern.sub("", text)) for label, text in side.messages]
    return Wording({path: pattern.sub("", text) for path, text in side.settings.items()}, messages)


def is_same_but_for_order(texts: set[str], *sides: Wording) -> bool:
    """Whether two requests differ only in that these texts have changed places."""
    spellings = {spelling for text in texts for spelling in (json.dumps(text)[1:-1], repr(text)[1:-1], text)}
    pattern = re.compile(f"({'|'.join(map(re.escape, sorted(spellings, key=len, reverse=True)))})")
    one, other = (pattern.split("\0".join(chain(*side.settings.items(), *side.messages))) for side in sides)
    return one[::2] == other[::2] and sorted(one[1::2]) == sorted(other[1::2])


def explained(recorded: Wording, asked: Wording) -> list[str]:
    """The diff of two requests, and what to do. Ignores are offered only where all that differs is times and ids."""
    lines = shortened(
        list(difflib.unified_diff(recorded.lines(), asked.lines(), "recorded", "asked", lineterm="", n=2))
    )
    lines.append(_RECORD_AGAIN)
    ignores = list(dict.fromkeys(_suggestions(recorded, asked)))
    is_noise = all(map(_is_time_or_id, _changes(recorded, asked)))
    if is_noise and len(ignores) <= _SUGGESTIONS_MAX and all(map(str.isprintable, ignores)):
        one, other = ignoring(ignores, (recorded, asked))
        if one == other:
            lines.append(f"This would pass with: {' '.join(f'--ignore {shlex.quote(each)}' for each in ignores)}")
    return lines


def shortened(lines: list[str]) -> list[str]:
    more = len(lines) - DIFF_LINES_MAX
    return lines[:DIFF_LINES_MAX] + [f"… {more:,} more lines"] * (more > 0)


def _changes(recorded: Wording, asked: Wording) -> Iterator[tuple[str, str]]:
    """Each stretch of words that differs, on both sides, with the words before it on its line."""
    paths = recorded.settings | asked.settings
    sides = [
        [*(f"{path}: {side.settings.get(path, '')}" for path in paths), *(text for _, text in side.messages)]
        for side in (recorded, asked)
    ]
    for one, other in zip(*("\n".join(side).split("\n") for side in sides), strict=False):
        a, b = (list(_WORDS.finditer(line)) if one != other else [] for line in (one, other))
        matcher = difflib.SequenceMatcher(None, [word[0] for word in a], [word[0] for word in b])
        for change, start, end, other_start, other_end in matcher.get_opcodes():
            if change != "equal":
                yield _around(one, a[start:end]), _around(other, b[other_start:other_end])


def _around(line: str, words: list[re.Match[str]]) -> str:
    """With the name before the words, and a unit or the rest of a time after them."""
    if not words:
        return ""
    before = re.search(r"[\w.]*\W{0,5}(is )?$", line[max(0, words[0].start() - 40) : words[0].start()])
    after = re.match(r"(:\d+| ?(ms|s|secs?|seconds|[AaPp][Mm])\b)?", line[words[-1].end() :])
    assert before and after
    return before[0] + line[words[0].start() : words[-1].end()] + after[0]


def _is_time_or_id(change: tuple[str, str]) -> bool:
    return all(map(_TIME_OR_ID.search, change))


def _suggestions(recorded: Wording, asked: Wording) -> Iterator[str]:
    paths = []
    for path in recorded.settings | asked.settings:
        one, other = recorded.settings.get(path, ""), asked.settings.get(path, "")
        if " " in one and " " in other and one.count("\n") == other.count("\n"):
            yield from _patterns(one, other)
        elif recorded.settings.get(path) != asked.settings.get(path):
            paths.append(path)
    for path in paths:  # Where a setting differs in several parts, name the whole of it.
        top = path.partition(".")[0]
        yield top if sum(each.startswith(f"{top}.") for each in paths) > 1 else path
    for (_, one), (_, other) in zip(recorded.messages, asked.messages, strict=False):
        yield from _patterns(one, other)


def _patterns(one: str, other: str) -> Iterator[str]:
    """For each line that differs, the words around the difference with a wildcard between them."""
    for lines in zip(one.split("\n"), other.split("\n"), strict=False):
        if lines[0] == lines[1]:
            continue
        a, b = (re.findall(f"{_WORD}|.", line) for line in lines)
        start = shared_length(a, b)
        end = len(a) - shared_length(a[start:][::-1], b[start:][::-1])
        before, after = _literal(a[:start][-_CONTEXT_PIECES:]), _literal(a[end:][:_CONTEXT_PIECES])
        if (
            before
            and len(a) == len(b)
            and all(x == y or (_is_word(x) and _is_word(y)) for x, y in zip(a, b, strict=True))
        ):
            yield from _word_patterns(a, b)
        elif any(map(_is_word, (*a[:start], *a[end:]))):
            yield f"{before or '^'}.*{after}"
        else:
            yield "|".join(dict.fromkeys(_literal([line]) for line in sorted(lines, key=len, reverse=True)))


def _word_patterns(a: list[str], b: list[str]) -> list[str]:
    """Words that differ with no equal word between them, as in a time of day, share a pattern."""
    patterns: list[str] = []
    same: list[str] = []
    for piece, other in zip(a, b, strict=True):
        if piece == other:
            same.append(piece)
            continue
        start = patterns.pop() if patterns and not any(map(_is_word, same)) else ""
        patterns.append(
            start + _literal(same if start else same[-_CONTEXT_PIECES:]).lstrip("" if start else " ") + _WORD
        )
        same = []
    return patterns


def _is_word(piece: str) -> bool:
    return bool(re.fullmatch(_WORD, piece))


def _literal(pieces: list[str]) -> str:
    """A pattern for this text with any numbers in it, since a date or a time will change again."""
    return re.sub(r"\d+", r"\\d+", re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", "".join(pieces)))


def by_path(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list) and value:
        for key, item in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
            yield from by_path(f"{path}.{key}", item)
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _visible(text: str) -> str:
    return text if text.isprintable() and text == text.rstrip() else repr(text)
