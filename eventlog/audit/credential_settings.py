"""Credentials that have no form of their own, and are known by where they stand: after `curl -u`, say."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from detect_secrets.filters.heuristic import is_sequential_string

# Shorter values are mostly placeholders and words, and masking one everywhere would harm other text.
LENGTH_MIN = 8
_CERTAIN_LENGTH_MIN = 6

# The value is one word of a shell, perhaps inside other quotes.
_VALUE = r"""(?:'(?P<single>[^']{1,200})'|"(?P<double>[^"]{1,200})"|(?P<bare>[^\s'"`;|&<>()\\]+))"""
_SAME_COMMAND = r"(?:\s[^|;&]{0,1000}?)?\s"


class _Setting(NamedTuple):
    kind: str
    hint: str  # Words in lower case, one of which the line must have. They are much quicker to look for.
    before: str
    is_certain: bool = False  # Only a password stands here, so even a short one or a plain word counts.


_SETTINGS = (
    _Setting(
        "Basic Auth Credentials",
        "curl",
        rf"""curl{_SAME_COMMAND}(?:-[a-zA-Z]*u\s*|--(?:proxy-)?user[\s=]+)['"]?[^\s:'"]*:""",
        True,
    ),
    _Setting("Password Argument", "mysql mariadb", rf"(?:mysql|mariadb)[a-z-]*{_SAME_COMMAND}-p(?!assword|ort)", True),
    _Setting("Password Argument", "sshpass", r"sshpass\s+-p\s*", True),
    _Setting("Password Argument", "login mongosh", rf"(?:docker login|mongosh){_SAME_COMMAND}-p\s+", True),
    _Setting("Password Argument", "redis-cli", rf"redis-cli{_SAME_COMMAND}-a\s+", True),
    _Setting("Password Argument", "-pass", r"--(?:[a-z]+-){0,3}pass(?:word|wd|phrase)?[ =]+"),
    _Setting(
        "Token Argument", "-token -secret -api", r"--(?:(?:access|auth|api|client)-)?(?:token|secret|api-?key)[ =]+"
    ),
    _Setting(
        "API Key Header",
        "-api -token",
        r"""(?i:x-(?:[a-z]+-){0,3}api-?key|(?:x-auth|x-access|x-api|private)-token)['"]?: *""",
    ),
    _Setting(
        "Token Variable",
        "token _pass _access_key",
        r"""(?:\bTOKEN|_TOKEN|_PASS|_ACCESS_KEY|_authToken)['"]?(?:=|: +| = (?=['"]))""",
    ),
)
_SETTING_PATTERNS = [(setting, setting.hint.split(), re.compile(setting.before + _VALUE)) for setting in _SETTINGS]
SETTING_HINTS = [hint for _, hints, _ in _SETTING_PATTERNS for hint in hints]
# A variable, a path, or a stand-in for the real value.
_STAND_IN = re.compile(
    r"[A-Z_]+|[-$%/~@<{\[*].*|\.\.?/.*|\w+=\w.*|\D*(?i:pass|pwd|secret|token|key|changeme)\D*"
    r"|.*(?:\$[{(]|\{\{?\w+\}|\.\.\.|…|\*\*\*|(?i:xxxx|your[-_]|example|placeholder)).*"
)
# What prose or code would have in the same place: a word, a number, a name, a sentence.
_PROSE = re.compile(r"[A-Za-z][a-z]{0,14}(?:[-_][A-Za-z]+)?\W*|[\d.,_]+|[A-Za-z_]+(?:\.\w+)+\W*|\D* \D*")


def by_setting(line: str) -> Iterator[tuple[str, str]]:
    """The kind and the text of each."""
    has = line.lower().__contains__
    for setting, hints, pattern in _SETTING_PATTERNS if any(map(has, SETTING_HINTS)) else ():
        for match in pattern.finditer(line) if any(map(has, hints)) else ():
            value = match["single"] or match["double"] or match["bare"]
            if setting.is_certain:
                is_likely = len(value) >= _CERTAIN_LENGTH_MIN
            else:
                is_likely = len(value) >= LENGTH_MIN and not _PROSE.fullmatch(value)
            if is_likely and not _STAND_IN.fullmatch(value) and not is_sequential_string(value):
                yield setting.kind, value
