"""Telling the transcripts of excluded projects before any of their bytes are stored."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import BinaryIO

from eventlog.errors import BadInput
from eventlog.formats.base import DatabaseSession, Format
from eventlog.ingest.files import SourceFile
from eventlog.ingest.reading import Identity, RecordReader
from eventlog.model.payloads import EXCLUSIONS_STREAM, MASK, Payload, SessionDetails
from eventlog.store.prunes import Exclusions, last_prune
from eventlog.store.store import Store

# An agent names its project at the start of a transcript.
_RECORDS_TRIED_MAX = 200


class Excluder:
    """It remembers the sessions that it has turned away, since their side files name no project."""

    def __init__(self, store: Store) -> None:
        self._store, self._version = store, -1
        self._session_ids: set[str] = set()

    def __bool__(self) -> bool:
        """Whether anything is excluded now."""
        if (version := self._store.version(EXCLUSIONS_STREAM)) != self._version:
            self._version, self._exclusions, self._session_ids = version, Exclusions(self._store), set()
        return bool(self._exclusions)

    def excludes_file(self, file: SourceFile) -> bool:
        try:
            with file.open() as stream:
                return self.excludes_stream(file, stream, None)
        except (BadInput, OSError):  # Importing it will meet the same trouble, and report it.
            return False

    def excludes_stream(self, file: SourceFile | None, stream: BinaryIO, session: str | None) -> bool:
        identity = Identity.of(file, stream, session)
        records = islice(identity.reader().read(stream), _RECORDS_TRIED_MAX)
        payloads = (draft.payload for record in records for draft in record.drafts)
        return self.excludes(identity.session_id, payloads, is_unique=identity.names_its_session)

    def excludes_rows(self, parser: Format, session: DatabaseSession) -> bool:
        reader = RecordReader(parser)
        try:
            rows = session.rows()
        except BadInput:
            return False
        records = (reader.parse(json.dumps(row).encode()) for row in islice(rows, _RECORDS_TRIED_MAX))
        return self.excludes(parser.session_id, (draft.payload for record in records for draft in record.drafts))

    def excludes(self, session_id: str, payloads: Iterable[Payload | None], *, is_unique: bool = True) -> bool:
        """Whether a session that says these things is excluded. Unless its id `is_unique`, only they can tell."""
        if not self:
            return False
        related = {session_id} if is_unique else set()
        for details in payloads:
            if isinstance(details, SessionDetails):
                related.update(filter(None, [details.parent_session_id]))
                if details.project and details.project != MASK:
                    is_excluded = bool(self._exclusions.of(details.project) or related & self._session_ids)
                    break
        else:
            is_excluded = any(map(self._is_known_as_excluded, related))
        if is_excluded:
            self._session_ids.add(session_id)
        return is_excluded

    def _is_known_as_excluded(self, session_id: str) -> bool:
        if session_id in self._session_ids:
            return True
        pruned = last_prune(self._store, session_id)
        if pruned and any(each.digest == pruned.prune.exclusion for each in self._exclusions.since):
            return True
        rows = self._store.fetch("SELECT project FROM sessions WHERE session_id = ?", (session_id,))
        return any(project and self._exclusions.of(project) for (project,) in rows)
