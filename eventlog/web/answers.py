"""A model's answers, set as Markdown wherever that leaves them saying the same."""

import re
from collections.abc import Sequence
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from eventlog.display import printable

# Longer text is shown as it was written: setting it could take seconds.
MARKDOWN_CHARACTERS_MAX = 50_000

_RULES = ("table", "code", "fence", "blockquote", "hr", "list", "heading", "newline", "backticks", "emphasis")
_OF_A_NAME = re.compile("[A-Za-z0-9/]")
_GREATER_THAN = re.compile(r"[-*\d.) \t]*(?:> )*>(?:\S| +\d)")
_NO_LETTERS = re.compile(r"[\W_]+")


def markdown(text: str) -> Markup:
    """The answer as HTML. HTML, links and images in it stay the text that they are."""
    text, parser = printable(text), _parser()
    is_json = text.lstrip().startswith("{")  # Setting it would lose its indentation.
    if len(text) <= MARKDOWN_CHARACTERS_MAX and not is_json:
        tokens = parser.parse(text)
        # Markdown drops a row's extra cells, what follows a fence's language, and what is nested too deep.
        # It would also give the lines of a diff, "- old" and "+ new", the same bullet.
        is_diff = any(token.markup == "+" for token in tokens)
        if _letters("".join(map(_kept, tokens))) == _letters(text) and not (is_diff or _drops_a_sign(tokens, text)):
            for token in tokens:
                _adjust(token)
            return Markup(parser.renderer.render(tokens, parser.options, {}))
    return Markup('<p class="plain">{}</p>').format(text)


@cache
def _parser() -> MarkdownIt:
    return MarkdownIt("zero", {"breaks": True}).enable(_RULES)


def _drops_a_sign(tokens: Sequence[Token], text: str) -> bool:
    """Whether a line such as `>= 3`, `> 50 rows` or `>>> import os` is taken for a quotation."""
    lines = text.split("\n")
    quotes = (token.map for token in tokens if token.type == "blockquote_open" and token.map)
    return any(_GREATER_THAN.match(line) for start, end in quotes for line in lines[start:end])


def _letters(text: str) -> str:
    return _NO_LETTERS.sub("", text)


def _kept(token: Token) -> str:
    """Its text, after an item's number or a fence's language."""
    return "".join(token.info.split()[:1]) + token.content


def _adjust(token: Token) -> None:
    token.attrs.pop("style", None)  # A cell's alignment: the page's policy forbids style attributes.
    if token.type == "list_item_open" and token.info:
        token.attrSet("value", token.info)  # Or the browser would number the items itself.
    _undo_false_emphasis(token.children or ())


def _undo_false_emphasis(tokens: Sequence[Token]) -> None:
    """The marks in `__init__.py`, `2*3*4`, `src/*/*.py` and `SELECT *, count(*)` are part of the text."""
    texts = [token.content if token.type == "text" else "" for token in tokens] + [""]  # And one for either end.
    opened = []
    for index, token in enumerate(tokens):
        if token.nesting > 0:
            opened.append(index)
        elif token.nesting < 0:
            start = opened.pop()
            outside = texts[start - 1][-1:] + texts[index + 1][:1]
            is_code = texts[start + 1].startswith(tuple(",;:.=)]}")) or texts[index - 1].endswith(tuple("/,=([{"))
            if "_" in token.markup or _OF_A_NAME.search(outside) or is_code:
                for mark in (tokens[start], token):
                    mark.type, mark.content = "text", mark.markup
