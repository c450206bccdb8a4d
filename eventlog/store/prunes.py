"""Which sessions were pruned, and which projects are excluded."""

import hashlib
import re
from typing import NamedTuple, cast

from eventlog.model.event import Event
from eventlog.model.payloads import EXCLUSIONS_STREAM, PRUNES_STREAM, Exclusion, Prune
from eventlog.store.store import EVENT_COLUMNS, Store


class Pruned(NamedTuple):
    at: str
    prune: Prune

    def in_words(self) -> str:
        return f"pruned on {self.at[:10]}" + (f" ({self.prune.reason})" if self.prune.reason else "")


def prune_prefix(session_id: str) -> str:
    """How the ids of a session's prune events begin, so that the index of ids finds them."""
    return f"prune:{session_id[:400]}:"


def last_prune(store: Store, session_id: str) -> Pruned | None:
    sql = f"""
        SELECT {EVENT_COLUMNS} FROM events WHERE event_id > ?1 AND event_id < ?1 || 'g'
        AND +session_id = '{PRUNES_STREAM}' AND type = 'prune' ORDER BY +position DESC
    """
    events = map(Event._make, store.fetch(sql, (prune_prefix(session_id),)))
    found = (Pruned(event.recorded_at, cast(Prune, event.payload)) for event in events)
    return next((each for each in found if each.prune.session_id == session_id), None)


class Exclusions:
    """The exclusions that are in force, each with the time when it began."""

    def __init__(self, store: Store) -> None:
        self.since: dict[Exclusion, str] = {}
        for event in store.of_type("exclusion", EXCLUSIONS_STREAM):
            exclusion = cast(Exclusion, event.payload)
            self.since = {each: at for each, at in self.since.items() if each.digest != exclusion.digest}
            if not exclusion.lifted:
                self.since[exclusion] = event.recorded_at

    def __bool__(self) -> bool:
        return bool(self.since)

    def of(self, project: str) -> list[Exclusion]:
        """Those that name this project, by its whole path or its last folders."""
        names = [project, *(project[separator.end() :] for separator in re.finditer(r"[/\\]", project))]
        return [each for each in self.since if any(project_digest(each.salt, name) == each.digest for name in names)]


def project_digest(salt: str, project: str) -> str:
    return hashlib.sha256(f"{salt} {project.rstrip('/') or '/'}".encode(errors="surrogatepass")).hexdigest()
