"""Masking redacted content again when a transcript brings it back.

The log does not know what was redacted. But where a transcript repeats a redacted event or record, comparing the two
shows what each mask hides. That text is remembered only for as long as that transcript is being read.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from eventlog.ingest.matching import compare_data, logged_events
from eventlog.ingest.reading import ParsedRecord, Part
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.masking import (
    INVISIBLE,
    SECRET_LENGTH_MIN,
    Masker,
    blank_data,
    blank_record,
    blank_within,
    blanked_objects,
    quoted_by_copies,
    strings_in,
    structural_values,
    unmask,
)
from eventlog.model.messages import ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import MASK, SessionDetails, Title
from eventlog.store.store import Store

# A shorter message id may be only a counter, which other sessions use too.
_UNIQUE_ID_LENGTH_MIN = 16
# A fork may leave some of its parent's messages out. This many are tried for each of its own.
_SKIPPED_BY_A_FORK_MAX = 50


class Remasker:
    """Learns what was redacted from one transcript, and masks it in the records and events that are to be stored."""

    def __init__(self, store: Store, layout: str) -> None:
        self._store, self._layout = store, layout
        self._secrets: set[str] = set()  # Masked wherever they occur.
        self._keep: set[str] = set()
        # Of messages that were masked whole. These are no secrets, so a new message may use the same words.
        self._blanked: set[str] = set()  # Their `data`.
        self._quotes: set[str] = set()  # The texts and call ids by which other records repeat them.
        self._texts: set[str] = set()  # Every string in them.
        self._names: set[tuple[str, ...]] = set()  # Their names within a document.
        self._parents_messages: list[Event] = []  # In a fork: those that it may yet turn out to have copied.

    @property
    def has_learnt(self) -> bool:
        return bool(self._secrets or self._blanked or self._names)

    def learn_event(self, masked_data: str, part: Part) -> bool:
        """Learn from a redacted event and the part that may be its original. Returns whether it is."""
        found = compare_data(masked_data, part.data)
        if not found.fits or not (found.secrets or found.whole_texts):
            return found.fits
        self._keep.update(structural_values(part.data))
        if blank_data(masked_data) != masked_data or found.secrets:
            self._add_secrets(found.secrets + found.whole_texts)
        else:
            self._blanked.add(part.data)
            self._quotes |= quoted_by_copies(part.data)
            self._texts.update(each for text in found.whole_texts for each in (text.strip(), *strings_in(text)))
        return True

    def learn_record(self, masked: bytes, raw: bytes, *, is_same_record: bool = False) -> bool:
        """Learn from a logged record and one that may be its original. Returns whether it is.

        With `is_same_record`, learn from the parts that are alike even if other parts have changed.
        """
        if self._layout == "document":
            self._names |= blanked_objects(masked)
        if (found := unmask(masked, raw)).fits or is_same_record:
            self._add_secrets(found.secrets)
        return found.fits

    def learn_copies(self, record: ParsedRecord) -> None:
        """Learn from what the record copies from other sessions, as a resumed or forked session does."""
        for part in record.parts:
            if isinstance(details := part.draft.payload, SessionDetails) and details.forked_from:
                events = logged_events(self._store, [details.forked_from])
                self._parents_messages = [event for event in events if event.type == "message"]
        for part in record.parts:
            if isinstance(message := part.draft.payload, ConversationMessage):
                self._follow_parent(part, message)
                self._learn_by_id(part, message.message_id)
            elif isinstance(title := part.draft.payload, Title) and title.message_id:
                sql = "SELECT title FROM message_titles WHERE message_id = ? AND instr(title, ?)"
                for (masked,) in self._store.fetch(sql, (title.message_id, MASK)):
                    self.learn_event(to_data(from_data(part.data) | {"text": masked}), part)

    def _learn_by_id(self, part: Part, message_id: str | None) -> None:
        if message_id and message_id.isprintable():
            sql = "SELECT data, occurred_at FROM message_ids JOIN events USING (position) WHERE message_id = ?"
            for data, occurred_at in self._store.fetch(f"{sql} AND instr(data, ?)", (message_id, MASK)):
                if len(message_id) >= _UNIQUE_ID_LENGTH_MIN or (occurred_at and occurred_at == part.draft.occurred_at):
                    self.learn_event(data, part)

    def _follow_parent(self, part: Part, message: ConversationMessage) -> None:
        """A fork may give its copies new ids and times, but it keeps their order."""
        has_call_id = any(isinstance(block, ToolUseBlock | ToolResultBlock) for block in message.blocks)
        for skipped, event in enumerate(islice(self._parents_messages, _SKIPPED_BY_A_FORK_MAX)):
            if from_data(event.data)["role"] != message.role:
                continue
            if MASK in event.data and (message.inherited or has_call_id or blank_data(event.data) != event.data):
                is_copy = self.learn_event(event.data, part)
            else:
                is_copy = compare_data(event.data, part.data).fits
            if is_copy:
                del self._parents_messages[: skipped + 1]
                return

    def _add_secrets(self, texts: Iterable[str]) -> None:
        plain = (INVISIBLE.sub("", text) for text in texts)
        if new := {text for text in plain if len(text) >= SECRET_LENGTH_MIN and text not in MASK} - self._secrets:
            self._secrets |= new
            self.__dict__.pop("_masker", None)

    @cached_property
    def _masker(self) -> Masker | None:
        return Masker(self._secrets, self._keep) if self._secrets else None

    def mask(self, record: ParsedRecord, parts: dict[int, Part]) -> tuple[bytes, dict[int, Part]]:
        """A record and the parts that are to be stored with it, masked."""
        raw = record.raw
        if not self.has_learnt:
            return raw, parts
        new_messages = [
            part.data for part in parts.values() if part.type == "message" and part.data not in self._blanked
        ]
        shown = set().union(*map(strings_in, new_messages)) if self._blanked else set()
        if self._layout == "document":
            raw = blank_within(raw, self._texts - shown, self._names)
        elif any(part.data in self._blanked for part in record.parts) or self._quotes & strings_in(raw) - shown:
            raw = blank_record(raw)
        if self._masker:
            raw = self._masker.plain_record(raw) if self._layout == "text" else self._masker.record(raw)
        return raw, {number: self._masked(part) for number, part in parts.items()}

    def _masked(self, part: Part) -> Part:
        data = blank_data(part.data) if part.data in self._blanked else part.data
        return part._replace(data=self._masker.data(data) if self._masker else data, form=None)
