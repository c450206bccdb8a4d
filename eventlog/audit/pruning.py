"""Pruning: removing the content of whole sessions, while their figures and proofs stay. It is a kind of redaction."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from sqlite3 import Connection

import attrs

from eventlog.audit.findings import Problems
from eventlog.audit.patching import Patch
from eventlog.audit.redaction import Content, ErasureReport, Plan, apply, changes, finish_erasing
from eventlog.audit.related import spills_and_records, titles_of, with_subagents
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.event import Event
from eventlog.model.masking import blank_record
from eventlog.model.payloads import EXCLUSIONS_STREAM, PRUNES_STREAM, Exclusion, Prune
from eventlog.model.times import now, timestamp
from eventlog.store.continuations import continued_sessions
from eventlog.store.exclusions import Exclusions, new_exclusion
from eventlog.store.pruned import Stub, last_prune, prune_data, prune_prefix
from eventlog.store.rows import new_event_id, seal_payload
from eventlog.store.sources import sources_in
from projections import Filters
from projections.events import lineage


@attrs.frozen(kw_only=True)
class PruneReport(ErasureReport):
    """What `prune` did."""

    sessions: tuple[str, ...]
    events: int  # How many lost their content.
    kept: Mapping[str, str]  # Each session that was kept for a fork, with that fork.
    in_subfolders: Mapping[str, str]  # The sessions in the project's subfolders, with their projects.


@public
def prune(
    log: EventLog,
    *,
    before: datetime | None = None,
    project: str | None = None,
    session: str | Iterable[str] | None = None,
    tags: Mapping[str, str] | None = None,
    exclude: bool = False,
    reason: str | None = None,
    preview: bool = False,
) -> PruneReport:
    """Remove for good the content of the sessions that meet every condition, and of their subagents.

    With `exclude`, the project's name goes too, its subfolders count as part of it, and nothing more of it is stored.
    With `preview`, only report what would happen.
    """
    named = [session] if isinstance(session, str) else None if session is None else list(session)
    if before is None and project is None and named is None and not tags:
        raise BadInput("say what to prune: give an age, a project, a session or a tag")
    if project == "":
        raise BadInput("the project's name is empty")
    if exclude and (project is None or before or named is not None or tags):
        raise BadInput("excluding is for a whole project: give the project, and no other condition")
    Prune("", 0, reason=reason)  # Refuse a wrong type before anything is changed.
    log.ready()
    with log.store.snapshot() if preview else log.transaction() as db:
        if lag := log.lag("sessions"):
            raise BadInput(f"the list of sessions lags {lag['sessions']:,} events behind; run `eventlog rebuild` first")
        chosen = _chosen(log, db, before, Filters(project=project, tags=tuple((tags or {}).items())), named)
        in_subfolders = _in_subfolders(db, project) if project else {}
        exclusion = _exclusion(log, project, reason) if exclude and project else None
        chosen |= _excluded_sessions(log, db, exclusion) if exclusion else set()
        kept = needed_by_forks(log, db, chosen)
        pruning = Pruning(log, db, chosen - kept.keys(), keep_project=not exclude)
        if preview:
            pruning.preview()
        else:
            if exclusion and exclusion not in Exclusions(log.store).since:
                log.write([seal_payload(EXCLUSIONS_STREAM, exclusion, now())])
            pruning.carry_out(reason, exclusion=exclusion.digest if exclusion else None)
    return PruneReport(
        sessions=tuple(sorted(pruning.changed)),
        events=pruning.events,
        kept=kept,
        in_subfolders=in_subfolders,
        remaining=finish_erasing(log, pruning.problems, pruning.lagging, preview=preview),
    )


def _exclusion(log: EventLog, project: str, reason: str | None) -> Exclusion:
    in_force = (exclusion for exclusion in Exclusions(log.store).of_project(project) if exclusion.subfolders)
    return next(in_force, None) or new_exclusion(project, reason)


def _excluded_sessions(log: EventLog, db: Connection, exclusion: Exclusion) -> set[str]:
    """Those in the project or its subfolders, and those that only the folder of their transcript places there."""
    exclusions = Exclusions(log.store)
    exclusions.since = {exclusion: ""}
    paths = {event.session_id: source.path for _, event, source in sources_in(log.store)}
    found = (name for name in all_sessions(db) if exclusions.covering(name, path=paths.get(name, "")))
    return {member for name in found for member in with_subagents(db, name)}


def _in_subfolders(db: Connection, project: str) -> dict[str, str]:
    sql = "SELECT session_id, project FROM sessions WHERE instr('/' || replace(project, '\\', '/'), ?) ORDER BY 2, 1"
    return dict(db.execute(sql, ("/" + project.replace("\\", "/").rstrip("/") + "/",)))


@public
def lift_exclusion(log: EventLog, project: str) -> None:
    """Store a project's transcripts again. What was pruned stays pruned."""
    with log.transaction():
        if not (found := Exclusions(log.store).of_project(project)):
            raise BadInput(f"{project} is not excluded; give its whole path, or the name that you excluded it by")
        log.write(
            [
                seal_payload(EXCLUSIONS_STREAM, Exclusion(exclusion.salt, exclusion.digest, lifted=True), now())
                for exclusion in found
            ]
        )


class Pruning:
    """Prunes sessions inside the caller's transaction."""

    def __init__(self, log: EventLog, db: Connection, session_ids: set[str], *, keep_project: bool = True) -> None:
        self._log, self._db, self._session_ids, self._keep_project = log, db, session_ids, keep_project
        self.problems = Problems()
        self.changed: set[str] = set()
        self.events = 0
        self.lagging: list[str] = []

    def preview(self) -> None:
        self._count(stored.event.session_id for stored, _ in changes(self._db, self._plan(), self.problems))

    def carry_out(self, reason: str | None, *, exclusion: str | None = None, is_copy: bool = False) -> None:
        log, patch = self._log, Patch(self._log, self._db)
        found = changes(self._db, self._plan(), self.problems)
        masked = apply(log, self._db, found, f"pruned: {reason}" if reason else "pruned", patch)
        self._count(event.session_id for event in masked)
        for session_id in sorted(self.changed):
            note_prune(
                log, Prune(session_id, log.store.version(session_id), reason=reason, exclusion=exclusion, copy=is_copy)
            )
        self.lagging = patch.finish() if masked else []

    def _count(self, session_ids: Iterable[str]) -> None:
        for session_id in session_ids:
            self.events += 1
            self.changed.update({session_id} & self._session_ids)

    def _plan(self) -> Plan:
        store, whole, carriers = self._log.store, set(), set()
        for session_id in self._session_ids:
            whole |= {*store.positions(session_id), *titles_of(self._db, session_id)}
            carriers |= spills_and_records(self._db, store.read(0, session_id))[1]

        def mask(event: Event, record: bytes | None) -> Content:
            if event.session_id in self._session_ids:
                return pruned_content(self._log, event, record, keep_project=self._keep_project)
            data = prune_data(event.type, event.data) if event.position in whole else event.data
            return Content(data, record and blank_record(record))  # The other session's file can still be restored.

        return Plan(sorted(whole | carriers), mask)


def pruned_content(log: EventLog, event: Event, record: bytes | None, *, keep_project: bool = True) -> Content:
    sql = "SELECT kind, block, action_id FROM action_rows WHERE position = ? ORDER BY number"
    actions = log.store.fetch(sql, (event.position,)) if event.type == "message" else ()
    data = prune_data(event.type, event.data, actions, keep_project=keep_project)
    return Content(data, record and bytes(Stub.of(record)))


def note_prune(log: EventLog, note: Prune) -> None:
    log.write([seal_payload(PRUNES_STREAM, note, now(), prune_prefix(note.session_id) + new_event_id())])


def all_sessions(db: Connection) -> set[str]:
    """With those that have only files, such as a saved tool output whose transcript was never imported."""
    sql = "SELECT session_id FROM events INDEXED BY source_events WHERE type = 'source'"
    return {name for (name,) in db.execute(f"SELECT session_id FROM sessions UNION {sql}")}


def _chosen(
    log: EventLog, db: Connection, before: datetime | None, filters: Filters, named: list[str] | None
) -> set[str]:
    for name in named or ():
        if name.startswith("$") or not log.store.version(name):
            raise BadInput(f"there is no session {name}")
    chosen = all_sessions(db) if named is None else set(named)
    if filters != Filters():
        sql = f"SELECT session_id FROM sessions WHERE {filters.where('session_id')}"
        chosen &= {name for (name,) in db.execute(sql, filters.parameters)}
    if before is not None:
        # A session and its subagents are restored together, so they age together.
        limit, roots = timestamp(before), {name: _root(db, name) for name in chosen}
        old = {
            root
            for root in set(roots.values())
            if all(_last_active(db, member) < limit for member in with_subagents(db, root))
        }
        chosen = {name for name in chosen if roots[name] in old}
    return {member for name in chosen for member in with_subagents(db, name)}


def _root(db: Connection, session_id: str) -> str:
    seen = {session_id}
    sql = "SELECT parent_session_id FROM sessions WHERE session_id = ? AND parent_session_id IS NOT NULL"
    while (parent := db.execute(sql, (session_id,)).fetchone()) and parent[0] not in seen:
        seen.add(session_id := parent[0])
    return session_id


def _last_active(db: Connection, session_id: str) -> str:
    """Where a message has no time, the time when it was stored has to do."""
    sql = """
        SELECT coalesce(
            (SELECT max(ended_at, coalesce((
                SELECT iif(occurred_at IS NULL, recorded_at, '') FROM events
                WHERE session_id = ?1 AND type = 'message' ORDER BY version DESC LIMIT 1
            ), '')) FROM sessions WHERE session_id = ?1),
            (SELECT max(recorded_at) FROM events WHERE session_id = ?1 AND type != 'tag'), ''
        )
    """
    return str(db.execute(sql, (session_id,)).fetchone()[0])


def needed_by_forks(log: EventLog, db: Connection, chosen: set[str]) -> dict[str, str]:
    """The chosen sessions whose history a session that stays shares, each with that session."""
    sql = "SELECT session_id FROM sessions WHERE forked_from = ?1 OR parent_session_id = ?1"
    pending, seen = sorted(chosen), set(chosen)
    kept: dict[str, str] = {}
    while pending:  # A fork of a pruned fork still shares the first session's history.
        for (fork,) in db.execute(sql, (pending.pop(),)).fetchall():
            if fork not in seen:
                seen.add(fork)
                pending.append(fork)
                if _has_content(log, fork):
                    shared = {name for name, _ in lineage(db, fork, 1)} | continued_sessions(log.store, fork)
                    kept |= {name: fork for origin in shared & chosen for name in with_subagents(db, origin)}
    return {name: fork for name, fork in kept.items() if name in chosen and _has_content(log, name)}


def _has_content(log: EventLog, session_id: str) -> bool:
    pruned = last_prune(log.store, session_id)
    sql = "SELECT 1 FROM events WHERE session_id = ? AND version > ? AND type != 'tag' LIMIT 1"
    return bool(log.store.fetch(sql, (session_id, pruned.prune.version if pruned else 0)))
