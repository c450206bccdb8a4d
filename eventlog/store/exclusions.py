"""The projects that a log does not store. It knows each only by a salted hash of its name."""

import hashlib
import os
import re
from functools import cache
from itertools import combinations
from typing import cast

from eventlog.model.payloads import EXCLUSIONS_STREAM, MASK, Exclusion
from eventlog.store.hashing import SALT_BYTES
from eventlog.store.private import Trace
from eventlog.store.pruned import last_prune
from eventlog.store.store import Store
from projections.projects import spellings


class Exclusions:
    """The exclusions that are in force, each with the time when it began."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.since: dict[Exclusion, str] = {}
        for event in store.of_type("exclusion", EXCLUSIONS_STREAM):
            exclusion = cast(Exclusion, event.payload)
            self.since = {other: at for other, at in self.since.items() if other.digest != exclusion.digest}
            if not exclusion.lifted:
                self.since[exclusion] = event.recorded_at
        self.of_project, self.of_folder = cache(self._of_project), cache(self._of_folder)

    def __bool__(self) -> bool:
        return bool(self.since)

    def _of_project(self, project: str) -> list[Exclusion]:
        """Those that name this project, or a folder that it is in, by the whole path or by the last folders."""
        own, above = list[str](), list[str]()
        for path in spellings(project):  # A hash can't be respelt, so the path is.
            cuts = [found.start() for found in re.finditer(r"[/\\]", path)]
            starts = (0, *(cut + 1 for cut in cuts))
            own += [path[start:] for start in starts if start < len(path)]
            above += [path[start : end + extra] for end in cuts for start in starts if start < end for extra in (0, 1)]
        return [each for each in self.since if _has(each.salt, each.digest, own + above * each.subfolders)]

    def _of_folder(self, path: str) -> list[Exclusion]:
        """Those that a transcript's folder is named after, as `-home-me-acme` is after /home/me/acme."""
        names = [
            "-".join(words[start:end])
            for words in (_words(folder) for folder in re.split(r"[/\\]", path)[:-1] if "-" in folder)
            for start, end in combinations(range(len(words) + 1), 2)
        ]
        return [each for each in self.since if each.folder_digest and _has(each.salt, each.folder_digest, names)]

    def covering(self, session_id: str | None, project: str | None = None, path: str = "") -> Exclusion | None:
        """The exclusion of a session: by the project that it names, else by what the log knows, else by its folder."""
        if not self:
            return None
        if project and project != MASK:
            return next(iter(self.of_project(project)), None)
        pruned = last_prune(self._store, session_id or "")
        for exclusion in self.since if session_id else ():
            if (pruned and pruned.prune.exclusion == exclusion.digest) or self._store.private.trace(
                exclusion.digest, session_id or ""
            ):
                return exclusion
        logged = self._store.fetch(
            "SELECT folder FROM session_facts WHERE session_id = ? AND folder != ?", (session_id, MASK)
        )
        return next(iter(self.of_project(logged[0][0]) if logged else self.of_folder(path)), None)

    def remember(self, digest: str, session_id: str) -> None:
        """Note a session that was turned away. Its side files, and lines that name it, don't give its project."""
        if not self._store.private.trace(digest, session_id):
            with self._store.writing(), self._store.private.changing() as changes:
                changes.add_traces(digest, [session_id], Trace(is_pruned=True, until=None))


def new_exclusion(project: str, reason: str | None) -> Exclusion:
    salt = os.urandom(SALT_BYTES).hex()
    folder_digest = _digest(salt, "-".join(_words(project)))
    return Exclusion(salt, _digest(salt, project), reason=reason, subfolders=True, folder_digest=folder_digest)


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", name)


def _has(salt: str, digest: str, names: list[str]) -> bool:
    return any(_digest(salt, name) == digest for name in names)


def _digest(salt: str, project: str) -> str:
    return hashlib.sha256(f"{salt} {project.rstrip('/') or '/'}".encode(errors="surrogatepass")).hexdigest()
