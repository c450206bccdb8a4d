"""An edit as the lines that it changed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, Literal, NamedTuple

from eventlog.changes.lines import Hunk, compared
from eventlog.web.run import arguments_of
from projections.tool_calls import ToolCall

# Comparing takes quadratic time, so beyond this a whole run of lines counts as changed.
WORDS_COMPARED_MAX = 2000

_OLD = re.compile(r"old(_?str(?:ing)?|_?text)", re.IGNORECASE)
_WORDS = re.compile(r"\w+|.", re.DOTALL)

Sign = Literal["-", "+", " "]


class Line(NamedTuple):
    sign: Sign
    pieces: list[tuple[str, bool]]  # Each with whether it is what differs from the other side.


class Edit(NamedTuple):
    arguments: tuple[str, ...]  # The names of those that the lines stand for.
    lines: list[Line]

    def start(self, characters: int) -> list[Line]:
        """Its lines, cut off after so many characters."""
        lines = []
        for sign, pieces in self.lines:
            if characters <= 0:
                break
            kept = []
            for text, differs in pieces:
                kept.append((text[: max(characters, 0)], differs))
                characters -= len(text)
            lines.append(Line(sign, kept))
            characters -= 1
        return lines


def edit_of(call: ToolCall) -> Edit | None:
    """The diff for a call that replaces some text with another, or that applies a patch."""
    named = arguments_of(call)
    for name, value in named.items() or [("", call.input)]:
        last = value[-1] if value and isinstance(value, list) else value  # As in ["apply_patch", PATCH].
        if isinstance(last, str) and last.startswith("*** Begin Patch"):
            return Edit((name,), [_patch_line(line) for line in last.rstrip("\n").split("\n")])
    if names := _old_and_new(named):
        return Edit(names, list(_lines(*(named[name] for name in names))))
    edits = named.get("edits")
    if not isinstance(edits, list) or not edits or not all(_old_and_new(edit) for edit in edits):
        return None
    lines = []
    for edit in edits:
        names = _old_and_new(edit)
        options = ", ".join(f"{name}: {value}" for name, value in edit.items() if name not in names)
        lines += [Line(" ", [(f"@@ {options}".strip(), False)]), *_lines(*(edit[name] for name in names))]
    return Edit(("edits",), lines)


def lines_of(hunks: Iterable[Hunk]) -> list[Line]:
    """Each hunk comes under the number of its first line, if that is known."""
    lines = []
    for hunk in hunks:
        heading = "@@" if hunk.new_start is None else f"@@ line {hunk.new_start + 1:,}"
        lines += [_patch_line(line.removesuffix("\n").removesuffix("\r")) for line in (heading, *hunk.lines)]
    return lines


def _old_and_new(named: Any) -> tuple[str, ...]:
    for name in filter(_OLD.fullmatch, named if isinstance(named, dict) else ()):
        names = (name, f"new{name[3:]}")
        if all(isinstance(named.get(each), str) for each in names):
            return names
    return ()


def _patch_line(line: str) -> Line:
    sign: Sign = "+" if line.startswith("+") else "-" if line.startswith("-") else " "
    text = line.removeprefix(sign)
    body = text if sign == " " else text.rstrip()
    return Line(sign, [(body, False), (text[len(body) :], True)])


def _lines(old: str, new: str) -> Iterator[Line]:
    before, after = (text.split("\n") if text else [] for text in (old, new))
    for is_same, group in groupby(compared(before, after).lines, lambda line: line[0] == " "):
        hunk = Hunk(list(group))
        removed, added = hunk.old, hunk.new
        if is_same:
            yield from (Line(" ", [(line, False)]) for line in removed)
            continue
        words = _compared_words(_WORDS.findall("\n".join(removed)), _WORDS.findall("\n".join(added)))
        # Lines with no counterpart are wholly new, so nothing in them needs marking.
        is_rewrite = bool(removed and added)
        yield from _split("-", [("".join(a), is_rewrite and not same) for same, a, _ in words]) if removed else ()
        yield from _split("+", [("".join(b), is_rewrite and not same) for same, _, b in words]) if added else ()


def _compared_words(a: Sequence[str], b: Sequence[str]) -> list[tuple[bool, Sequence[str], Sequence[str]]]:
    if len(a) + len(b) > WORDS_COMPARED_MAX:
        return [(False, a, b)]
    changes = SequenceMatcher(None, a, b).get_opcodes()
    return [(tag == "equal", a[a1:a2], b[b1:b2]) for tag, a1, a2, b1, b2 in changes]


def _split(sign: Sign, pieces: list[tuple[str, bool]]) -> list[Line]:
    lines = [Line(sign, [])]
    for text, differs in pieces:
        first, *rest = text.split("\n")
        lines[-1].pieces.append((first, differs))
        lines += [Line(sign, [(each, differs)]) for each in rest]
    return lines
