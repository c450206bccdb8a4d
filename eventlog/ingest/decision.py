"""Deciding what a file is to the log: new, unchanged, grown, an older copy, or rewritten."""

import os
import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

import attrs

from eventlog.formats.tiling import next_tile
from eventlog.ingest.files import is_rotated
from eventlog.ingest.matching import UNMATCHED_TYPES, Matcher, Matches, has_redactions, logged_events
from eventlog.ingest.reading import Identity
from eventlog.model.event import Event
from eventlog.model.jsontext import RECORD_BYTES_MAX, dump_json, readable
from eventlog.model.masking import blank_record, unmask
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import MASK, Source
from eventlog.store.pruned import Stub
from eventlog.store.rows import StoredEvent
from eventlog.store.sources import Generation, has_source, recent_sources_in, source_key, sources_in
from eventlog.store.store import Condition, Store

EDIT_PART = 1  # Of record 0: the retraction of the messages that a rewritten file no longer has.

_ID_OR_TIME = re.compile(rb'"(?:uuid|message_id|response_id|timestamp)"\s*:\s*"?[\w-]')
_GENERATIONS_COMPARED = 8
_TIMES_LISTED_MAX = 500  # A longer list costs more than the messages that it would rule out.


class Change(Enum):
    NEW = auto()  # The log has no records of this source.
    UNCHANGED = auto()  # The log has all of its bytes. It may have been moved, renamed or cut short.
    GROWN = auto()  # It begins with a logged generation, and has more.
    OLDER_COPY = auto()  # Its bytes are new, but it shows the conversation as it was earlier, and must not change it.
    REWRITTEN = auto()  # Its earlier content changed, so it starts a generation.


@attrs.frozen
class Decision:
    change: Change
    generation: Generation
    source: Source | None = None  # The event that opens the generation, if the log lacks it.
    logged_lengths: Sequence[int] = ()  # Of the file's first records, which the generation already has.
    matches: Matches = attrs.Factory(Matches)
    retracts: bool = False  # Whether the messages that the file no longer has leave the conversation.
    predates_compaction: bool = False
    is_doubtful: bool = False  # It might be a copy of redacted content, and is taken as new.


class _Overlap(NamedTuple):
    """What a file has in common with a generation, when neither contradicts the other."""

    lengths: list[int]
    has_more: bool
    is_doubtful: bool = False


def decide(store: Store, identity: Identity, stream: BinaryIO, last_seen: str | None) -> Decision:
    """`last_seen` is the source event that the file at this path matched before, if any."""
    name = PurePosixPath(identity.relative_path).name
    shared_key, own_key = (source_key(identity.session_id, each) for each in (name, f"{identity.origin}/{name}"))
    key = own_key if has_source(store, own_key) else shared_key
    known = _worth_comparing(store, identity.session_id, key, stream)
    sources = {generation: source for generation, _, source in reversed(known)}
    own = [generation for generation in sources if generation.source_key == key]
    same_file = [each for each in own if _is_same_file(store, identity, each, sources[each], last_seen)]
    # A renamed copy adds nothing either. Side files are told apart by their names alone.
    others = [each for each in sources if each.source_key != key and identity.format and identity.layout != "text"]
    if identity.format and identity.format.shares_ids:
        namesakes = {
            each: source for name in _namesakes(store, identity) for each, _, source in sources_in(store, name)
        }
        sources, others = sources | namesakes, [*others, *namesakes]
    had_records = is_doubtful = False
    for generation in own + others:
        overlap = _compare(store, generation, sources[generation], identity, stream, generation in same_file)
        is_own = generation.source_key == key
        had_records |= is_own and (overlap is None or bool(overlap.lengths))
        if overlap is None or overlap.is_doubtful:
            is_doubtful |= overlap is not None and is_own
        elif is_own and generation != own[0] and last_seen == own[0].event_id():
            break  # This very file went back to what it was, and may have gone on from there: that is a rewrite too.
        elif not overlap.has_more:
            return Decision(Change.UNCHANGED, generation)
        elif is_own and _can_grow(sources[generation], identity, overlap):
            grown = Decision(Change.GROWN, generation, logged_lengths=overlap.lengths)
            return _with_matches(grown, store, identity, stream, same_file=same_file, was_seen=bool(last_seen))

    path, number = identity.relative_path, own[0].number + 1 if own else 1
    if had_records and not same_file and _lies_beside(identity, sources[own[0]]):
        # The file may still have given a generation that was too old to compare.
        sources |= {generation: source for generation, _, source in sources_in(store, identity.session_id)}
        earlier = (each for each in sources if each.source_key == key)
        if not any(_is_same_file(store, identity, each, sources[each], last_seen) for each in earlier):
            key, number, had_records = own_key, 1, False
            if any(source.path == path for source in sources.values()):  # Both must have a path to be restored to.
                path = readable(f"{identity.path.parents[path.count('/')].name or identity.origin}/{path}")
    while Generation(key, number).has_events(store):  # Part of an export can bring records without their source event.
        number += 1
    format_name, revision = (identity.format.name, identity.format.revision) if identity.format else (None, None)
    size = _whole_size(stream, identity.layout)
    source = Source(path, format_name, number, revision=revision, origin=identity.origin, size=size)
    change = Change.REWRITTEN if had_records else Change.NEW
    decision = Decision(change, Generation(key, number), source, is_doubtful=is_doubtful)
    was_seen = bool(last_seen and last_seen.startswith(key))
    return _with_matches(decision, store, identity, stream, same_file=same_file, was_seen=was_seen)


def _worth_comparing(
    store: Store, session_id: str, key: str, stream: BinaryIO
) -> list[tuple[Generation, Event, Source]]:
    """The latest generations, and older ones of the file's size. A copy of any other is still known by its messages."""
    if has_redactions(store):
        return sources_in(store, session_id)
    return recent_sources_in(store, session_id, key, _GENERATIONS_COMPARED, stream.seek(0, os.SEEK_END))


def _with_matches(
    decision: Decision,
    store: Store,
    identity: Identity,
    stream: BinaryIO,
    *,
    same_file: list[Generation],
    was_seen: bool,
) -> Decision:
    """Compare the file's messages with those that its sessions have from elsewhere."""
    generation = decision.generation
    if identity.layout == "text" or not _has_other_events(store, identity.session_id, generation):
        return decision
    session_ids, times = set(), set()
    # A document is one record. Lines may not all fit in memory, so they are read twice.
    document = list(identity.reader().read(stream, decision.logged_lengths)) if identity.layout == "document" else None
    for record in document or identity.reader().read(stream, decision.logged_lengths):
        session_ids |= {draft.session_id or identity.session_id for draft in record.drafts}
        times |= {draft.occurred_at for draft in record.drafts if isinstance(draft.payload, ConversationMessage)}
    events = logged_events(store, session_ids, where=_could_match(store, generation, times))
    # A line that was added to the end of a file is new, and another file's redactions say nothing about this one.
    is_rewrite = decision.change is Change.REWRITTEN and not decision.is_doubtful

    def trusts(event_id: str) -> bool:
        return identity.names_its_session or (is_rewrite and any(each.holds(event_id) for each in same_file))

    matcher = Matcher(has_redactions=has_redactions(store)).learn(events)
    matches = matcher.match(document or identity.reader().read(stream, decision.logged_lengths), trusts=trusts)
    _drop_second_matches(matches, store, decision)
    predates_compaction = is_rotated(identity.path.name) and "compaction" in matches.missing_types
    says_nothing_new = bool(matches.same) and "message" not in matches.new_types
    # Trust deletions only from the file last imported at this path, or one that goes further. Another may be a backup.
    if predates_compaction or (says_nothing_new and not (was_seen and generation.number > 1)):
        decision = attrs.evolve(decision, change=Change.OLDER_COPY)
    is_trusted = was_seen or any(logged.type == "message" for logged in matches.same.values())
    return attrs.evolve(
        decision,
        matches=matches,
        # What a compaction removed from the file was not taken back.
        retracts=decision.change is Change.REWRITTEN and is_trusted and "compaction" not in matches.new_types,
        predates_compaction=predates_compaction,
        is_doubtful=matches.is_doubtful or (decision.is_doubtful and not matches.redacted),
    )


def _drop_second_matches(matches: Matches, store: Store, decision: Decision) -> None:
    """A line with no id or time that the file gained is not a message that one of its logged lines already repeats."""
    guesses = {
        key: logged.event_id
        for key, logged in matches.same.items()
        if 0 < len(decision.logged_lengths) < key[0] and not logged.fingerprint.is_unique
    }
    repeated = decision.generation.repeated_ids(store) if guesses else ()
    for key, event_id in guesses.items():
        if event_id in repeated:
            matches.new_types.add(matches.same.pop(key).type)


def _could_match(store: Store, generation: Generation, times: set[str | None]) -> Condition:
    """The events to compare a file with, given the times of its messages.

    A message with a time can only be one that has the same time. One with no time is told by its neighbours, so then
    every message matters, and so does every order that an earlier generation put them in.
    """
    sql = """
        event_id NOT GLOB :generation AND CASE
            WHEN type = 'message' THEN :times IS NULL OR occurred_at IN (SELECT value FROM json_each(:times))
            WHEN type IN ('retraction', 'repeat') THEN position >= :restated_from OR event_id NOT GLOB :source
            ELSE type NOT IN ('source', 'record')
        END
    """
    parameters = {
        "times": None if None in times or len(times) > _TIMES_LISTED_MAX else dump_json(list(times)),
        "restated_from": 0 if None in times else restated_from(store, generation),
        "source": f"{generation.source_key}:*",
        "generation": f"{generation.prefix}*",
    }
    return Condition(sql, parameters)


def restated_from(store: Store, generation: Generation) -> int:
    """The position from which the log mentions every message of this source that still stands. It may be 0.

    A generation that takes messages back also repeats those that it keeps. Several in a row are asked for, since an
    import can be killed between the two.
    """
    earlier = (generation._replace(number=generation.number - back) for back in range(1, _GENERATIONS_COMPARED + 1))
    position = 0
    for each in earlier:
        if not (retraction := store.find(each.event_id(0, EDIT_PART))):
            return 0
        position = retraction.event.position
    return position


def _has_other_events(store: Store, session_id: str, generation: Generation) -> bool:
    """Matching reads the file again, so it is done only where the log has something to match."""
    sql = f"""
        SELECT 1 FROM events WHERE session_id = :session AND type NOT IN {UNMATCHED_TYPES}
        AND substr(event_id, 1, length(:prefix)) != :prefix AND (type = 'message' OR :number > 1) LIMIT 1
    """
    return bool(store.fetch(sql, {"session": session_id, "prefix": generation.prefix, "number": generation.number}))


def _is_same_file(
    store: Store, identity: Identity, generation: Generation, source: Source, last_seen: str | None
) -> bool:
    if last_seen == generation.event_id():
        return True
    if source.origin or source.revision:
        return source.origin == identity.origin
    # The first release kept no origin. There the path has to do, unless another file is known to be this source.
    sql = "SELECT 1 FROM seen_files WHERE source_event_id = ?"
    is_taken = not identity.names_its_session and store.fetch(sql, (generation.event_id(),))
    return source.path == identity.relative_path and not is_taken


def _lies_beside(identity: Identity, source: Source) -> bool:
    """Whether a file that differs from a source of its name is another file, rather than a later state of that one."""
    return identity.origin is not None and (source.path != identity.relative_path or not identity.names_its_session)


def _namesakes(store: Store, identity: Identity) -> list[str]:
    sql = "SELECT session_id FROM sessions WHERE session_id = :id OR session_id BETWEEN :id || '@' AND :id || 'A'"
    rows = store.fetch(sql, {"id": identity.session_id.partition("@")[0]})
    return [name for (name,) in rows if name != identity.session_id]


def _can_grow(source: Source, identity: Identity, overlap: _Overlap) -> bool:
    """A file that was blank had no format, and a document is never added to."""
    return (source.format is None) == (identity.format is None) and (identity.layout == "lines" or not overlap.lengths)


def _whole_size(stream: BinaryIO, layout: str) -> int | None:
    """The size of the file, unless its last line is unfinished."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(0, size - 1))
    return size if layout != "lines" or stream.read(1) == b"\n" else None


def _compare(
    store: Store, generation: Generation, source: Source, identity: Identity, stream: BinaryIO, is_same_file: bool
) -> _Overlap | None:
    """None if the file differs. An older, shorter copy of it doesn't."""
    stream.seek(0)
    lengths: list[int] = []
    # Other content could fit a masked record that has no id or time, until an equal record after it settles that.
    unsure: list[bytes] = []
    was_unsure = False
    has_more = None
    for stored in generation.stored_records(store):
        record, was_unsure = stored.record or b"", was_unsure or bool(unsure)
        if stub := Stub.read(record):
            found = stream.read(stub.length) if stub.length else _record_in_place_of(record, stream, identity.layout)
            if not found and identity.layout == "lines":
                has_more = False
                break
            if not stub.fits(found):
                # Any line fits a pruned message that has no id or time, so a rewrite can't be matched against those.
                is_untold = is_same_file and identity.layout == "lines" and not identity.names_its_session
                return _Overlap([*lengths, len(found)], has_more=True, is_doubtful=True) if is_untold else None
            is_told = identity.layout != "text" and _ID_OR_TIME.search(found)
            unsure = [] if is_told else [*unsure, MASK.encode()]
            lengths.append(len(found))
            continue
        found = stream.read(len(record))
        if found == record:
            if _was_cut_short(stored, record, stream):
                return None
            unsure = unsure if record.isspace() else []
        elif record.startswith(found) and identity.layout == "lines":
            has_more = False
            break
        else:
            if not (stored.is_masked or (MASK.encode() in record and has_redactions(store))):
                return None
            stream.seek(-len(found), os.SEEK_CUR)
            found = _record_in_place_of(record, stream, identity.layout)
            if not _fits(record, found, source, identity.layout):
                return None
            unsure = [] if identity.layout != "text" and _ID_OR_TIME.search(record) else [*unsure, record]
        lengths.append(len(found))
    is_resized = source.size is not None and source.size not in accumulate(lengths, initial=0)
    if unsure:
        is_known = is_same_file or identity.names_its_session or any(blank_record(each) != each for each in unsure)
        is_doubtful = is_resized or not is_known
    else:  # The records after a masked one are equal, but it may have been replaced. A copy cut short is only shorter.
        is_cut = has_more is False and sum(lengths) < (source.size or 0)
        is_doubtful = was_unsure and is_resized and not is_cut and not identity.names_its_session
    return _Overlap(lengths, bool(stream.read(1)) if has_more is None else has_more, is_doubtful)


def _fits(masked: bytes, raw: bytes, source: Source, layout: str) -> bool:
    if unmask(masked, raw).fits:
        return True
    # A secret that spanned several JSON values changed the record's structure, so compare the two as plain text.
    is_comparable = blank_record(masked) != masked if layout == "lines" else len(raw) == source.size
    texts = (each.decode(errors="replace").replace(f'"{MASK}"', MASK) for each in (masked, raw))
    return is_comparable and unmask(*texts).fits


def _was_cut_short(stored: StoredEvent, record: bytes, stream: BinaryIO) -> bool:
    """A stream that ended in mid-line left a damaged record. With the rest of the line, the file is another."""
    if stored.event.type != "damaged" or record.endswith(b"\n") or len(record) > RECORD_BYTES_MAX:
        return False
    following = stream.read(1)
    stream.seek(-len(following), os.SEEK_CUR)
    return bool(following.strip(b"\r\n"))


def _record_in_place_of(masked: bytes, stream: BinaryIO, layout: str) -> bytes:
    raw = next_tile(stream, layout)
    if layout != "lines" or masked.endswith(b"\n"):
        return raw
    line = raw.rstrip(b"\r\n")  # Its line end came later, and belongs to the next record.
    stream.seek(len(line) - len(raw), os.SEEK_CUR)
    return line
