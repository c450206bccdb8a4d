"""Keeping credentials out of what leaves the log. The log itself is not changed."""

import dataclasses
import math
import re
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar

import attrs

from eventlog.audit.credentials import credentials_in, credentials_of
from eventlog.display import plural
from eventlog.log import EventLog
from eventlog.model.masking import INVISIBLE, Masker
from eventlog.model.payloads import MASK
from eventlog.store.continuations import continued_sessions
from eventlog.store.rows import StoredEvent

_CUT_LENGTH_MIN = 6  # No more of a credential than this is left where a text was cut short.
_MASKERS_CACHED_MAX = 1024

_WORD = re.compile(r"[A-Za-z0-9]+")
_UNICODE_ESCAPE = re.compile(r"(?<!\\)\\+u([0-9a-fA-F]{4})")
_RELATIVES = """
    SELECT parent_session_id FROM sessions WHERE session_id = ?1 AND parent_session_id IS NOT NULL
    UNION SELECT forked_from FROM sessions WHERE session_id = ?1 AND forked_from IS NOT NULL
    UNION SELECT session_id FROM sessions WHERE parent_session_id = ?1
"""

T = TypeVar("T")


class Concealer:
    """Masks each credential that it has learnt of, wherever it stands.

    A password is recognised after `--password`, but not when the model repeats it. So it first reads whole sessions.
    """

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._secrets: dict[str, str] = {}  # Each with its longest word, which is quick to look for. Longest first.
        self._read_through: dict[str | None, int] = {}  # A position for each session, and for the whole log.
        self.masked: set[str] = set()

    def learn_sessions(self, session_ids: Iterable[str]) -> None:
        """Read what is new in some sessions, and in those that share text with them: origins, parents, subagents."""
        store, pending = self._log.store, set(session_ids)
        family = set(pending)
        while pending:
            session_id = pending.pop()
            self._read(session_id, math.inf)
            relatives = {row[0] for row in store.fetch(_RELATIVES, (session_id,))}
            relatives |= continued_sessions(store, session_id)
            pending |= relatives - family
            family |= relatives

    def learn_log(self, seconds: float) -> bool:
        """Read on in the whole log for a while, and say whether it reached the end."""
        return self._read(None, time.monotonic() + seconds)

    def learn_text(self, value: Any) -> None:
        self._add(credentials_in(value))

    def conceal(self, value: T) -> T:
        """A text, or any structure that holds texts, with the credentials masked."""
        concealed: T = self._within(value) if self._secrets else value
        return concealed

    def in_words(self) -> str | None:
        return f"Masked {plural(len(self.masked), 'likely credential')} as {MASK}." if self.masked else None

    def _read(self, session_id: str | None, deadline: float) -> bool:
        after = max(self._read_through.get(session_id, 0), self._read_through.get(None, 0))
        for stored in self._log.store.read_stored(after, session_id):
            self._add(credentials_of(stored))
            self._read_through[session_id] = stored.event.position
            if time.monotonic() > deadline:
                return False
        return True

    def _add(self, found: Iterable[tuple[str, str]]) -> None:
        if new := {value for _, value in found if value not in self._secrets and value not in MASK}:
            words = self._secrets | {value: max(_WORD.findall(value), key=len, default="") for value in new}
            self._secrets = dict(sorted(words.items(), key=lambda item: -len(item[0])))

    def _within(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._in_text(value)
        if isinstance(value, dict):
            return {self._within(key): self._within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return getattr(value, "_make", type(value))(map(self._within, value))
        if attrs.has(type(value)):
            return attrs.evolve(value, **self._changed(value, attrs.fields(type(value))))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **self._changed(value, dataclasses.fields(value)))
        return value

    def _changed(self, value: Any, fields: Iterable[Any]) -> dict[str, Any]:
        return {field.name: self._within(getattr(value, field.name)) for field in fields if field.init}

    def _in_text(self, text: str) -> str:
        plain = INVISIBLE.sub("", _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text))
        for secret, word in self._secrets.items():
            if word in plain and (masked := _masker(secret).text(text)) != text:
                text = masked
                self.masked.add(secret)
        for secret in self._secrets:
            if (start := _start_of_cut(secret, text)) is not None:
                self.masked.add(secret)
                return text[:start] + MASK
        return text


class NoConcealer(Concealer):
    """For a person who asked to keep the secrets."""

    def learn_sessions(self, session_ids: Iterable[str]) -> None:
        pass


def warning_about(events: Iterable[StoredEvent], what: str) -> str | None:
    """For a copy that must stay exact: a sentence about the credentials in its events, if there are any."""
    count = len({value for stored in events for _, value in credentials_of(stored)})
    advice = "`eventlog secrets` lists them, and with --redact removes them from the log"
    return f"Warning: {what} holds {plural(count, 'likely credential')}, unmasked. {advice}." if count else None


@lru_cache(_MASKERS_CACHED_MAX)
def _masker(secret: str) -> Masker:
    return Masker([secret])


def _start_of_cut(secret: str, text: str) -> int | None:
    """Where a text ends in the start of a secret, as a title does, or the result of SQL's substr()."""
    end = len(text) - text.endswith("…")
    start = max(0, end - len(secret)) - 1
    while (start := text.find(secret[: _CUT_LENGTH_MIN + 1], start + 1)) >= 0:
        if secret.startswith(text[start:end]):
            return start
    return None
