"""The syntax tree of a command line, where that can be had at a bounded cost.

A model that repeats itself writes lines on which the parser takes quadratic time or memory. The limits here are counts,
and not seconds, so that a rebuild gives the same answer on any machine.
"""

import re
from functools import cache
from itertools import count

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

PIPES_MAX = 1000  # In one line. An unfinished pipeline of 20,000 takes gigabytes.
_READ_BYTES, _READS_MAX = 256, 200_000
_ALWAYS_QUICK_BYTES = 4096
_PIPE = re.compile(rb"(?<!\|)\|(?!\|)")
# A line goes on after a pipe, unless it is a row of a Markdown table.
_LINE_END = re.compile(rb"(?<![|\\])\n|\n(?=[ \t]*\|)")


def syntax_tree(source: bytes) -> Node | None:
    """None past the limits."""
    if len(source) > _ALWAYS_QUICK_BYTES and (_has_long_pipeline(source) or _is_read_too_often(source)):
        return None
    return Parser(_bash()).parse(source).root_node


def _has_long_pipeline(source: bytes) -> bool:
    return any(len(_PIPE.findall(line)) > PIPES_MAX for line in _LINE_END.split(source))


def _is_read_too_often(source: bytes) -> bool:
    """After an error, the parser may read the rest anew from each character. This trial ends the text if it does."""
    reads = count()
    Parser(_bash()).parse(lambda start, _: source[start : start + _READ_BYTES] if next(reads) < _READS_MAX else b"")
    return next(reads) > _READS_MAX


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())
