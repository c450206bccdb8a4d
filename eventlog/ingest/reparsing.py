"""Reading the log's own source records again with today's parsers, and appending the corrections.

Events can only be added at the end. To keep a conversation in order, everything after its first new or changed event is
withdrawn and appended again. The source bytes are never copied. Redacted records are not read again, because their
masks hide text that a parser needs. A file that today's import would refuse has its events withdrawn, and can still be
restored. If a reparse is interrupted, reports stay as they were until the next command finishes updating them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import attrs

from eventlog.errors import BadInput, VersionConflict
from eventlog.ingest.readers.own_records import FORMATS_BY_NAME, Rereader
from eventlog.ingest.reconcile import Change
from eventlog.ingest.summary import Notice
from eventlog.ingest.write import Reader, Writer
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.payloads import REPARSES_STREAM, Reparse
from eventlog.model.times import now
from eventlog.recording.rereading import corrections, recorded_runs
from eventlog.store.rows import seal_payload
from eventlog.store.sources import sources_in


@attrs.define
class ReparseSummary:
    sources: int = 0  # Generations that were read again.
    sessions: int = 0  # Sessions that were corrected.
    events: int = 0  # Events that were appended, apart from the withdrawals themselves.
    withdrawn: int = 0
    failed: int = 0  # Sessions that could not be read again, and are as they were.
    notices: list[Notice] = attrs.field(factory=list, repr=False)


class _RecordingRereader(Reader):
    def __init__(self, log: EventLog, session_ids: list[str]) -> None:
        super().__init__(log.store, *session_ids)
        self.change = Change(*corrections(log, session_ids))

    def changes(self) -> Iterator[Change]:
        yield self.change


def is_reparse_due(log: EventLog) -> bool:
    """Whether an older parser read some source last. It reads only the source events."""
    last = log.store.at_version(REPARSES_STREAM, log.store.version(REPARSES_STREAM))
    revisions = cast(Reparse, last.event.payload).revisions if last else {}
    for _, event, source in sources_in(log.store):
        if found := FORMATS_BY_NAME.get(source.format or ""):
            reread = revisions.get(found.name, 0) if last and event.position < last.event.position else 0
            if max(source.revision or 0, reread) < found.revision:
                return True
    return False


@public
def reparse(log: EventLog, *, on_progress: Callable[[int, int], None] | None = None) -> ReparseSummary:
    """Read the log's source records with today's parsers, and append what is new or corrected. No event is changed.

    Each session is corrected whole or not at all, so it is safe to interrupt. `on_progress` is given the number of
    sessions done and the number in all.
    """
    summary, corrected, writer = ReparseSummary(), set(), Writer(log)
    session_ids = list(dict.fromkeys(event.session_id for _, event, _ in sources_in(log.store)))
    for done, session_id in enumerate(session_ids, 1):
        try:
            reader = writer.write_all(partial(Rereader, log.store, session_id))
        except (VersionConflict, BadInput) as error:
            summary.failed += 1
            summary.notices.append(Notice(session_id, None, f"left as it was: {error}"))
        else:
            appended, withdrawn = reader.change
            corrected |= {*(event.session_id for event in appended), *(event.session_id for event in withdrawn)}
            summary.notices += reader.notices if appended or withdrawn else []
            summary.sources += len(reader.sources)
            summary.events, summary.withdrawn = summary.events + len(appended), summary.withdrawn + len(withdrawn)
        if on_progress:
            on_progress(done, len(session_ids))
    for run in recorded_runs(log):
        try:
            appended, withdrawn = writer.write_all(partial(_RecordingRereader, log, run)).change
        except (VersionConflict, BadInput) as error:
            summary.notices.append(Notice(run[0], None, f"left as it was: {error}"))
        else:
            corrected |= {event.session_id for event in withdrawn}
            summary.events, summary.withdrawn = summary.events + len(appended), summary.withdrawn + len(withdrawn)
    summary.sessions = len(corrected)
    if not summary.failed and is_reparse_due(log):
        revisions = {name: found.revision for name, found in FORMATS_BY_NAME.items()}
        log.write([seal_payload(REPARSES_STREAM, Reparse(revisions), now())])
    log.catch_up()
    return summary
