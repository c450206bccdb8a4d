"""Objects to forms and back, through cattrs. It is imported on first use: a report never needs it."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

import attrs

from eventlog.errors import BadInput
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.messages import (
    BLOCK_CLASSES,
    COUNTERS,
    ContentBlock,
    ConversationMessage,
    OpaqueBlock,
    TokenUsage,
    ToolResultBlock,
)
from eventlog.model.payloads import EVENT_TYPES, PAYLOAD_CLASSES, Payload

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")

# What to refuse among the things this release doesn't know. Otherwise an unknown block
# becomes an opaque one, and an unknown key is ignored.
Refuse = Literal["nothing", "blocks", "blocks and keys"]

# Every other field is left out of a form while it has its default.
_ALWAYS_WRITTEN: dict[type, tuple[str, ...]] = {
    ToolResultBlock: ("is_error",),
    TokenUsage: COUNTERS,
}


def encode(payload: Payload) -> tuple[str, str]:
    """The `type` and `data` columns for a payload."""
    if type(payload) not in EVENT_TYPES:
        raise TypeError(f"expected a ConversationMessage, not {type(payload).__name__}")
    return EVENT_TYPES[type(payload)], to_data(unstructure(payload))


def decode(event_type: str, data: str) -> Payload | None:
    """The payload in an event's columns, or None for a type from a later release."""
    payload_class = PAYLOAD_CLASSES.get(event_type)
    return structure(from_data(data), payload_class) if payload_class else None


def decode_all(columns: Iterable[tuple[str, str]]) -> list[Payload | None]:
    """Like `decode` for each `type` and `data`, but faster: it trusts the checks made when they were written."""
    read_message, parse = _stored_converter().get_structure_hook(ConversationMessage), json.JSONDecoder().raw_decode
    return [
        (event_type == "message" and read_message(parse(data)[0], ConversationMessage)) or decode(event_type, data)
        for event_type, data in columns
    ]


def unstructure(value: object) -> dict[str, Any]:
    form: dict[str, Any] = _converter("nothing").unstructure(value)
    return form


def structure(form: Any, target: type[T], refuse: Refuse = "nothing") -> T:
    """Build `target` from its form. Raises BadInput, which names the cause."""
    try:
        return _converter(refuse).structure(form, target)
    except KeyError as error:
        raise BadInput(f"the key {error} is missing") from None
    except _extra_keys_error() as error:
        raise BadInput(f"unknown key {min(error.extra_fields)!r:.40}") from None
    except (TypeError, ValueError) as error:
        raise BadInput(str(error)) from None


def _extra_keys_error() -> "type[cattrs.ForbiddenExtraKeysError]":
    from cattrs import ForbiddenExtraKeysError

    return ForbiddenExtraKeysError


@cache
def _converter(refuse: Refuse) -> "cattrs.Converter":
    from cattrs import Converter
    from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

    converter = Converter(
        omit_if_default=True,
        detailed_validation=False,
        forbid_extra_keys=refuse == "blocks and keys",
        unstruct_collection_overrides={tuple: list},
    )
    unchanged = override(struct_hook=lambda value, _: value)

    def writer(cls: type) -> Callable[[Any], dict[str, Any]]:
        kept: dict[str, Any] = dict.fromkeys(_ALWAYS_WRITTEN.get(cls, ()), override(omit_if_default=False))
        return make_dict_unstructure_fn(cls, converter, _cattrs_omit_if_default=True, **kept)

    def reader(cls: type) -> Callable[[Any, Any], Any]:
        # cattrs would coerce None to "None". The classes check plain values themselves.
        plain: dict[str, Any] = {field.name: unchanged for field in attrs.fields(cls) if _is_plain(field.type)}
        read: Callable[[Any, Any], Any] = make_dict_structure_fn(cls, converter, **plain)
        return lambda form, _: read(_expect(dict, form, cls.__name__), cls)

    def tuple_reader(annotation: Any) -> Callable[[Any, Any], Any]:
        item_class = get_args(annotation)[0]
        read = converter.get_structure_hook(item_class)
        what = f"a list of {item_class.__name__}"
        return lambda items, _: tuple([read(item, item_class) for item in _expect(list, items, what)])

    def write_block(block: ContentBlock) -> dict[str, Any]:
        return {"type": block.block_type, **block_writers[block.block_type](block)}

    def read_block(form: Any, _: type) -> Any:
        fields = _expect(dict, form, "a block").copy()
        tag = _expect(str, fields.pop("type"), "a block's type")
        if tag in block_readers:
            return block_readers[tag](fields, None)
        if refuse == "nothing":
            return OpaqueBlock(tag, form)
        raise ValueError(f"unknown block type {tag!r:.40}")

    converter.register_unstructure_hook_func(_is_a(dict), lambda value: value)
    converter.register_unstructure_hook_factory(attrs.has, writer)
    converter.register_unstructure_hook(ContentBlock, write_block)
    converter.register_structure_hook_factory(attrs.has, reader)
    converter.register_structure_hook_factory(_is_a(tuple), tuple_reader)
    converter.register_structure_hook(ContentBlock, read_block)
    block_writers = {cls.block_type: writer(cls) for cls in BLOCK_CLASSES}
    block_readers = {cls.block_type: reader(cls) for cls in BLOCK_CLASSES}
    return converter


@cache
def _stored_converter() -> "cattrs.Converter":
    """For messages from the log: each form becomes its object's attributes, and the class supplies the defaults.

    It gives None for what needs the full converter: an exact form, attachments, or keys from a later release.
    """
    from cattrs import Converter

    classes = (ConversationMessage, TokenUsage, *BLOCK_CLASSES)
    has_keys = {cls: (set(attrs.fields_dict(cls)) - {"attachments"}).issuperset for cls in classes}
    block_classes = {cls.block_type: cls for cls in BLOCK_CLASSES}
    new, set_attribute = object.__new__, object.__setattr__

    def fill(cls: Any, form: dict[str, Any]) -> Any:
        if not has_keys[cls](form):
            raise KeyError
        set_attribute(instance := new(cls), "__dict__", form)
        return instance

    def read_message(form: dict[str, Any], cls: type) -> Any:
        try:
            form["blocks"] = tuple([fill(block_classes[block.pop("type")], block) for block in form["blocks"]])
            if "usage" in form:
                form["usage"] = fill(TokenUsage, form["usage"])
            return fill(cls, form)
        except (KeyError, TypeError):
            return None

    converter = Converter()
    converter.register_structure_hook(ConversationMessage, read_message)
    return converter


def _is_a(container: type) -> Callable[[Any], bool]:
    return lambda annotation: getattr(annotation, "__origin__", None) is container


def _is_plain(annotation: Any) -> bool:
    if get_origin(annotation) in (UnionType, tuple):
        return all(_is_plain(member) for member in get_args(annotation) if member not in (NoneType, ...))
    return not attrs.has(annotation)


def _expect(kind: type[T], value: Any, what: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {what}, not {'null' if value is None else type(value).__name__}")
    return value
