"""Finding likely credentials with the patterns of detect-secrets. None is ever tried against its service."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import attrs
from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters.heuristic import is_sequential_string
from detect_secrets.plugins import keyword
from detect_secrets.plugins.base import RegexBasedDetector
from detect_secrets.plugins.jwt import JwtTokenDetector

from eventlog.audit.credential_settings import LENGTH_MIN, SETTING_HINTS, by_setting
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.masking import INVISIBLE
from eventlog.model.payloads import MASK
from eventlog.store.rows import StoredEvent
from projections import Filters

_SHOWN_LENGTH_MAX = 6
_ASSIGNMENT_LENGTH_MAX = 300
_LINES_REMEMBERED_MAX = 16_384
_REMEMBERED_LINE_LENGTH_MAX = 2000
# Some of the library's patterns take quadratic time, so a long line is read in windows that overlap.
_WINDOW_LENGTH = 16_000
_WINDOW_OVERLAP = 4000

# An address is no credential; for a private key, the library finds only the heading.
_UNUSED_DETECTORS = ("Public IP (ipv4)", "Private Key")
# What agents' transcripts often hold, and the library does not know.
_MORE_PATTERNS = {
    "Anthropic API Key": r"sk-ant-[a-z]+\d\d-[\w-]{32,}",
    "OpenAI Token": r"sk-(?:proj|svcacct|admin)-[\w-]{32,}",
    "GitHub Token": r"github_pat_\w{50,}",
    "Google API Key": r"AIza[\w-]{35}",
    "Hugging Face Token": r"hf_[A-Za-z0-9]{34,}",
}
_DETECTORS: dict[str, type] = get_mapping_from_secret_type_to_class()
_PATTERNS = [(kind, re.compile(pattern, re.ASCII)) for kind, pattern in _MORE_PATTERNS.items()] + [
    (kind, pattern)
    for kind, detector in sorted(_DETECTORS.items())
    if issubclass(detector, RegexBasedDetector) and kind not in _UNUSED_DETECTORS
    for pattern in detector().denylist
]
# The slowest patterns can match only a line that has one of these words.
_NAMES: tuple[str, ...] = ("key", "pw", "pass", "token", "cloudant", "softlayer")
_NEEDED = dict.fromkeys(
    ("Cloudant Credentials", "IBM COS HMAC Credentials", "IBM Cloud IAM Key", "SoftLayer Credentials"), _NAMES
)
_NEEDED |= {"Mailchimp Access Key": ("-us",)}
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(.{40,16000}?)(?:-----END|\Z)", re.DOTALL)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}(?=\s*$|\\)", re.MULTILINE)
_KEYWORD = re.compile("|".join(keyword.DENYLIST))
# A header, in any notation. A placeholder such as YOUR_API_KEY or $TOKEN has no digit, or begins with a sign.
_AUTHORIZATION = re.compile(
    r"authorization\W{1,8}(bearer|basic|token)\s+(?=[\w.~+/-]*[\d=])([\w.~+/-]{12,}=*)", re.IGNORECASE | re.ASCII
)
_PASSWORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?![$/])[^\s<>(){}\[\]\\,;`]+")

_WORTH_A_LOOK = re.compile(r"[\w+/=-]{20}|://\S{1,1000}@|AKC|AP[\dA-F]", re.ASCII)
_BLOB = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{4096,}")  # An image holds every short pattern by chance.
_REST_OF_TOKEN = re.compile(r"[\w-]*", re.ASCII)


@attrs.frozen
class Credential:
    kind: str
    value: str = attrs.field(repr=False)
    positions: tuple[int, ...]  # Of the events in which it was found.

    @property
    def masked(self) -> str:
        """Enough to tell which credential it is, and too little to use."""
        return f"{self.value[: min(_SHOWN_LENGTH_MAX, len(self.value) // 4)]}…"


@public
def find_secrets(log: EventLog, filters: Filters = Filters()) -> list[Credential]:  # noqa: B008
    """The likely credentials in events and source records, in the order that they first appear."""
    found: dict[str, tuple[str, list[int]]] = {}
    for stored in _chosen(log, filters):
        for kind, value in credentials_of(stored):
            _, positions = found.setdefault(value, (kind, []))
            if stored.event.position not in positions[-1:]:
                positions.append(stored.event.position)
    return [Credential(kind, value, tuple(positions)) for value, (kind, positions) in found.items()]


def credentials_of(stored: StoredEvent) -> Iterator[tuple[str, str]]:
    return credentials_in([stored.event.data, (stored.record or b"").decode("utf-8-sig", "replace")])


def credentials_in(value: Any) -> Iterator[tuple[str, str]]:
    """The kind and the text of each likely credential in a JSON value."""
    for text in dict.fromkeys(_strings(value)):
        if len(text) < LENGTH_MIN:
            continue
        text = INVISIBLE.sub("", text)
        yield from _private_keys(text)
        for line in text.replace(" \\\n", " ").split("\n"):  # A command may go on in the next line.
            yield from (_remembered if len(line) <= _REMEMBERED_LINE_LENGTH_MAX else _in_long_line)(line)


def _chosen(log: EventLog, filters: Filters) -> Iterator[StoredEvent]:
    if filters.where("session_id") == "1":
        return log.store.read_stored()
    # An event with no time may still be from the period, so it is searched if its session was active then.
    is_chosen = filters.where("events.session_id", "occurred_at", "events.position")
    sql = f"SELECT position FROM events WHERE iif(occurred_at IS NULL, {filters.where('session_id')}, {is_chosen})"
    positions = log.store.fetch(f"{sql} ORDER BY position", filters.parameters)
    return filter(None, (log.store.at(position) for (position,) in positions))


def _strings(value: Any) -> Iterator[str]:
    """Every decoded string in a JSON value, with those of the JSON inside its strings."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
            for key, item in value.items():
                yield f'{key}: "{item}"' if isinstance(item, str) and _may_name_a_credential(key) else key
        elif isinstance(value, list):
            pending += value
            if len(value) > 1 and all(isinstance(item, str) and " " not in item for item in value):
                yield " ".join(value)  # Some agents give a command as a list of words.
        elif isinstance(value, str):
            with suppress(ValueError, RecursionError):
                if value.lstrip().startswith(("{", "[")):
                    pending.append(json.loads(value, strict=False))
                    continue
            yield value


@lru_cache(_LINES_REMEMBERED_MAX)
def _may_name_a_credential(key: str) -> bool:
    key = key.lower()
    return bool(_KEYWORD.search(key) or any(hint in key for hint in (*SETTING_HINTS, "authorization")))


def _private_keys(text: str) -> Iterator[tuple[str, str]]:
    """A key's lines one by one, since tools show a file with numbers or indents before them."""
    for block in _PRIVATE_KEY.finditer(text):
        yield from (("Private Key", line) for line in _KEY_LINE.findall(block[1]))


def _in_long_line(line: str) -> Iterator[tuple[str, str]]:
    line = _BLOB.sub(" ", line)
    for start in range(0, max(len(line) - _WINDOW_OVERLAP, 1), _WINDOW_LENGTH - _WINDOW_OVERLAP):
        window = line[start : start + _WINDOW_LENGTH]
        for kind, value in _in_line(window):
            is_cut = (start and window.startswith(value)) or (
                start + len(window) < len(line) and window.endswith(value)
            )
            if not is_cut:
                yield kind, value


def _in_line(line: str) -> list[tuple[str, str]]:
    found = list(_by_form(line)) if _WORTH_A_LOOK.search(line) else []
    found += [(keyword.KeywordDetector.secret_type, value) for value in _by_name(line)]
    headers = _AUTHORIZATION.finditer(line) if "authorization" in line.lower() else ()
    found += [
        ("Bearer Token" if match[1].lower() == "bearer" else "Authorization Header", match[2])
        for match in headers
        if not is_sequential_string(match[2])
    ]
    found = [(kind, value) for kind, value in found if len(value) >= LENGTH_MIN]
    return [(kind, value) for kind, value in (*found, *by_setting(line)) if MASK not in value]


_remembered = lru_cache(_LINES_REMEMBERED_MAX)(_in_line)


def _by_form(line: str) -> Iterator[tuple[str, str]]:
    has = line.lower().__contains__
    for kind, pattern in _PATTERNS:
        if kind in _NEEDED and not any(map(has, _NEEDED[kind])):
            continue
        for match in pattern.finditer(line):
            # A group is the secret within its setting, unless it is only the prefix of a token.
            groups = [index for index in range(1, pattern.groups + 1) if match.start(index) > match.start()]
            start, end = match.span(max(groups, key=lambda index: len(match[index]), default=0))
            if not groups and line[start].isalnum() and line[start - 1 : start].isalnum():
                continue
            # Some patterns stop before the token does, and what they leave would stay in the log.
            rest = _REST_OF_TOKEN.match(line, end) if line[end - 1] not in ' "' else None
            value = line[start : rest.end() if rest else end].strip(' \t\r=:"').partition(" ")[0]
            is_jwt = kind == JwtTokenDetector.secret_type
            if not value.startswith(("$", "{", "<")) and (not is_jwt or JwtTokenDetector.is_formally_valid(value)):
                yield kind, value


def _by_name(line: str) -> Iterator[str]:
    """Values given to a name like `password`, where they look more like a credential than like code."""
    detector = keyword.KeywordDetector()
    for name in _KEYWORD.finditer(line.lower()):
        assignment = line[name.start() : name.start() + _ASSIGNMENT_LENGTH_MAX]
        for value in detector.analyze_string(assignment, keyword.CONFIG_DENYLIST_REGEX_TO_GROUP):
            value = value.partition(" ")[0].strip()
            if _PASSWORD.fullmatch(value) and not is_sequential_string(value):
                yield value
