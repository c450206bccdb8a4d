"""The simple commands that a command line would run. It is only parsed: nothing is run, and no file is opened."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tree_sitter import Node

from eventlog.changes.bash import syntax_tree
from eventlog.reports.risks.arguments import Arguments

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash", "fish"})
# What one line may hold, with the scripts inside it. Variables could otherwise multiply it without end.
CHARACTERS_MAX = 2_000_000
COMMANDS_MAX = 3000
WORDS_MAX = 20_000
VARIABLE_LENGTH_MAX = 4096

# Programs that run the rest of their arguments: their options that take a value, and how many operands come first.
_WRAPPERS = {
    "sudo": ("-u -g -h -p -C -D -R -T -U --user --group --host --chdir", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter", 0),
    "timeout": ("-k -s --signal --kill-after", 1),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "time": ("-f -o", 0),
    "exec": ("-a", 0),
    "chroot": ("", 1),
    "flock": ("-w -E", 1),
    "npx": ("-p --package", 0),
    "uv run": ("-p --python --with --project --directory --extra --group --env-file", 0),
    "docker exec": ("-e -u -w --env --user --workdir", 1),
    "podman exec": ("-e -u -w --env --user --workdir", 1),
    "docker compose exec": ("-e -u -w --env --user --workdir", 1),
    "docker-compose exec": ("-e -u -w --env --user --workdir", 1),
    "kubectl exec": ("-c -n --container --namespace --context", 1),
    **dict.fromkeys(("command", "builtin", "nohup", "setsid", "busybox", "uvx", "poetry run"), ("", 0)),
}
_SSH_VALUES = "-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_C_ESCAPE = re.compile(r"""\\(?:[nt\\'"]|x[0-9a-fA-F]{2}|[0-3][0-7]{2})""")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")


class TooComplex(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Command:
    """One program with its arguments, without their quotes, and without a `sudo` or the like before it."""

    words: tuple[str, ...]
    folder: str = ""  # Where it runs, as far as the line says.
    inputs: tuple[str, ...] = ()  # The files after `<`.
    outputs: tuple[str, ...] = ()  # The files after `>` and `>>`.
    here_text: str = ""  # Its here-document or here-string.
    piped_from: "tuple[Command, ...]" = ()
    substituted: "dict[str, list[Command]]" = field(default_factory=dict)  # For each word with a `$(…)` or `<(…)`.

    @property
    def program(self) -> str:
        return _program(self.words[0]) if self.words else ""

    @property
    def standard_input(self) -> str:
        """What it is given to read, where the line spells that out."""
        for command in (self, *reversed(self.piped_from)):
            if command is not self and command.program in ("echo", "printf"):
                return " ".join(Arguments(command.words[1:], in_order=True).operands).replace("\\n", "\n")
            if command.here_text or (command is not self and command.program not in ("cat", "tee")):
                return command.here_text
        return ""

    def path(self, word: str) -> str:
        word = word.replace("\\", "/")
        return posixpath.normpath(word if re.match(r"[/~]|[A-Za-z]:", word) else posixpath.join(self.folder, word))


def commands_in(line: str, folder: str = "") -> list[Command]:
    """With those inside substitutions, `bash -c`, `ssh` and `find -exec`. Raises TooComplex past the limits."""
    reader = _Reader(folder)
    try:
        reader.script(line, Command(()))
    except RecursionError:
        raise TooComplex from None
    return reader.commands


class _Reader:
    """Walks a syntax tree in order. `around` is a command with no words: the pipe and redirections in force."""

    def __init__(self, folder: str) -> None:
        self.commands: list[Command] = []
        self._folder, self._characters, self._words = folder, 0, 0
        self._variables = {"HOME": "~"}

    def script(self, text: str, around: Command) -> None:
        if (tree := syntax_tree(self._counted(text).encode(errors="replace"))) is None:
            raise TooComplex
        self._visit(tree, around)

    def _counted(self, text: str) -> str:
        self._characters += len(text)
        if self._characters > CHARACTERS_MAX:
            raise TooComplex
        return text

    def _visit(self, node: Node, around: Command, redirects: Sequence[Node] = ()) -> list[Command]:
        """The commands under a node. The grammar puts the last command's redirections around a whole list or pipe."""
        start, children = len(self.commands), node.named_children
        if node.type == "redirected_statement":
            self._redirected(node, around, [*node.children_by_field_name("redirect"), *redirects])
        elif node.type == "command":
            self._command(node, around, [*node.children_by_field_name("redirect"), *redirects])
        elif node.type in ("pipeline", "list", "negated_command"):
            for child in children:
                found = self._visit(child, around, redirects if child == children[-1] else ())
                if node.type == "pipeline":
                    around = replace(around, piped_from=(*around.piped_from, *found), here_text="")
        elif node.type == "file_redirect":  # With no command, as in $(<file).
            self._add(self._with(around, [node]))
        else:
            around, folder = self._with(around, redirects), self._folder
            for child in children:
                self._visit(child, Command(()) if node.type in _SUBSTITUTIONS else around)
            if node.type == "subshell" or node.type in _SUBSTITUTIONS:
                self._folder = folder
            elif node.type == "variable_assignment" and len(children) == 2:
                self._variables[_source(children[0])] = self._text(children[1])[:VARIABLE_LENGTH_MAX]
        return self.commands[start:]

    def _redirected(self, node: Node, around: Command, redirects: list[Node]) -> None:
        # The grammar puts whatever follows `<<EOF` on its line inside the here-document's node.
        heredocs = [
            redirect for redirect in redirects if redirect.type == "heredoc_redirect" and redirect.parent == node
        ]
        redirects += [inner for heredoc in heredocs for inner in heredoc.children_by_field_name("redirect")]
        if body := node.child_by_field_name("body"):
            found = self._visit(body, around, redirects)
        else:
            self._add(self._with(around, redirects))
            found = []
        for heredoc in heredocs:
            for child in heredoc.named_children:
                if child.type == "pipeline":
                    self._visit(child, replace(around, piped_from=tuple(found)))
            if rest := heredoc.child_by_field_name("right"):
                self._visit(rest, around)

    def _command(self, node: Node, around: Command, redirects: list[Node]) -> None:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        for redirect in redirects:  # The grammar takes the arguments after a redirection for a part of it.
            parts += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
        words, substituted = [], {}
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._visit(child, Command(()))
        for part in parts:
            text = self._text(part)
            is_split = "expansion" in (part.named_children[0] if part.type == "command_name" else part).type
            words += text.split() if is_split else [text]
            if inner := self._visit(part, Command(())):
                substituted[text] = inner
        self._run(replace(self._with(around, redirects), words=tuple(words), substituted=substituted))

    def _with(self, around: Command, redirects: Sequence[Node]) -> Command:
        for redirect in redirects:
            if redirect.type == "file_redirect":
                for target in redirect.children_by_field_name("destination")[:1]:
                    file, inner = self._text(target), self._visit(target, Command(()))
                    if any(child.type == "<" for child in redirect.children):
                        around = replace(around, inputs=(file,), piped_from=(*around.piped_from, *inner))
                    elif target.type != "number":
                        around = replace(around, outputs=(*around.outputs, file))
                continue
            for body in redirect.named_children:
                if redirect.type == "herestring_redirect" or body.type == "heredoc_body":
                    inner = self._visit(body, Command(()))
                    text = _source(body) if body.type == "heredoc_body" else self._text(body)
                    around = replace(around, here_text=text, piped_from=(*around.piped_from, *inner))
        return around

    def _run(self, command: Command) -> None:
        command = replace(command, words=_unwrapped(command.words), folder=self._folder)
        self._add(command)
        if command.program in ("cd", "pushd"):
            self._folder = command.path(next(iter(Arguments(command.words[1:]).operands), "~"))
        for script in _scripts_of(command):
            folder, reads_it = self._folder, script == command.standard_input
            self.script(script, Command(()) if reads_it else replace(command, words=(), outputs=(), inputs=()))
            self._folder = folder

    def _add(self, command: Command) -> None:
        self._words += len(command.words) + len(command.outputs)
        if len(self.commands) >= COMMANDS_MAX or self._words > WORDS_MAX:
            raise TooComplex
        self.commands.append(replace(command, folder=self._folder))

    def _text(self, node: Node) -> str:
        """A word without its quotes. A variable that the line has not set stays as it was written."""
        source = _source(node)
        match node.type:
            case "word":
                return re.sub(r"\\(.)", r"\1", source)
            case "raw_string":
                return source[1:-1]
            case "ansi_c_string":
                return _C_ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), source[2:-1])
            case "string":
                text, reached, raw = "", 1, node.text or b""
                for child in node.named_children:
                    if child.type != "string_content":
                        text += _unescaped(raw[reached : child.start_byte - node.start_byte])
                        text, reached = text + self._text(child), child.end_byte - node.start_byte
                return text + _unescaped(raw[reached:-1])
            case "concatenation" | "command_name":
                return "".join(map(self._text, node.children))
            case "simple_expansion" | "expansion":
                name = source.lstrip()
                return source.replace(name, self._counted(self._variables.get(name.strip("${}"), name)))
        return source


def _source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _unescaped(quoted: bytes) -> str:
    return re.sub(r'\\([\\"$`])|\\\n', r"\1", quoted.decode(errors="replace"))


def _program(word: str) -> str:
    return word.rpartition("/")[2].lower().removesuffix(".exe")


def _unwrapped(words: tuple[str, ...]) -> tuple[str, ...]:
    for length in (1, 2, 3) if words else ():
        name = " ".join((_program(words[0]), *words[1:length]))
        if name in _WRAPPERS:
            with_values, operands_before = _WRAPPERS[name]
            arguments = Arguments(words[length:], with_values, in_order=True)
            rest = arguments.operands[operands_before:]
            if operands_before:  # More options may follow a container's name.
                rest = Arguments(rest, with_values, in_order=True).operands
            while rest and _ASSIGNMENT.match(rest[0]):
                rest = rest[1:]
            only_looks_up = name == "command" and arguments.has("-v", "-V")
            return _unwrapped(tuple(rest)) if rest and not only_looks_up else words
    return words


def _scripts_of(command: Command) -> Iterator[str]:
    """The command lines that a command runs in its turn."""
    program, words = command.program, command.words[1:]
    if program in SHELLS:
        arguments = Arguments(words, "-o -O --rcfile", in_order=True)
        if arguments.has("-c"):
            yield from arguments.operands[:1]
        elif command.standard_input and (arguments.operands in ([], ["-"]) or arguments.has("-s")):
            yield command.standard_input
    elif program in ("su", "runuser"):
        yield from Arguments(words, "-c --command").values("-c", "--command")
    elif program in ("eval", "watch"):
        yield " ".join(Arguments(words, "-n", in_order=True).operands)
    elif program == "ssh":
        yield " ".join(Arguments(words, _SSH_VALUES, in_order=True).operands[1:]) or command.standard_input
    elif program in ("powershell", "pwsh", "cmd"):
        marks = [index for index, word in enumerate(words) if word.lower() in ("-c", "-command", "/c")]
        yield from (" ".join(words[index + 1 :]).replace("\\", "/") for index in marks[:1])
    elif program == "find":
        rest = iter(words)
        for word in rest:
            if word in ("-exec", "-execdir", "-ok"):
                yield shlex.join(takewhile(lambda word: word not in (";", "+"), rest))
