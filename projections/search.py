"""Full-text search. The index finds the events that may match, and each is then checked against its own text."""

import json
import re
from collections.abc import Callable, Container, Iterator, Sequence
from functools import lru_cache, partial
from heapq import merge
from itertools import islice
from sqlite3 import Connection
from typing import Any, NamedTuple, Protocol

from projections.copies import IS_SHOWN
from projections.events import Event
from projections.filters import Filters
from projections.projection import Projection
from projections.sessions import OF_A_MESSAGE
from projections.words import Term, folded, indexed, spans, terms, unfolded_offset

KINDS = ("prompt", "answer", "thinking", "tool_input", "tool_output", "system", "title")
SNIPPET_BEFORE_MAX = 40
SNIPPET_AFTER_MAX = 120

# Contentless, so that no text is stored twice. A row's rowid is its event's position.
# Merging segments 16 at a time rather than 4 rewrites each term half as often in a large log.
# With `crisismerge` well above that, it merges a little at a time, and so needs little memory.
# `hashsize` is the bytes of terms that wait in memory, so that one batch of an import makes one segment.
_SCHEMA = """
CREATE VIRTUAL TABLE search USING fts5(words, content = '', tokenize = 'unicode61 remove_diacritics 2');
INSERT INTO search (search, rank) VALUES ('automerge', 16);
INSERT INTO search (search, rank) VALUES ('crisismerge', 64);
INSERT INTO search (search, rank) VALUES ('hashsize', 8388608);
"""
_MASK = "[REDACTED]"
_HIDDEN_MASK = "".join(chr(0xFDD0 + offset) for offset in range(len(_MASK)))  # Unicode keeps these out of all text.
_TYPES = ("message", "spill")
_parse = json.JSONDecoder(strict=False).decode
_DATA_URL = re.compile(r";base64,[A-Za-z0-9+/=]+")
_UNREADABLE = re.compile("[\0\ud800-\udfff]")


class Hit(NamedTuple):
    session_id: str
    position: int
    kind: str
    tool: str | None
    occurred_at: str | None
    snippet: str  # One line.
    matches: tuple[tuple[int, int], ...]  # Where each match starts and ends in the snippet.


class Pattern(Protocol):
    def search(self, text: str, /) -> Any:
        """The first match, as `re` gives it."""


class _Passage(NamedTuple):
    kind: str
    text: str
    tool: str | None = None
    tool_use_id: str | None = None


def _passages(event_type: str, form: dict[str, Any]) -> Iterator[_Passage]:
    if event_type == "spill":
        yield _Passage("tool_output", _as_read(form["text"]))
        return
    speaker = {"user": "prompt", "assistant": "answer", "tool": "tool_output"}.get(form["role"], "system")
    if texts := [block["text"] for block in form["blocks"] if block["type"] == "text"]:
        yield _Passage("system" if form.get("injected") else speaker, _without_images("\n".join(texts)))
    for block in form["blocks"]:
        if block["type"] == "thinking":
            yield _Passage("thinking", block["thinking"])
        elif block["type"] == "tool_use":
            yield _Passage("tool_input", _as_read(block["input"]), block["name"])
        elif block["type"] == "tool_result":
            yield _Passage("tool_output", _as_read(block["output"]), block["tool_name"], block["tool_use_id"])


def _as_read(text: str) -> str:
    """JSON with its escapes undone, or else the `n` of a line break would join the next word."""
    if text.startswith(("{", "[", '"')) and "\\" in text and _is_json(text):
        # With its bare quotes escaped too, all of it is the inside of one JSON string.
        inside = text.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
        plain = _parse(f'"{inside}"')
        text = _UNREADABLE.sub("\ufffd", plain) if "\\u" in text else plain
    return _without_images(text)


def _is_json(text: str) -> bool:
    try:
        _parse(text)
    except (ValueError, RecursionError):
        return False
    return True


def _without_images(text: str) -> str:
    return _DATA_URL.sub(";base64,", text) if ";base64," in text else text


def _fold(db: Connection, events: Sequence[Event]) -> None:
    db.executemany("INSERT INTO search (rowid, words) VALUES (?, ?)", _rows(events))


def _rows(events: Sequence[Event]) -> Iterator[tuple[int, str]]:
    for event in events:
        passages = _passages(event.type, event.form) if event.type in _TYPES else ()
        if words := "\n".join([indexed(passage.text) for passage in passages]):
            yield event.position, words


def replace(db: Connection, old: Event, new: Event) -> None:
    """Index an event afresh. Its old words are no longer found, but stay in the file until `forget_replaced`."""
    db.executemany("INSERT INTO search (search, rowid, words) VALUES ('delete', ?, ?)", _rows([old]))
    _fold(db, [new])


def forget_replaced(db: Connection) -> None:
    """Rewrite the index from the words that it still finds."""
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'search_data'").fetchone():
        db.execute("INSERT INTO search (search) VALUES ('optimize')")


SEARCH = Projection("search", 2, _SCHEMA, _fold, deferred=True)


# From a text to a line around what was looked for, with where each match is in that line. None if it is not there.
_Excerpt = tuple[str, tuple[tuple[int, int], ...]]
_Finder = Callable[[str], _Excerpt | None]


def search(
    db: Connection,
    query: str | Pattern,
    filters: Filters,
    limit: int | None = None,
    kinds: Sequence[str] = (),
    within: Container[str] | None = None,
) -> list[Hit]:
    """The passages that hold every word of a text, or match a pattern, newest first. Any text is a valid query.

    `within` narrows the search to some sessions.
    """
    find: _Finder
    if isinstance(query, str):
        if not (wanted := _terms(query)):
            return []
        find, phrases = partial(_find_words, wanted), " ".join(term.phrase for term in wanted if term.phrase)
    else:
        find, phrases = partial(_find_pattern, query), ""
    titles = _title_hits(db, find, filters) if "title" in (kinds or KINDS) else []
    passages = _hits(db, find, phrases, filters, kinds or KINDS) if set(kinds) != {"title"} else ()
    hits = merge(passages, titles, key=lambda hit: hit.occurred_at or "", reverse=True)
    return list(islice((hit for hit in hits if within is None or hit.session_id in within), limit))


def has_every_word(text: str, query: str) -> bool:
    return all(term.pattern.search(folded(text)) for term in _terms(query))


@lru_cache(1)
def _terms(query: str) -> list[Term]:
    return terms(_UNREADABLE.sub("\ufffd", query))  # As `data` shows them.


def _title_hits(db: Connection, find: _Finder, filters: Filters) -> list[Hit]:
    """A title that is only the start of the first prompt is left out, since the prompt is found itself."""
    sql = f"""
        SELECT session_id, (SELECT position FROM events WHERE session_id = sessions.session_id AND version = 1),
            'title', NULL, started_at, title, iif(instr(title, '{_MASK}'), EXISTS (
                SELECT 1 FROM events JOIN erased_events USING (position) WHERE session_id = sessions.session_id
            ), 0)
        FROM session_facts AS sessions WHERE title_rank >= {OF_A_MESSAGE} AND {filters.where("session_id")}
        ORDER BY started_at DESC
    """
    rows = db.execute(sql, filters.parameters)
    return [Hit._make((*row, *excerpt)) for *row, title, is_erased in rows if (excerpt := _in(title, find, is_erased))]


def _in(text: str, find: _Finder, is_erased: bool) -> _Excerpt | None:
    """Our masks are not what anybody wrote, so nothing matches them."""
    if not is_erased:
        return find(text)
    excerpt = find(text.replace(_MASK, _HIDDEN_MASK)) if text.replace(_MASK, "").strip() else None
    return excerpt and (excerpt[0].translate(str.maketrans(_HIDDEN_MASK, _MASK)), excerpt[1])


def _hits(db: Connection, find: _Finder, phrases: str, filters: Filters, kinds: Sequence[str]) -> Iterator[Hit]:
    found: set[tuple[int, str]] = set()
    sql = "SELECT type, data, position IN (SELECT position FROM erased_events) FROM events WHERE position = ?"
    for position, session_id, occurred_at, text_position, spilled_by in _candidates(db, phrases, filters):
        event_type, data, is_erased = db.execute(sql, (text_position,)).fetchone()
        if event_type == "spill" and (position, "tool_output") in found:  # Its preview matched already.
            continue
        for passage in _passages(event_type, json.loads(data)):
            if passage.kind in kinds and (excerpt := _in(passage.text, find, is_erased)):
                found.add((position, passage.kind))
                tool = passage.tool or spilled_by or _tool_called(db, session_id, passage.tool_use_id, position)
                yield Hit(session_id, position, passage.kind, tool or None, occurred_at, *excerpt)


def _tool_called(db: Connection, session_id: str, tool_use_id: str | None, result_position: int) -> str | None:
    sql = "SELECT name FROM tool_pairings WHERE session_id = ? AND tool_use_id = ? AND result_position = ?"
    return next((name for (name,) in db.execute(sql, (session_id, tool_use_id, result_position))), None)


def _candidates(db: Connection, phrases: str, filters: Filters) -> list[Any]:
    """The events to read. A spilled output is shown as the tool result that it belongs to."""
    # The index holds only words, so a pattern, or a query of nothing but punctuation, has to read the events.
    chosen = "position IN (SELECT rowid FROM search(:phrases))" if phrases else f"type IN {_TYPES}"
    sql = f"""
        WITH spilled AS MATERIALIZED (
            SELECT spills.position, min(result_position) AS result_position, session_id AS caller, answered_at,
                tool_pairings.name AS tool
            FROM tool_pairings JOIN spills ON spills.name = spill
            WHERE EXISTS (SELECT 1 FROM spills) AND NOT inherited GROUP BY 1
        )
        SELECT coalesce(result_position, position) AS shown, coalesce(caller, session_id) AS session,
            coalesce(answered_at, occurred_at) AS time, position, tool
        FROM events LEFT JOIN spilled USING (position)
        WHERE {chosen} AND {IS_SHOWN} AND {filters.where("session", "time", "shown")}
        ORDER BY time DESC, shown DESC, type
    """
    return db.execute(sql, filters.parameters | {"phrases": phrases}).fetchall()


def _find_words(wanted: list[Term], text: str) -> _Excerpt | None:
    """The text around the terms, where they stand together if they do. None unless it holds them all."""
    plain = folded(text)
    firsts = [found for term in wanted if (found := term.pattern.search(plain))]
    if len(firsts) < len(wanted):
        return None
    best = re.search(r"\s*".join(term.pattern.pattern for term in wanted), plain) or firsts[0]
    snippet = _around(text, *(unfolded_offset(text, offset) for offset in best.span()))
    return snippet, tuple(spans(snippet, [term.pattern for term in wanted]))


def _find_pattern(pattern: Pattern, text: str) -> _Excerpt | None:
    if not (found := pattern.search(text)):
        return None
    start, end = found.start(), min(found.end(), found.start() + SNIPPET_AFTER_MAX)
    snippet, matched = _around(text, start, end), " ".join(text[start:end].split())
    offset = snippet.find(matched, max(0, len(_around(text[:start], start, start)) - 1))
    return snippet, ((offset, offset + len(matched)),) if matched else ()


def _around(text: str, start: int, end: int) -> str:
    first, last = max(0, start - SNIPPET_BEFORE_MAX), end + SNIPPET_AFTER_MAX
    return f"{'…' * (first > 0)}{' '.join(text[first:last].split())}{'…' * (last < len(text))}"
