"""A file's page and a session's changes. They show only what the log holds, and never look at the disk."""

from datetime import datetime
from sqlite3 import Connection
from typing import NamedTuple
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from eventlog.changes.change import Text
from eventlog.changes.lines import split
from eventlog.reports import names
from eventlog.reports.actions import ActionFilters, actions
from eventlog.reports.code.blame import Commit, Run, Source, blame, runs
from eventlog.reports.code.session_changes import session_changes
from eventlog.reports.code.touches import Touch, paths_ending, touches_of
from eventlog.reports.code.versions import Version, versions
from eventlog.reports.pruned import pruned_notes
from eventlog.reports.sessions import session_row
from eventlog.web import diffs
from eventlog.web.visit import Visit
from projections import Filters
from projections.edits import file_name
from projections.filters import PRUNED


class Chosen(NamedTuple):
    """The file as one action found it, or as it left it."""

    version: Version
    is_before: bool = False

    @property
    def text(self) -> Text | None:
        return self.version.before if self.is_before else self.version.after

    @property
    def content(self) -> str | None:
        return self.text.content if self.text else None


def page(visit: Visit) -> Response:
    with visit.log.store.snapshot() as db:
        path, *others = _paths(visit, db)
        if others:
            return visit.answer("files", paths=[path, *others])
        history = versions(db, path)
        chosen = _chosen(visit, history)
        blamed = _blamed(db, path, chosen) if chosen else []
        session_ids = [version.session_id for version in history]
        session_ids += [run.author.session_id for run in blamed if run.author]
        touches = touches_of(db, path)
        return visit.answer(
            "file",
            path=path,
            name=file_name(path),
            history=history,
            chosen=chosen,
            runs=blamed,
            changed=_changed_lines(touches, chosen.version) if chosen and not chosen.text else [],
            blocks={touch.position: touch.call.block for touch in touches},
            titles=names.titles(db, session_ids),
            notes=pruned_notes(db, Filters()),  # A pruned action names no file, so it may have changed this one.
        )


def download(visit: Visit) -> Response:
    with visit.log.store.snapshot() as db:
        path, *others = _paths(visit, db)
        chosen = None if others else _chosen(visit, versions(db, path))
    if chosen is None or chosen.content is None:
        raise HTTPException(404, "The log does not have the text of that version.")
    return _attachment(file_name(path), chosen.content)


def changes(visit: Visit) -> Response:
    session_id = visit.session_id("id")
    family = Filters(session_id, subagents=True)
    with visit.log.store.snapshot() as db:
        found = session_changes(db, session_id)
        compared = {file.path for file in found.files}
        return visit.answer(
            "changes",
            session=session_row(db, session_id),
            changes=found,
            uncompared=[path for path in _targets(db, family, ActionFilters(["edit"], ["ok"])) if path not in compared],
            notes=pruned_notes(db, family),
        )


def download_patch(visit: Visit) -> Response:
    session_id = visit.session_id("id")
    with visit.log.store.snapshot() as db:
        return _attachment(f"{names.short_id(db, session_id)}.patch", session_changes(db, session_id).patch)


def _paths(visit: Visit, db: Connection) -> list[str]:
    """The logged files that the address names, by a whole path or by its last parts."""
    if "path" not in visit.query:
        raise HTTPException(400, "Name a file, as in `/file?path=src/cart.py`.")
    path = visit.query["path"]
    found = paths_ending(db, path) or _targets(db, Filters(), ActionFilters(file=path))
    if not found:
        raise HTTPException(404, " ".join([f"The log names no file {path}.", *pruned_notes(db, Filters())]))
    return [path] if path in found else found


def _targets(db: Connection, filters: Filters, only: ActionFilters) -> list[str]:
    """The files that actions name. Of a mapped tool's call, the log knows the file but not the change."""
    return sorted({action.target for action in actions(db, filters, only) if action.target} - {PRUNED})


def _chosen(visit: Visit, history: list[Version]) -> Chosen | None:
    """The version that the address names, or else the last one whose text is known, or else the last one."""
    is_before = "before" in visit.query
    position = visit.number("before" if is_before else "at")
    if position is None:
        return max(map(Chosen, reversed(history)), key=lambda chosen: chosen.content is not None, default=None)
    there = [version for version in history if version.position == position]
    return Chosen(there[0 if is_before else -1], is_before) if there else None


def _blamed(db: Connection, path: str, chosen: Chosen) -> list[Run]:
    """A version is blamed as one commit would be, on the edits that came before it."""
    if not chosen.content:
        return []
    version, commits = chosen.version, {}
    if version.occurred_at:
        moment = datetime.fromisoformat(version.occurred_at)
        numbers = range(1, len(split(chosen.content)) + 1)
        commits = dict.fromkeys(numbers, Commit("", moment, moment, file_name(path)))
    end = (version.occurred_at or "", version.position + (not chosen.is_before))
    return runs(blame(db, Source(path, chosen.content, commits=commits, before=end)))


def _changed_lines(touches: list[Touch], version: Version) -> list[diffs.Line]:
    """What an edit did, which the log can know without knowing the rest of the file."""
    edits = (touch for touch in touches if touch.position == version.position and touch.kind == "edit")
    return diffs.lines_of(hunk for edit in edits for hunk in edit.change.difference or ())


def _attachment(name: str, content: str) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"}
    return Response(content.encode(errors="replace"), headers=headers, media_type="application/octet-stream")
