"""A run is its first session and the sessions beneath it. A name that is used again gives NAME~2, NAME~3 and so on."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.payloads import Tag

HOSTS_TAG = "hosts"


def numbered_run(name: str, number: int) -> str:
    return name if number == 1 else f"{name}~{number}"


def runs_named(log: EventLog, name: str) -> int:
    count = 0
    while log.store.version(numbered_run(name, count + 1)):
        count += 1
    return count


def latest_run(log: EventLog, name: str) -> str:
    """A name stands for the last run that was given it. NAME~1 is the first."""
    if name.endswith("~1") and not log.store.version(name):
        return name.removesuffix("~1")
    return numbered_run(name, max(1, runs_named(log, name)))


class Hosts(NamedTuple):
    """Hosts as people name them: `tools.example.com`, `localhost:8000`, `*.example.com` or a whole address."""

    patterns: tuple[tuple[str, int | None], ...] = ()

    @classmethod
    def of(cls, *names: str) -> "Hosts":
        return cls(tuple(dict.fromkeys(map(_read_host, names))))

    @classmethod
    def of_run(cls, log: EventLog, session_id: str) -> "Hosts":
        """Those whose every exchange the run recorded."""
        tags = (event.payload for event in log.recording(session_id).events if event.type == "tag")
        values = [tag.value for tag in tags if isinstance(tag, Tag) and tag.key == HOSTS_TAG]
        return cls.of(*(values[-1] or "").split()) if values else cls()

    @property
    def names(self) -> list[str]:
        return [host_name(*pattern) for pattern in self.patterns]

    def has(self, host: str, port: int | None) -> bool:
        return any(fnmatchcase(host.lower(), name) and only in (None, port) for name, only in self.patterns)

    def has_url(self, url: str) -> bool:
        address = urlsplit(url)
        return self.has(address.hostname or "", address.port or (443 if address.scheme == "https" else 80))


def host_name(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def _read_host(name: str) -> tuple[str, int | None]:
    try:
        address = urlsplit(name if "://" in name else f"//{name}")
        if address.hostname and not re.search(r"[\s,\[\]]", address.hostname) and address.port != 0:
            return address.hostname, address.port
    except ValueError:
        pass
    raise BadInput(f"{name!r} is not a host like tools.example.com or localhost:8000")
