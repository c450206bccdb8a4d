"""Masking text in events and source records, in every spelling that JSON can give it."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from eventlog.errors import BadInput
from eventlog.model.jsontext import from_data, map_strings, to_data
from eventlog.model.payloads import MASK

SECRET_LENGTH_MIN = 4
# Terminals and the viewer hide these, so a secret that they split is shown whole. grep also writes "erase to the end".
COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]*[mK]")
_ZERO_WIDTH = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
INVISIBLE = re.compile(f"{COLOUR_CODE.pattern}|[{_ZERO_WIDTH}]")

# What folds and the importer depend on, by its key in an event's form and in a block's. It is never masked.
_EVENT_STRUCTURE = frozenset(
    {"role", "usage", "model", "response_id", "request_id", "response_key", "message_id", "parent_id", "tool_use_id"}
    | {"parent_session_id", "forked_from", "event_id", "event_ids", "reason", "targets", "format", "name", "prices"}
    | {"origin", "revisions", "key", "models", "actor", "status", "action_id", "tool", "argument"}
    | {"pruned", "session_id", "exclusion", "salt", "digest", "log_id", "root", "base_root", "verifier"}
    | {"file", "poll_id", "folder_digest", "leaning"}
)
_BLOCK_STRUCTURE = frozenset({"type", "id", "tool_use_id", "spill"})
# What reports group by. A secret is masked here too, but blanking an event leaves these.
_LABELS = frozenset(
    {"agent", "project", "path", "api", "kind", "trigger", "stop_reason", "name", "tool_name", "media_type"}
    | {"value", "branch", "permission_mode"}
)

# In JSON that others wrote: the keys that make up its format, as against keys that are data, such as paths.
_FIELD_NAME = re.compile(r"\$?[A-Za-z_]{1,40}|\w{1,30}_tokens", re.ASCII)
_FOREIGN_STRUCTURE = re.compile(
    r"(?:[a-z_]+_)?(?:id|uuid|type|role|model|timestamp|reason)|[a-z][A-Za-z]*(?:Id|ID|Uuid|UUID|Type|Time)"
    r"|(?:tool|function|model)_name|modelName|api|subtype|kind|status|source|trigger|commandMode|lastUpdated|schema_version"
)
# Formats also keep sentences, addresses and whole files under such keys, and those are content.
_STRUCTURE_VALUE = re.compile(r"(?!.*://)\S{1,200}")
_PROJECT_KEYS = ("cwd", "directory", "directories", "workspace")
# The objects under these keys are a tool's own, so an "id" or a number in them is content.
_FOREIGN_CONTENT = frozenset(
    {"input", "args", "arguments", "parameters", "toolUseResult", "response", "result", "output"}
    | {"structuredContent", "mcpMeta", "metadata", "extra", "env"}
)
_CALL_FIELDS = ("input", "args", "arguments", "response")

_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|-?\d[\d.eE+-]*', re.DOTALL)
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/"}
# Each level of nesting doubles the backslashes. The bound keeps a long run of them from slowing a search.
_BACKSLASHES_MAX = 64
_ESCAPE = rf"\\(?:\\|u005[cC]){{0,{_BACKSLASHES_MAX}}}"
_ZERO_WIDTH_ESCAPED = "|".join(f"{ord(each):04x}" for each in _ZERO_WIDTH)
_INVISIBLES = rf"(?:(?:\x1b|{_ESCAPE}u001[bB])\[[0-9;:]*+[mK]|[{_ZERO_WIDTH}]|{_ESCAPE}u(?i:{_ZERO_WIDTH_ESCAPED}))*+"
_PADDING = "\ufeff \t\r\n"
_NOT_JSON = object()
STUB = re.compile(rb"\0([0-9a-f]{8}) ([0-9]{0,12}) ([ -~]*)(\n?)")  # See `store.pruned.Stub`.


class Masker:
    """Replaces secrets with MASK. `keep` holds ids and counters that must stay wherever they are repeated."""

    def __init__(self, secrets: Iterable[str], keep: Collection[str] = ()) -> None:
        longest_first = sorted({INVISIBLE.sub("", secret) for secret in secrets}, key=len, reverse=True)
        if not longest_first or len(longest_first[-1]) < SECRET_LENGTH_MIN:
            raise BadInput(f"the text to redact must have at least {SECRET_LENGTH_MIN} characters")
        if any(secret in MASK for secret in longest_first):
            raise BadInput(f"the text to redact is part of the mask, {MASK}")
        self._pattern = re.compile("|".join(map(_spellings, longest_first)))
        self._keep = keep

    def finds(self, text: str | bytes) -> bool:
        return bool(self._pattern.search(text if isinstance(text, str) else _decoded(text)))

    def text(self, text: str) -> str:
        """A decoded string. One that holds JSON still does afterwards, unless a secret spans its syntax."""
        if not self.finds(text):
            return text
        if isinstance(_parsed(text), dict | list):
            text = _JSON_TOKEN.sub(self._token, text)
        return self._pattern.sub(MASK, text)

    def content(self, event_type: str, data: str, record: bytes | None) -> tuple[str, bytes | None]:
        """An event's `data` and its source record."""
        if record and not is_stub(record):  # A tool's saved output has no structure to keep.
            record = _encoded(self.text(_decoded(record))) if event_type == "spill" else self.record(record)
        return self.data(data), record

    def data(self, data: str) -> str:
        """An event's `data`, with its structure as it was."""
        return _map_data(data, self.text, self._foreign, self._foreign) if self.finds(data) else data

    def record(self, raw: bytes) -> bytes:
        """A source record, with every other byte as it was. JSON stays JSON."""
        return _encoded(self._document(_decoded(raw))) if self.finds(raw) else raw

    def _foreign(self, value: Any) -> Any:
        return json.loads(self._document(json.dumps(value)))

    def _document(self, text: str) -> str:
        if _parsed(text) is _NOT_JSON:
            return self._pattern.sub(MASK, text)
        text = _JSON_TOKEN.sub(lambda token: token[0] if self._is_kept(token) else self._token(token), text)
        if not self.finds(_JSON_TOKEN.sub(lambda token: "" if self.finds(token[0]) else token[0], text)):
            return text
        # What is left spans several values, so masking it may break the syntax.
        tries = (self._pattern.sub(mask, text) for mask in (MASK, f'"{MASK}"'))
        return next((each for each in tries if _parsed(each) is not _NOT_JSON), None) or _blank_document(text)

    def _is_kept(self, token: re.Match[str]) -> bool:
        return _bare(token) in self._keep or bool(token[2] and _FIELD_NAME.fullmatch(_bare(token)))

    def _token(self, token: re.Match[str]) -> str:
        string, colon = token[1], token[2] or ""
        if not self.finds(string or token[0]):
            return token[0]
        if not string:
            return f'"{MASK}"'
        masked, in_place = self.text(_parsed(string)), self._pattern.sub(MASK, string)
        return (in_place if _parsed(in_place) == masked else json.dumps(masked)) + colon


def blank_data(data: str) -> str:
    """An event's `data` with all of its content masked."""
    return _map_data(data, lambda text: text and MASK, lambda label: label, _blank)


def blank_record(raw: bytes, *, is_plain: bool = False) -> bytes:
    """A source record with all of its content masked. Unless it `is_plain`, its structure and usage stay."""
    return blank_except(raw, (), is_plain=is_plain)


def is_stub(record: bytes | None) -> bool:
    """Whether this is all that pruning left of a source record."""
    return bool(record and STUB.fullmatch(record))


def blank_except(raw: bytes, kept: Collection[str], *, is_plain: bool = False) -> bytes:
    """A source record with all of its content masked, apart from these whole texts."""
    return raw if is_stub(raw) else _encoded(_blank_document(_decoded(raw), is_plain, kept))


def is_blanked_from(masked: bytes, raw: bytes) -> bool:
    """Whether `blank_except` could have made one record of the other."""
    kept = strings_in(masked)

    def keep(value: dict[str, Any]) -> dict[str, Any]:
        kept.add(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
        return value

    with suppress(ValueError, RecursionError):
        json.loads(masked, object_hook=keep)
    return blank_except(raw, kept).strip() == masked.strip()


def mask_texts(data: str, texts: Collection[str]) -> str:
    """An event's `data` with these whole texts masked."""

    def masked(text: str) -> str:
        return MASK if text.strip() in texts else text

    return _map_data(data, masked, lambda label: label, lambda value: map_strings(masked, value))


def strings_in(document: str | bytes) -> set[str]:
    """The string values in a JSON document, decoded, without the white space around them."""
    tokens = _JSON_TOKEN.finditer(document if isinstance(document, str) else _decoded(document))
    values = (_parsed(token[1]) for token in tokens if token[1] and not token[2])
    return {value.strip() for value in values if isinstance(value, str)}


def whole_texts(form: dict[str, Any]) -> set[str]:
    """What a person, a model or a tool wrote in an event."""
    keys = ("text", "thinking", "input", "output", "summary", "target", "data")
    return {text.strip() for each in (form, *form.get("blocks", ())) for key in keys if (text := each.get(key))} - {""}


def quoted_by_copies(data: str) -> set[str]:
    """A message's whole texts and call ids. Agents write it again for their screens, in records that have these."""
    blocks = from_data(data).get("blocks", ())
    return {block.get(key, "").strip() for block in blocks for key in ("text", "thinking", "id", "tool_use_id")} - {""}


def structural_values(data: str) -> list[str]:
    """The ids, counters and other values in an event's `data` that are never masked, as JSON spells them."""
    structure = _map_data(data, lambda _: "", lambda _: "", lambda _: None)
    return [_bare(token) for token in _JSON_TOKEN.finditer(structure) if not token[2]]


def _map_data(
    data: str, on_text: Callable[[str], str], on_label: Callable[[str], str], on_foreign: Callable[[Any], Any]
) -> str:
    def changed(form: dict[str, Any], structure: Collection[str]) -> dict[str, Any]:
        return {key: value if key in structure else field(key, value) for key, value in form.items()}

    def field(key: str, value: Any) -> Any:
        if isinstance(value, str):
            return on_label(value) if key in _LABELS else on_text(value)
        if key in ("blocks", "attachments"):
            return [changed(block, _BLOCK_STRUCTURE) for block in value]
        return on_foreign(value) if isinstance(value, dict | list) else value

    form = from_data(data)
    masked = changed(form, _EVENT_STRUCTURE)
    return data if masked == form else to_data(masked)


def _blank_document(text: str, is_plain: bool = False, kept: Collection[str] = ()) -> str:
    body = text.strip(_PADDING)
    value = _NOT_JSON if is_plain else _parsed(body)
    if not body or (blank := _blank(value, "", kept)) == value:
        return text
    masked = json.dumps(blank, separators=(",", ":")) if isinstance(value, dict | list) else MASK
    return text.replace(body, masked, 1)


def _blank(value: Any, key: str = "", kept: Collection[str] = ()) -> Any:
    if isinstance(value, dict):
        if key in _FOREIGN_CONTENT:
            return value if json.dumps(value, ensure_ascii=False, separators=(",", ":")) in kept else {}
        # Any other "name" may be a file's or a person's.
        keeps_name = key == "agent" or any(each in value for each in _CALL_FIELDS)
        return {
            name: _blank(item, "tool_name" if keeps_name and name == "name" else name, kept)
            for name, item in value.items()
            if _FIELD_NAME.fullmatch(name)
        }
    if isinstance(value, list):
        item_key = key if key in _PROJECT_KEYS else ""
        return [] if key == "toolUseResult" else [_blank(item, item_key, kept) for item in value]
    if isinstance(value, str):
        is_structure = _FOREIGN_STRUCTURE.fullmatch(key) and _STRUCTURE_VALUE.fullmatch(value)
        return value if is_structure or key in _PROJECT_KEYS or not value or value.strip() in kept else MASK
    return MASK if value is _NOT_JSON else value


def _spellings(secret: str) -> str:
    """A pattern for the secret as it is, or escaped as JSON any number of times, with any line ending or colours."""
    pieces = []
    for piece in re.findall(r"\\+|\r?\n|.", secret, re.DOTALL):
        if piece[0] == "\\":
            pieces.append(rf"(?:\\(?:u005[cC])*){{{len(piece)},{len(piece) * _BACKSLASHES_MAX}}}")
        elif piece[-1] == "\n":
            pieces.append("{}?{}".format(*map(_character, "\r\n")))
        else:
            pieces.append(_character(piece))
    return _INVISIBLES.join(pieces)


def _character(character: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    forms = [re.escape(character), "".join(f"{_ESCAPE}u(?i:{unit})" for unit in units)]
    if character in _SHORT_ESCAPES:
        forms.append(_ESCAPE + _SHORT_ESCAPES[character])
    return f"(?:{'|'.join(forms)})"


def _bare(token: re.Match[str]) -> str:
    return token[1][1:-1] if token[1] else token[0]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _decoded(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
