"""The files that a command line plainly writes, as in `cat > FILE <<'EOF'`. It is only parsed, and never run."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from tree_sitter import Node

from eventlog.changes.bash import syntax_tree
from eventlog.changes.change import Change, Doubt, Text

_CHARACTERS_MAX = 2_000_000
_LEAVE_TEXT_ALONE = ("cd", "mkdir", "chmod", "set", "ls", "wc")
_EXPANDS = re.compile(r"[$`\\]")
_UNKNOWN_FOLDER = "$"


def files_written(command: str) -> list[Change]:
    """Only here-documents at the top of the line count. One in a loop or a condition may never have run."""
    if len(command) > _CHARACTERS_MAX:
        return []
    source = command.encode(errors="replace")
    try:
        steps = list(_steps(tree, [])) if (tree := syntax_tree(source)) else []
    except RecursionError:
        return []
    changes: list[Change] = []
    folder, has_other_work = "", False
    for number, (node, redirects) in enumerate(steps, 1):
        words = _words(node)
        if change := _written(source, words, redirects):
            path = change.path if change.path.startswith("~") else posixpath.join(folder, change.path)
            if not _EXPANDS.search(path):
                changes.append(replace(change, path=path, survives_failure=number < len(steps) and not has_other_work))
        elif words[:1] == ["cd"]:
            folder = posixpath.join(folder, words[1] if len(words) == 2 and words[1] != "-" else _UNKNOWN_FOLDER)
        elif redirects or not words or words[0] not in _LEAVE_TEXT_ALONE:
            has_other_work = True
            changes = [_doubting(change, Doubt.COMMAND) for change in changes]
    return changes


def _steps(node: Node, redirects: list[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """The commands in order, each with its redirections. The grammar puts the last one's around a whole list."""
    if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
        own = node.children_by_field_name("redirect")
        # It also puts whatever follows `<<EOF` on its line inside the here-document's node.
        inner = [inner for redirect in own for inner in redirect.children_by_field_name("redirect")]
        yield from _steps(body, [*own, *inner, *redirects])
        for redirect in own:
            if rest := redirect.child_by_field_name("right"):
                yield from _steps(rest, [])
    elif node.type == "program" or (node.type == "list" and all(child.type != "||" for child in node.children)):
        children = [child for child in node.named_children if child.type != "comment"]
        for child in children:
            yield from _steps(child, redirects if child == children[-1] else [])
    else:
        yield node, [*node.children_by_field_name("redirect"), *redirects]


def _written(source: bytes, words: list[str], redirects: list[Node]) -> Change | None:
    documents = [redirect for redirect in redirects if redirect.type == "heredoc_redirect"]
    if len(documents) != 1:
        return None
    parts = {child.type: child for child in documents[0].children}
    if "pipeline" in parts:
        words = [word for step in parts["pipeline"].named_children[:1] for word in _words(step) if words == ["cat"]]
    outputs = [_source(redirect) for redirect in redirects if redirect.type == "file_redirect"]
    match words, [output for output in outputs if output.startswith(">")]:
        case ["cat"], [output] if len(names := _split(output.lstrip(">| "))) == 1:
            path, is_appended = names[0], output.startswith(">>")
        case ((["tee", *options, path] | ["sudo", "tee", *options, path]), _) if options in ([], ["-a"]):
            is_appended = bool(options)
        case _:
            return None
    if path.startswith(("/dev/", "&", "-")) or not parts.keys() >= {"heredoc_start", "heredoc_end"}:
        return None
    # The grammar leaves white space out of the body's node, so take the lines between the two markers.
    start = source.find(b"\n", max(node.end_byte for node in _on_first_line(documents[0]))) + 1
    body = source[start : source.rfind(b"\n", 0, parts["heredoc_end"].start_byte) + 1].decode(errors="replace")
    if "<<-" in parts:
        body = re.sub(r"^\t+", "", body, flags=re.MULTILINE)
    change = Change(path, appended=body) if is_appended else Change(path, after=Text(body))
    is_quoted = re.search(r"""['"\\]""", _source(parts["heredoc_start"]))
    return change if is_quoted or not _EXPANDS.search(body) else _doubting(change, Doubt.EXPANDED)


def _on_first_line(document: Node) -> list[Node]:
    return [child for child in document.children if child.type not in ("heredoc_body", "heredoc_end")]


def _doubting(change: Change, doubt: Doubt) -> Change:
    return replace(change, after=change.after and change.after.doubting(doubt), doubts=change.doubts | {doubt})


def _words(node: Node) -> list[str]:
    if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
        return _words(body)
    return _split(_source(node)) if node.type == "command" else []


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return []


def _source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
