"""Turning the entries of one mirrored transcript into events, each only as far as the log lacks it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import attrs

from eventlog.formats.base import Draft
from eventlog.formats.claude_code.transcript import ClaudeCode
from eventlog.ingest.matching import Fingerprint
from eventlog.ingest.parsing import Part, parse_record, to_part
from eventlog.model.fields import Record, objects, text_at
from eventlog.model.jsontext import dump_json
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import OtherRecord, Payload, Repeat, Retraction, SessionDetails, Title, UsageReport
from eventlog.store.rows import StoredEvent, check_size, seal
from eventlog.store.sources import Generation
from eventlog.store.store import Store

# The types of event that would be counted twice, or act twice, if a file and its mirror both gave them.
_SAID_ONCE = ("message", "usage", "error", "compaction")


class StoredEntry(NamedTuple):
    entry: Record
    raw: bytes
    stored: StoredEvent

    @property
    def uuid(self) -> str | None:
        return text_at(self.entry, "uuid")


def entries_after(store: Store, generation: Generation, known: int) -> Iterator[StoredEntry]:
    """The entries of a mirrored transcript, but for the first `known`."""
    for number in count(known + 1):
        stored = store.find(generation.event_id(number))
        if stored is None or (raw := stored.record) is None:
            return
        yield StoredEntry(json.loads(raw), raw, stored)


class MirrorWriter:
    """Remembers what the parser needs of earlier lines, so that an append costs the same however long they run."""

    def __init__(self, store: Store, session_id: str, generation: Generation) -> None:
        self.generation = generation
        self._store = store
        self._parser = _Entries(session_id, store)
        self._digests: list[bytes] = []  # Of each record.
        self._places: dict[bytes, int] = {}  # In `_digests`, of the records that have a uuid.
        self._redacted_uuids: set[str | None] = set()
        self._holdings: dict[str, _Holdings] = {}  # By session.

    def catch_up(self) -> None:
        """Take in what others have written."""
        for each in entries_after(self._store, self.generation, len(self._digests)):
            self._parse(each.entry, each.raw, _digest(each.entry))
            if each.uuid and each.stored.is_masked:
                self._redacted_uuids.add(each.uuid)
        for session_id in {self._parser.session_id, *self._holdings}:
            self._holdings_of(session_id).catch_up()

    def write(self, entries: Sequence[Record]) -> None:
        """Inside a transaction, and after `catch_up` in it."""
        lines = [_line(entry) for entry in objects(list(entries))]
        entries = [json.loads(line) for line in lines]  # As they will be read back.
        digests = [_digest(entry) for entry in entries]
        if self._is_retry(digests):
            return
        for entry, line, digest in zip(entries, lines, digests, strict=True):
            if digest not in self._places and text_at(entry, "uuid") not in self._redacted_uuids:
                self._insert(self._parse(entry, line, digest), line)

    def _is_retry(self, digests: list[bytes]) -> bool:
        """An entry with no uuid may rightly come twice. Only its neighbours can tell that it is the same one."""
        starts = (self._places[digest] - index for index, digest in enumerate(digests) if digest in self._places)
        start = next(starts, -1)
        return start >= 0 and self._digests[start : start + len(digests)] == digests

    def _parse(self, entry: Record, line: bytes, digest: bytes) -> list[Part]:
        if text_at(entry, "uuid"):
            self._places[digest] = len(self._digests)
        self._digests.append(digest)
        self._parser.warnings.clear()
        return parse_record(self._parser, line, len(self._digests))

    def _insert(self, parts: list[Part], line: bytes) -> None:
        new = [each for part in parts for each in self._as_new(part)]
        events = []
        for number, part in enumerate(new or [to_part(Draft(OtherRecord("known")), self._parser.session_id)]):
            event_id, record = self.generation.event_id(len(self._digests), number), None if number else line
            events.append(seal(part.session_id, event_id, part.type, part.data, part.draft.occurred_at, record))
        self._store.insert(events)

    def _as_new(self, part: Part) -> Iterator[Part]:
        """What is left to say of a part, given what its session holds."""
        payload, holdings = part.draft.payload, self._holdings_of(part.session_id)
        if isinstance(payload, Retraction):
            yield _changed(part, attrs.evolve(payload, event_ids=holdings.event_ids(payload.event_ids)))
        elif (held := holdings.find(part)) is None:
            yield part
        elif held in holdings.retracted:
            yield _changed(part, Repeat((held,)))

    def _holdings_of(self, session_id: str) -> "_Holdings":
        if session_id not in self._holdings:
            self._holdings[session_id] = _Holdings(self._store, session_id, self.generation)
            self._holdings[session_id].catch_up()
        return self._holdings[session_id]


class _Holdings:
    """What a session holds from elsewhere: from the transcript's file, or from before it was deleted."""

    def __init__(self, store: Store, session_id: str, own: Generation) -> None:
        self.retracted: set[str] = set()
        self._store, self._session_id, self._own = store, session_id, own
        self._by_shape: dict[bytes, str] = {}
        self._position = 0

    def catch_up(self) -> None:
        for event in self._store.read(self._position, self._session_id):
            self._position = event.position
            if event.type == "retraction":
                self.retracted.update(json.loads(event.data)["event_ids"])
            elif event.type == "repeat":
                self.retracted.difference_update(json.loads(event.data)["event_ids"])
            elif event.type in _SAID_ONCE and not self._own.holds(event.event_id):
                fingerprint = Fingerprint.of(event.type, event.data, event.occurred_at)
                if fingerprint.is_unique:
                    self._by_shape.setdefault(fingerprint.shape, event.event_id)

    def find(self, part: Part) -> str | None:
        """The event that already says this. Its ids and time tell, so a redacted one is found too."""
        if not self._by_shape or part.type not in _SAID_ONCE:
            return None
        return self._by_shape.get(Fingerprint.of(part.type, part.data, part.draft.occurred_at).shape)

    def event_ids(self, message_ids: Sequence[str]) -> tuple[str, ...]:
        sql = """
            SELECT event_id FROM events WHERE session_id = ? AND type = 'message'
            AND data ->> 'message_id' IN (SELECT value FROM json_each(?)) ORDER BY version
        """
        return tuple(row[0] for row in self._store.fetch(sql, (self._session_id, json.dumps(message_ids))))


class _Entries(ClaudeCode):
    """The lines of a transcript, with what the SDK adds to them."""

    def __init__(self, session_id: str, store: Store) -> None:
        super().__init__(session_id, Path())
        self._store = store
        self._forked_from: str | None = None

    def parse(self, record: Record) -> list[Draft]:
        drafts = super().parse(record)
        if record.get("type") == "agent_metadata" and (description := text_at(record, "description")):
            drafts.append(Draft(Title(description, generated=True)))
        # The SDK forks by copying lines under new uuids. Their tokens stay with the original, if the log has it.
        if (original := text_at(record, "forkedFrom", "sessionId")) and self._store.version(original):
            drafts = [_inherited(draft) for draft in drafts]
            if self._forked_from is None:
                self._forked_from = original
                drafts.append(Draft(SessionDetails(forked_from=original)))
        return drafts


def _inherited(draft: Draft) -> Draft:
    if isinstance(draft.payload, ConversationMessage | UsageReport):
        return draft._replace(payload=attrs.evolve(draft.payload, inherited=True))
    return draft


def _changed(part: Part, payload: Payload) -> Part:
    return to_part(part.draft._replace(payload=payload), part.session_id)


def _line(entry: Record) -> bytes:
    """The bytes that Claude Code writes to its file, so that an import can see that it has nothing to add."""
    line = f"{dump_json(entry)}\n".encode(errors="backslashreplace")  # Half an emoji becomes its JSON escape.
    check_size(line.decode())
    return line


def _digest(entry: Record) -> bytes:
    return hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).digest()[:16]
