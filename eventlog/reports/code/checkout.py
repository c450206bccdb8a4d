"""Reading files from the disk, and asking git about them. Nothing here writes to a repository."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection

from eventlog.changes.change import OF_FORM, Doubt
from eventlog.errors import BadInput
from eventlog.reports.code.blame import Commit, Source
from eventlog.reports.code.touches import paths_meant, the_only
from eventlog.reports.code.versions import versions

# git would otherwise refresh its index, and in a partial clone fetch what it lacks.
_LEAVE_ALONE = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_LITERAL_PATHSPECS": "1"}
_HEADER = re.compile(r"([0-9a-f]{40,64}) \d+ (\d+) (\d+)")
_SECONDS_MAX = 2**34  # git takes any number as a commit's time. Every system can show this one, in the year 2514.


class GitFailed(BadInput):
    pass


def git(folder: Path, *arguments: str) -> bytes:
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *arguments]
    try:
        done = subprocess.run(command, env=os.environ | _LEAVE_ALONE, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise GitFailed("git is not installed") from None
    if done.returncode:
        raise GitFailed("git: " + done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: "))
    return done.stdout


def top_of(path: Path) -> Path | None:
    """The top folder of the checkout that a path is in."""
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def spellings(typed: str, folder: Path) -> list[str]:
    """The ways in which the log may name a file that a person named from a folder, the most exact first."""
    path = Path(os.path.normpath(folder / typed))
    top = top_of(path.parent)
    in_checkout = [str(path.relative_to(top.parent)), str(path.relative_to(top))] if top else []
    return [str(path), os.path.realpath(path), *in_checkout, os.path.normpath(typed)]


def earlier_spellings(typed: str, folder: Path) -> Iterator[list[str]]:
    """The `spellings` of each name that git says a file had before it was renamed, the latest first."""
    path = Path(os.path.normpath(folder / typed))
    with suppress(GitFailed):
        if top := top_of(path.parent):
            names = git(top, "log", "--follow", "--diff-filter=R", "--name-status", "--format=", "-z", "--", str(path))
            yield from (spellings(os.fsdecode(name), top) for name in names.split(b"\0")[1::3])


def text_on_disk(path: str) -> str | None:
    """None if there is no such file, or if it is no UTF-8."""
    try:
        return Path(path).read_bytes().decode() if Path(path).is_absolute() and Path(path).is_file() else None
    except (OSError, ValueError):
        return None


def source_on_disk(file: Path) -> Source:
    path = file.resolve()
    if (top := top_of(path.parent)) is None:
        return Source(str(path), as_text(path.read_bytes()))
    name = path.relative_to(top).as_posix()
    return Source(str(path), as_text(path.read_bytes()), name, commits_of(top, name))


def source_of(db: Connection, typed: str, folder: Path) -> tuple[Source, bool]:
    """The file to blame, and whether it is on the disk. If it is not, it is the last that the log can rebuild."""
    path = folder / typed
    if path.is_file():
        return source_on_disk(path), True
    if path.exists():
        raise BadInput(f"{typed} is not a file")
    logged = the_only(paths_meant(db, spellings(typed, folder)))
    doubts = frozenset[Doubt]()
    for version in reversed(versions(db, logged)):
        doubts |= set() if version.after else {Doubt.OUTDATED}
        for text in (version.after, version.before):
            if text and text.content is not None:
                return Source(logged, text.content, doubts=doubts | text.doubts - OF_FORM), False
    raise BadInput(f"there is no file {typed}, and the log has no whole version of it")


def as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def commits_of(top: Path, name: str, revision: str | None = None) -> dict[int, Commit]:
    """By line number. A line that is not committed has none, and neither has a file that git does not know."""
    # git fails if its settings name a file of ignored revisions that this repository lacks.
    options = ("--incremental", "-w", "--no-textconv", "--no-ignore-revs-file")
    try:
        output = git(top, "blame", *options, *filter(None, [revision]), "--", name)
    except GitFailed:
        if revision:
            raise
        return {}
    commits: dict[int, Commit] = {}
    facts: dict[str, dict[str, str]] = {}
    hash_, numbers = "", range(0)
    for row in output.decode(errors="replace").split("\n"):
        key, _, value = row.partition(" ")
        if header := _HEADER.fullmatch(row):
            hash_, numbers = header[1], range(int(header[2]), int(header[2]) + int(header[3]))
        elif key != "filename":
            facts.setdefault(hash_, {})[key] = value
        elif hash_.strip("0"):
            times = (_time(facts[hash_][f"{who}-time"]) for who in ("author", "committer"))
            commits |= dict.fromkeys(numbers, Commit(hash_, next(times), next(times), _unquoted(value)))
    return commits


def _time(seconds: str) -> datetime:
    return datetime.fromtimestamp(min(int(seconds), _SECONDS_MAX), UTC)


def _unquoted(name: str) -> str:
    """git writes a name as C would, if it has a quote, a backslash or a control character."""
    if not name.startswith('"'):
        return name
    return name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
