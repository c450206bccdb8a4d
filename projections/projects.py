"""Which repository a folder belongs to, as far as its path shows. A log never asks the disk, which may be long gone."""

import re
from typing import NamedTuple

_NAME = r"[^/]+"
# These tools keep the worktrees of every repository together, each under the name of its repository.
_KEPT_ELSEWHERE = re.compile(
    rf"/\.(?:codex|cline)/worktrees/{_NAME}/({_NAME})"
    rf"|/(?:\.cursor/worktrees|\.claude-worktrees|conductor/workspaces)/({_NAME})/{_NAME}"
)
# As in shop/.claude/worktrees/NAME, shop/.worktrees/NAME and shop.worktrees/NAME.
_KEPT_BESIDE = re.compile(rf"(.+?)(?:/\.{_NAME}/|/\.|\.)worktrees/{_NAME}")
_HOME = re.compile(rf"(?:.*/)?(?:Users|home)/{_NAME}|/root|~")


class Repository(NamedTuple):
    path: str | None  # None where a worktree's path gives only the name.
    name: str


def repository_of(folder: str) -> Repository:
    slashed = folder.replace("\\", "/")
    if elsewhere := _KEPT_ELSEWHERE.search(slashed):
        return Repository(None, elsewhere[1] or elsewhere[2])
    if (beside := _KEPT_BESIDE.match(slashed)) and not _HOME.fullmatch(beside[1]):
        folder, slashed = folder[: beside.end(1)], beside[1]
    if folder[1:2] == ":":  # Editors write the drive in lower case, and terminals in upper.
        folder = folder[0].upper() + folder[1:].replace("/", "\\")
    return Repository(folder, slashed.rstrip("/").rpartition("/")[2])


def spellings(folder: str) -> set[str]:
    """The ways in which a person may have written a folder or its repository, on Windows or from WSL."""
    repository = repository_of(folder)
    paths = {folder, repository.path or repository.name}
    slashed = {re.sub(r"^/mnt/([a-z])/", r"\1:/", path.replace("\\", "/")) for path in paths}
    for path in [path for path in slashed if path[1:2] == ":"]:
        slashed |= {path[0].lower() + path[1:], path[0].upper() + path[1:], f"/mnt/{path[0].lower()}{path[2:]}"}
    return paths | slashed | {path.replace("/", "\\") + end for path in slashed for end in ("", "\\")}
