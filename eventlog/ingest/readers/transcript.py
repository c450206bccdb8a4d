"""What the readers of files, pushed lines and the log's own records share: one generation, given to a parser."""

from functools import cache
from itertools import count

from eventlog.ingest.align import Alignment
from eventlog.ingest.readers.records import ParsedRecord, Part, Place, RecordReader
from eventlog.ingest.reconcile import Change, additions, change_for
from eventlog.model.event import Event
from eventlog.model.messages import ConversationMessage
from eventlog.store.sources import Generation
from eventlog.store.store import Store
from projections.events import withdrawn


class Transcript:
    """A parser names earlier messages by their labels, so this remembers which event each label stands for."""

    def __init__(self, store: Store, generation: Generation, reader: RecordReader, id_suffix: str = "") -> None:
        self._store, self.generation, self.reader, self._id_suffix = store, generation, reader, id_suffix
        self.session_id = reader.parser.session_id
        # A message of a logged record is looked up only if it is named. Until then: its record, and its number there.
        self._labels: dict[str, str | tuple[int, int]] = {}
        self._withdrawn = cache(self._withdrawn_from)

    def event_id(self, place: Place) -> str:
        return self.generation.event_id(*place) + self._id_suffix

    def note(self, record: ParsedRecord, alignment: Alignment, *, is_logged: bool) -> None:
        numbers = count()
        for index, draft in enumerate(record.drafts):
            if isinstance(draft.payload, ConversationMessage):
                found: str | tuple[int, int]
                if logged := alignment.same.get(place := (record.number, index)):
                    found = logged.event.event_id
                else:
                    found = (record.number, next(numbers)) if is_logged else self.event_id(place)
                if label := draft.label or draft.payload.message_id:
                    self._labels[label] = found

    def additions(
        self,
        record: ParsedRecord,
        alignment: Alignment,
        repeats_after: Place | None,
        *,
        is_older_copy: bool = False,
    ) -> list[Part]:
        """An older copy shows the conversation as it was earlier, and must not change it."""
        self.note(record, alignment, is_logged=False)
        return additions(record.parts, alignment, None if is_older_copy else self._event_id_of, repeats_after)

    def change(self, record: ParsedRecord, added: list[Part], alignment: Alignment) -> Change:
        return change_for(record.parts, added, record.raw, alignment, self.event_id, self.session_id)

    def logged(self, record: int | None = None) -> list[Event]:
        """The events that came from one record or from all, and were not withdrawn."""
        events = self.generation.events(self._store, record)
        return [event for event in events if event.event_id not in self._withdrawn(event.session_id)]

    def _event_id_of(self, label: str) -> str | None:
        found = self._labels.get(label)
        if not isinstance(found, tuple):
            return found
        messages = [event for event in self.logged(found[0]) if event.type == "message"]
        named = [
            event for event in messages if event.form.get("message_id") == label
        ]  # Another parser may have read it.
        return next((event.event_id for event in named or messages[found[1] :]), None)

    def _withdrawn_from(self, session_id: str) -> set[str]:
        with self._store.connection() as db:
            return withdrawn(db, session_id)
