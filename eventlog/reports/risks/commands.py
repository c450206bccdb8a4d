"""Commands that destroy something, or that run what they download."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from eventlog.reports.risks.arguments import Arguments
from eventlog.reports.risks.shell import SHELLS, Command

_DOWNLOADERS = frozenset({"curl", "wget", "http", "https", "iwr", "irm", "invoke-webrequest", "invoke-restmethod"})
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|php|pwsh|powershell")
_RUN_THEIR_ARGUMENT = ("eval", "source", ".", "iex", "invoke-expression")
_SQL_CLIENTS = frozenset(
    {"psql", "mysql", "mariadb", "sqlite3", "sqlite-utils", "duckdb", "sqlcmd", "clickhouse-client", "cqlsh", "bq"}
    | {"snowsql", "cockroach", "pgcli", "mycli", "turso", "wrangler"}
)
_SQL_TEXT = re.compile(r"'[^']*'|--\s[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_SQL_DROP = re.compile(r"(?:^|;)[ \t]*(?:drop\s+(?:table|database|schema)\b|truncate\s+[\w\"`])", re.I | re.M)
_SQL_OPTION = re.compile(r"^(?:--[a-z]+=|-[ceQ])")
_FILE_NAME = re.compile(r".*\.[a-z]{1,4}|\.\.?(/.*)?|.*[/*]")  # As against a branch's.


def reasons_for(command: Command, downloads: Sequence[Command]) -> Iterator[str]:
    """`downloads` are the calls of curl and wget in the same command line."""
    if Arguments(command.words[1:]).has("--help", "--dry-run", "--dryrun"):
        return
    if _deletes_recursively(command):
        yield "deletes recursively"
    if command.program == "git":
        yield from _of_git(command)
    if _runs_a_download(command, downloads):
        yield "runs a download"
    if _drops_tables(command):
        yield "drops tables"


def _deletes_recursively(command: Command) -> bool:
    words = command.words[1:]
    arguments, lower_case = Arguments(words), [word.lower() for word in words]
    match command.program:
        case "rm":
            return arguments.has("-r", "-R") or arguments.has_start_of("--recursive")
        case "find":
            return "-delete" in words or not {("-exec", "rm"), ("-execdir", "rm")}.isdisjoint(pairwise(words))
        case "rsync":
            return any(word.startswith("--del") for word in words) and not arguments.has("-n")
        case "aws" | "gsutil" | "gcloud":
            return "rm" in words and arguments.has("--recursive", "-r", "-R")
        case "remove-item" | "rmdir" | "rd" | "del":
            return "-recurse" in lower_case or "/s" in lower_case
    return command.program == "rimraf"


def _of_git(command: Command) -> Iterator[str]:
    name, *words = Arguments(command.words[1:], "-C -c --git-dir --work-tree", in_order=True).operands or [""]
    arguments = Arguments(words, "-b -B -e -o -m -s --source")
    operands, is_forced = arguments.operands, arguments.has("-f", "--force")
    if name == "push" and not arguments.has("-n"):
        if is_forced or arguments.has("--force-with-lease", "--mirror") or any(ref[:1] == "+" for ref in operands):
            yield "forces a push"
        if arguments.has("-d", "--delete") or any(ref[:1] == ":" and ref[1:] for ref in operands):
            yield "deletes a remote branch"
    names_files = arguments.has("--") or len(operands) > 1 or any(map(_FILE_NAME.fullmatch, operands))
    discards = {
        "reset": arguments.has("--hard"),
        "clean": is_forced and not arguments.has("-n"),
        "checkout": is_forced or (names_files and not arguments.has("-b", "-B", "-t", "--track", "--ours", "--theirs")),
        "restore": arguments.has("-W", "--worktree") or not arguments.has("-S", "--staged"),
        "switch": is_forced or arguments.has("--discard-changes"),
        "stash": operands[:1] in (["drop"], ["clear"]),
        "branch": arguments.has("-D") or (is_forced and arguments.has("-d", "--delete")),
        "worktree": operands[:1] == ["remove"] and is_forced,
        "reflog": operands[:1] == ["expire"],
    }
    if discards.get(name):
        yield "discards work"


def _runs_a_download(command: Command, downloads: Sequence[Command]) -> bool:
    program = command.program
    is_shell = program in SHELLS or program in _RUN_THEIR_ARGUMENT
    if not is_shell and not _INTERPRETER.fullmatch(program):
        return bool(command.words) and "/" in command.words[0] and _was_downloaded(command, command.words[0], downloads)
    arguments = Arguments(command.words[1:], "-o -O" if is_shell else "-m -W -X", in_order=True)
    script = next(iter(arguments.operands), "-")
    reads_script = script in ("-", "/dev/stdin") or (is_shell and arguments.has("-s"))
    if reads_script and not arguments.has("-m", "-n", "-c"):
        return _any_downloads(command.piped_from)
    is_substituted = script.startswith(("$(", "<(", "`")) and _any_downloads(command.substituted.get(script, ()))
    return is_substituted or (not arguments.has("-n", "-m") and _was_downloaded(command, script, downloads))


def _any_downloads(commands: Sequence[Command]) -> bool:
    return any(command.program in _DOWNLOADERS for command in commands)


def _was_downloaded(command: Command, file: str, downloads: Sequence[Command]) -> bool:
    for download in downloads:
        option = "-o" if download.program == "curl" else "-O"
        arguments = Arguments(download.words[1:], f"{option} --output --output-document")
        saved = [*download.outputs, *arguments.values(option, "--output", "--output-document")]
        if not saved and (download.program == "wget" or arguments.has("-O")):
            saved = [url.rpartition("/")[2] for url in arguments.operands]
        if command.path(file) in map(download.path, saved):
            return True
    return False


def _drops_tables(command: Command) -> bool:
    words = command.words[1:]
    if command.program in _SQL_CLIENTS:
        texts = (*(_SQL_OPTION.sub("", word) for word in words), command.standard_input)
        return "drop-table" in words or any(_SQL_DROP.search(_SQL_TEXT.sub(" ", text)) for text in texts)
    match command.program:
        case "mysqladmin":
            return "drop" in words
        case "redis-cli":
            return any(word.lower() in ("flushall", "flushdb") for word in words)
        case "mongo" | "mongosh":
            return any(
                call in text for text in (*words, command.standard_input) for call in (".drop(", "dropDatabase(")
            )
    return command.program == "dropdb"
