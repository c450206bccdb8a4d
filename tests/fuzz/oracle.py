"""What must hold of any input, however damaged. The fuzzer and the tests of its findings both ask this."""

from io import BytesIO

from eventlog import import_transcripts
from eventlog.errors import BadInput
from eventlog.formats.detect import detect, records
from eventlog.ingest.readers.records import RecordReader
from eventlog.model.codec import decode
from eventlog.store.rows import seal_payload
from eventlog.timeline import timeline
from tests.support import projected, rows, stored_bytes


def check_parser(format_class, path, raw):
    """Telling the format raises nothing but BadInput, and every record gives events that can be read back."""
    stream = BytesIO(raw)
    try:
        detect(path, stream)
    except BadInput as error:
        assert "\n" not in str(error)
    format_class.own_session_id(path, records(stream, format_class.layout))
    parsed = list(RecordReader(format_class("s1", path), may_grow=False).read(stream))
    assert b"".join(record.raw for record in parsed) == raw
    for part in (part for record in parsed for part in record.parts):
        assert type(decode(part.type, part.data)) is type(part.draft.payload)


def check_import(log, path):
    """The file is skipped, or else it is kept exactly, imported once, and readable in every way."""
    if import_transcripts(log, path).skipped:
        assert log.position == 0
        return
    kept, raw = stored_bytes(log), path.read_bytes()
    assert raw.startswith(kept)
    assert b"\n" not in raw[len(kept) :].lstrip()  # Only a line that is still being written may be left.
    assert import_transcripts(log, path).events == 0
    check_log(log)


def check_log(log):
    """No projection lags, every session can be shown, and a rebuild changes nothing."""
    assert rows(log, "SELECT name FROM projections WHERE position != ?", log.position) == []
    before = projected(log)
    for (session_id,) in rows(log, "SELECT session_id FROM sessions"):
        session = log.session(session_id)
        assert len(session.live) <= len(session.events)
        list(timeline(log, session))
    log.rebuild()
    assert projected(log) == before


def check_stored(payload):
    event = seal_payload("s1", payload, None)
    assert decode(event.type, event.data) == payload
