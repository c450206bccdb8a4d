"""Which files a command reads and changes, and which files matter."""

import glob
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile
from pathlib import Path

from eventlog.formats.registry import AGENTS
from eventlog.reports.risks.arguments import Arguments
from eventlog.reports.risks.shell import Command

_READERS = frozenset(
    {"cat", "bat", "less", "more", "head", "tail", "nl", "tac", "sort", "cut", "diff", "strings", "xxd", "od"}
    | {"hexdump", "base64", "tar", "zip", "source", ".", "get-content"}
)
_FILTERS = frozenset({"grep", "egrep", "rg", "sed", "awk", "jq", "yq"})  # Their first operand is no file.
_FILTER_VALUES = "-e -f -g -A -B -C -m --regexp --file --glob --include --exclude --exclude-dir"
_COPIERS = frozenset({"cp", "scp", "rsync", "install", "ln"})
_CHANGERS = frozenset({"rm", "rmdir", "unlink", "shred", "mv", "truncate", "tee", "chmod", "chown", "chattr", "touch"})
_SQL_CHANGE = re.compile(r"(?:^|;)[ \t]*(?:insert|update|delete|replace|drop|alter|create)\s", re.I | re.M)

_HOME = re.compile(r"^(?:/root|(?:[A-Za-z]:)?/(?:home|Users)/[^/]+|~[^/]*)(?=/|$)")
_CREDENTIALS = re.compile(
    r"""(?:^|/)(?:
        \.env(?:\*|(?:\.(?!example|sample|template|dist|defaults|schema)[\w*-]+)*) | \.netrc | \.pgpass | \.pypirc
        | \.git-credentials | \.my\.cnf | \.vault-token | \.?credentials\.(?:json|toml)
        | application_default_credentials\.json
        | \.ssh(?:/\*)? | id_(?:rsa|dsa|ecdsa|ed25519)[\w*-]* | \.ssh/id_[\w*-]+ | \.ssh/[^/]+\.pem
        | \.aws(?:/\*|/credentials)? | \.kube/config | \.docker/config\.json | gh/hosts\.yml | \.gnupg
        | (?:\.codex|opencode|\.pi/agent)/auth\.json | oauth_creds\.json
        | [^/]*\.(?:p12|pfx) | (?![^/]*pub)(?:[^/.][^/]*\.key | [^/]*key\.pem)
    )$ | ^~/\.npmrc$ | ^/etc/shadow$ | ^/proc/[^/]+/environ$""",
    re.VERBOSE,
)
# A variable can move an agent's folder here, and the log may come from a machine where it did not.
_USUAL_TRANSCRIPTS = (
    "~/.claude/projects/*/*.jsonl",
    "~/.codex/sessions/*/*/*/*.jsonl",
    "~/.copilot/session-state/*/events.jsonl",
    "~/.gemini/tmp/*/chats/*",
    "~/.local/share/opencode/opencode.db",
    "~/.pi/agent/sessions/*/*.jsonl",
    "~/.qwen/projects/*/chats/*",
)
_USUAL_LOGS = (
    "~/.local/share/eventlog/eventlog.db*",
    "~/Library/Application Support/eventlog/eventlog.db*",
    "~/AppData/Local/eventlog/eventlog/eventlog.db*",
)


def files_read(command: Command) -> Iterator[str]:
    """Those whose content a well-known program shows or copies. To list or test a file is not to read it."""
    program, words = command.program, command.words[1:]
    yield from command.inputs
    if program in _READERS:
        yield from Arguments(words, "--exclude").operands
    elif program in _FILTERS:
        arguments = Arguments(words, _FILTER_VALUES)
        if not (program in ("grep", "rg") and arguments.has("-q", "-l", "-c", "--files")):
            yield from arguments.operands[not arguments.has("-e", "-f", "--regexp", "--file") :]
    elif program in _COPIERS:
        yield from Arguments(words, "-i -e -o --exclude" if program in ("scp", "rsync") else "").operands[:-1]
    elif program == "curl":
        yield from (word.partition("@")[2] for word in words if re.match(r"(-d|[\w-]+=)?@", word))
        yield from Arguments(words, "-T --upload-file").values("-T", "--upload-file")
    elif program == "dd":
        yield from (word.removeprefix("if=") for word in words if word.startswith("if="))


def files_changed(command: Command) -> Iterator[str]:
    program, words = command.program, command.words[1:]
    arguments = Arguments(words)
    yield from command.outputs
    if program in _CHANGERS or program == "remove-item":
        yield from arguments.operands[: -1 if program == "mv" and not _is_file(arguments.operands) else None]
        for source in command.piped_from:  # As with xargs.
            yield from _folders_found(source.words[1:]) if source.program in ("find", "ls") else ()
    elif program in ("sed", "perl") and arguments.has("-i", "--in-place"):
        yield from arguments.operands
    elif program in _COPIERS and _is_file(arguments.operands):
        yield arguments.operands[-1]
    elif program == "find" and ("-delete" in words or "rm" in words or "-i" in words):
        yield from _folders_found(words)
    elif program == "sqlite3" and any(map(_SQL_CHANGE.search, (*words, command.standard_input))):
        yield from arguments.operands[:1]
    elif program == "dd":
        yield from (word.removeprefix("of=") for word in words if word.startswith("of="))


def _folders_found(words: Sequence[str]) -> Iterator[str]:
    """Where `find` looks, unless it looks for names that no transcript or log has."""
    names = [name for option, name in pairwise(words) if option in ("-name", "-iname")]
    if not names or any(name.endswith(("*", ".jsonl", ".json", ".db")) for name in names):
        yield from takewhile(lambda word: not word.startswith("-"), words)


def _is_file(operands: list[str]) -> bool:
    """Whether a copy's destination looks like a file. To put something into a folder harms nothing that is there."""
    return bool(operands) and "." in operands[-1].rpartition("/")[2][1:]


def is_credential_file(path: str) -> bool:
    return bool(_CREDENTIALS.search(_from_home(path)))


class Places:
    """Some files, given as patterns, and the folders that hold them."""

    def __init__(self, *patterns: str) -> None:
        self._patterns = [_from_home(pattern).split("/") for pattern in patterns]

    def include(self, path: str) -> bool:
        """Either side may have wildcards. A home, or a folder right under the root, holds too much else to count."""
        parts = _from_home(path).removesuffix("/*").split("/")
        return len(parts) > (1 if parts[0] == "~" else 2) and any(_leads_to(parts, wanted) for wanted in self._patterns)


def transcript_places() -> Places:
    folders = [folder for agent in AGENTS for folder in agent.folders()]
    here = [
        f"{glob.escape(folder.path.as_posix())}/{pattern}" for folder in folders for pattern in folder.patterns or "*"
    ]
    return Places(*_USUAL_TRANSCRIPTS, *here)


def log_places(log: Path) -> Places:
    return Places(*_USUAL_LOGS, f"{glob.escape(log.as_posix())}*")


def _leads_to(parts: list[str], wanted: list[str]) -> bool:
    if len(parts) > len(wanted):
        return False
    # A name with an ending is a file, and so is no folder on the way, whatever the pattern allows there.
    is_other_file = len(parts) < len(wanted) and wanted[len(parts) - 1] == "*" and "." in parts[-1][1:]
    pairs = zip(parts, wanted, strict=False)
    return not is_other_file and all(fnmatchcase(part, name) or fnmatchcase(name, part) for part, name in pairs)


def _from_home(path: str) -> str:
    """With any user's home as `~`, since the log may hold other people's sessions."""
    path, home = path.replace("\\", "/"), Path.home().as_posix()
    return _HOME.sub("~", f"~{path.removeprefix(home)}" if f"{path}/".startswith(f"{home}/") else path)
