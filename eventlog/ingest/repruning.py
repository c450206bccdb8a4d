"""Keeping pruned content out when a rewritten file, or another log, brings it back beside new messages."""

from functools import cache, partial

from eventlog.ingest.matching import Matches
from eventlog.ingest.reading import Part
from eventlog.model.payloads import PRUNES_STREAM
from eventlog.store.pruned import Stub, is_pruned, prune_data
from eventlog.store.prunes import last_prune
from eventlog.store.store import Store


class Repruner:
    """It is given the new records of one generation, in order."""

    def __init__(self, store: Store) -> None:
        self._store, self._has_prunes = store, store.version(PRUNES_STREAM) > 0
        self._last_prune = cache(partial(last_prune, store))
        self._was_recorded = cache(self._has_recorded_calls)
        self._matches: Matches | None = None
        self._last_old = 0  # The number of the last record that repeats a pruned message.
        self._follows_old = False

    def is_pruned(self, session_id: str) -> bool:
        return self._has_prunes and self._last_prune(session_id) is not None

    def prune(
        self, number: int, raw: bytes, said: list[Part], parts: dict[int, Part], matches: Matches, record_id: str | None
    ) -> tuple[bytes, dict[int, Part]]:
        """A record and the parts to store with it, pruned if it is old. `said` is all that the record says."""
        if not any(self.is_pruned(part.session_id) for part in said):
            return raw, parts
        if matches is not self._matches:
            old = (key[0] for key, logged in matches.same.items() if is_pruned(logged.masked_data or ""))
            self._matches, self._last_old = matches, max(old, default=0)
        times = [(part, each.at) for part in said if (each := self._last_prune(part.session_id))]
        is_later = any((part.draft.occurred_at or "") > at for part, at in times)
        # A transcript words things differently from a recording of the same run, so only its times tell.
        is_recorded = not is_later and any(
            part.draft.occurred_at and self._was_recorded(part.session_id) for part in said
        )
        same = [matches.same.get((number, index)) for index, part in enumerate(said) if part.type == "message"]
        if same or is_recorded:
            self._follows_old = is_recorded or any(each and is_pruned(each.masked_data or "") for each in same)
        else:  # Agents repeat messages in records of other kinds, which go the way of the messages around them.
            self._follows_old = number <= self._last_old or (self._follows_old and not is_later)
        if not self._follows_old:
            return raw, parts
        # A document is one record, with the new messages and all that goes with them.
        new = {index for index, part in parts.items() if part.type == "message" and not is_recorded}
        first_new = min(new, default=len(said) + 1)
        parts = {index: part if index >= first_new else pruned_part(part) for index, part in parts.items()}
        return bytes(Stub.of(raw, record_id)), parts

    def _has_recorded_calls(self, session_id: str) -> bool:
        sql = """
            SELECT 1 FROM events WHERE session_id = ? AND type = 'message'
            AND json_extract(data, '$.native.call.proxy') AND json_type(data, '$.pruned') IS NOT NULL LIMIT 1
        """
        return bool(self._store.fetch(sql, (session_id,)))


def pruned_part(part: Part) -> Part:
    return part._replace(data=prune_data(part.type, part.data), form=None)
